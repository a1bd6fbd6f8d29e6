// Two branches side by side: their answers, their variables, and the rows and columns that differ.
import { get } from "./api.js";
import { app, closeDialog } from "./app_state.js";
import { ago, cellText, checkpointLabel, counted, described, sentence, sessionTitle, whole } from "./format.js";
import { pagePath, session, sessionPath } from "./session_state.js";
import { Modal, badge, el, emptyState, h, loaded, markup, ref, whenLoaded, withCode } from "./ui.js";

const TONES = { changed: "accent", stale: "warning", added: "added", removed: "removed" };
const WORDS = { added: "only after", removed: "only before" };
const MOST_COLUMNS = 40;

const side = (label, content) => el(".side", el("span.side-label", label), content || el("p.hint", "No answer"));

export const answerChanges = (turns) =>
  turns.map(({ question, state, reason, before_html: before, after_html: after }) =>
    el(
      "section.change",
      { class: state },
      el("header", el("h4", question), badge(WORDS[state] ?? state, TONES[state])),
      ["same", "added", "removed"].includes(state)
        ? markup(after || before)
        : el(
            ".sides",
            side("Before", markup(before)),
            side(
              "After",
              state === "stale"
                ? el("p.hint", withCode(`${sentence(reason)} The model must redo this answer.`))
                : markup(after),
            ),
          ),
    ),
  );

function tableFacts(table) {
  const names = (verb, list) => list.length && `${verb}: ${list.join(", ")}`;
  return [
    table.rows_changed && badge(`${counted(table.rows_changed, "row")} changed`, "accent"),
    table.rows_added && badge(`${counted(table.rows_added, "row")} added`, "added"),
    table.rows_removed && badge(`${counted(table.rows_removed, "row")} removed`, "removed"),
    table.reordered && badge("order changed"),
    ...[
      names("Columns added", table.columns_added),
      names("Columns removed", table.columns_removed),
      names(
        "Values changed in",
        Object.entries(table.columns_changed).map(([name, count]) => `${name} (${whole(count)})`),
      ),
      names(
        "Types changed",
        Object.entries(table.columns_retyped).map(([name, types]) => `${name} (${types.join(" → ")})`),
      ),
    ].map((text) => text && el("span.hint", text)),
  ];
}

function exampleRows(table) {
  const all = [...new Set(table.examples.flat().flatMap((row) => Object.keys(row ?? {})))];
  const isWide = all.length > MOST_COLUMNS;
  const columns = all.filter((name, at) => !isWide || at < 5 || Object.hasOwn(table.columns_changed, name));
  const value = (before, after, name) => {
    const differs = before && after && Object.hasOwn(table.columns_changed, name) && before[name] !== after[name];
    const digits = differs && cellText(before[name]) === cellText(after[name]) ? 17 : 12;
    const [old, now] = [before, after].map((row) => cellText(row?.[name], digits));
    return el("td", differs ? [el("del", old || "empty"), " ", el("ins", now || "empty")] : now || old);
  };
  const row = ([before, after]) =>
    el(
      "tr",
      { class: { added: !before, removed: !after } },
      el("th", !before ? "+" : !after ? "−" : "~"),
      columns.map((name) => value(before, after, name)),
    );
  const total = table.rows_changed + table.rows_added + table.rows_removed;
  return [
    el(
      ".table-box",
      { tabindex: 0 },
      el(
        "table.plain",
        el(
          "thead",
          el(
            "tr",
            el("th"),
            columns.map((name) => el("th", name)),
          ),
        ),
        el("tbody", table.examples.map(row)),
      ),
    ),
    el(
      "p.hint",
      total > table.examples.length && `${table.examples.length} of ${counted(total, "row")} shown. `,
      isWide && `${columns.length} of ${all.length} columns shown. `,
      table.key.length
        ? `Rows are matched by ${table.key.join(", ")}.`
        : "Rows are matched by content, then by row number.",
    ),
  ];
}

function variableChange([name, { before, after, table }]) {
  const summary = (variable) => el("pre", variable.preview || described(variable));
  return el(
    "section.change",
    el("header", el("h4", el("code", name))),
    table
      ? [el(".row", tableFacts(table)), table.examples.length > 0 && exampleRows(table)]
      : el(".sides", side("Before", summary(before)), side("After", summary(after))),
  );
}

const oneSided = (label, tone, variables) =>
  variables.length > 0 &&
  el(
    ".row",
    badge(label, tone),
    variables.map(([name, { before, after }]) => el("span.chip", el("b", name), described(before ?? after))),
  );

function comparison({ turns, variables }) {
  const differing = Object.entries(variables).filter(([, { before, after }]) => (before ?? after).type !== "module");
  if (!differing.length && turns.every((turn) => turn.state === "same")) {
    return emptyState("done_all", "No difference", "Both have the same answers and the same variables.");
  }
  const {
    changed = [],
    added = [],
    removed = [],
  } = Object.groupBy(differing, ([, { before, after }]) => (!before ? "added" : !after ? "removed" : "changed"));
  return [
    turns.length > 0 && [el("h3", "Answers"), answerChanges(turns)],
    el("h3", "Variables"),
    differing.length
      ? [
          changed.map(variableChange),
          oneSided("Only after", "added", added),
          oneSided("Only before", "removed", removed),
        ]
      : el("p.hint", "All are equal."),
  ];
}

/** Choose a place, written `session/checkpoint`. With no session it is this one, and with no checkpoint its head. */
function placePicker(label, place, checkpoints) {
  const parents = new Set(checkpoints.map((point) => point.parent));
  const isOffered = (point) => place.value === `/${point.id}` || !parents.has(point.id) || point.kind === "answer";
  const option = (value, text) => el("option", { value, selected: value === place.value }, text);
  const point = (it) => option(`/${it.id}`, `${it.on_path ? "Earlier" : "Other branch"}: ${checkpointLabel(it)}`);
  const others = (app.sessions ?? []).filter((info) => info.id !== session.log.id);
  const isUnlisted =
    place.value?.length > 1 && place.value.endsWith("/") && !others.some((info) => place.value === `${info.id}/`);
  return el(
    "label.labelled",
    label,
    el(
      "select.field",
      { onChange: ({ target }) => (place.value = target.value) },
      !place.value && option("", "Choose…"),
      option("/", "This session, now"),
      isUnlisted && option(place.value, `Session ${place.value.slice(0, 8)}`),
      el("optgroup", { label: "Checkpoints" }, checkpoints.filter(isOffered).reverse().map(point)),
      el(
        "optgroup",
        { label: "Other sessions" },
        others.map((info) => option(`${info.id}/`, `${sessionTitle(info.title)} (${ago(info.updated)})`)),
      ),
    ),
  );
}

export const CompareDialog = {
  props: ["before", "after"],
  setup(props) {
    const [before, after] = [ref(props.before ?? ""), ref(props.after ?? "/")];
    const checkpoints = loaded(
      () => null,
      () => get(sessionPath("/checkpoints")),
    );
    const chosen = () => `${before.value}/${after.value}`;
    const found = loaded(chosen, async (places) => {
      const [before_session, old, after_session, now] = places.split("/").map((part) => part || null);
      return (
        before.value && {
          places,
          ...(await get(pagePath("/compare"), { before_session, before: old, after_session, after: now })),
        }
      );
    });
    const body = () => [
      el(
        ".sides",
        placePicker("Before", before, checkpoints.value ?? []),
        placePicker("After", after, checkpoints.value ?? []),
      ),
      before.value
        ? whenLoaded(
            found.error || found.value?.places === chosen() ? found : {},
            "Restoring both branches…",
            comparison,
          )
        : emptyState(
            "difference",
            "Choose what to compare with",
            "An earlier answer, another branch or another session.",
          ),
    ];
    return () => h(Modal, { title: "Compare", wide: true, class: "comparison", onClose: closeDialog }, body);
  },
};

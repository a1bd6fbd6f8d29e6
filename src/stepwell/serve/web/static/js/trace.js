// The inputs, cells and calls behind an answer, a variable or a file.
import { get, saveAs } from "./api.js";
import { app } from "./app_state.js";
import { code, openGrid } from "./cell.js";
import { counted, isTable, sentence } from "./format.js";
import { pagePath, session, showEntries } from "./session_state.js";
import { button, callout, el, emptyState, icon, loaded, watch, whenLoaded, withCode } from "./ui.js";

const PLACES = { turn_started: "In question", cell_started: "Your cell" };

function reveal(entry) {
  const show = () => document.getElementById(entry.id)?.focus();
  if (innerWidth < 1000) app.panel = null;
  if (document.getElementById(entry.id)) return show();
  watch(() => session.log, show, { once: true, flush: "post" });
  return showEntries(session.log.total - entry.index);
}

function step({ entry, code_html: html }) {
  const label = entry ? (PLACES[entry.kind] ? `${PLACES[entry.kind]} ${entry.number}` : "Loading the data") : "Earlier";
  return el(
    "li",
    el("button.link", { type: "button", disabled: !entry, onClick: () => reveal(entry) }, label),
    el(".cell", code(html)),
  );
}

const lineage = ({ cells, inputs, calls, script }) => [
  el("h3", "Rests on"),
  inputs.length + calls.length > 0
    ? el(
        "ul.items",
        inputs.map((name) => el("li", icon("draft"), el("span.item", name))),
        calls.map((call) => el("li", icon("build"), el("code.item", call))),
      )
    : callout(
        "warning",
        cells.length
          ? "No file, database or tool: only what was typed into cells."
          : "No cell computed this. It is only the model’s word.",
      ),
  cells.length > 0 && [
    el("h3", `Computed by ${counted(cells.length, "cell")}`),
    el("ol.lineage", cells.map(step)),
    button("Download as a script", "download", () => saveAs("trace.py", new Blob([script])), { class: "block" }),
  ],
];

export const Trace = {
  setup() {
    const found = loaded(
      () => JSON.stringify([app.trace?.name, app.trace?.checkpoint, app.trace?.name && session.log.head]),
      async () => {
        const subject = app.trace;
        const value = subject && (await get(pagePath("/why"), { name: subject.name, checkpoint: subject.checkpoint }));
        if (value) subject.checkpoints = value.cells.map((cell) => cell.checkpoint);
        return value && { ...value, of: subject.name ?? subject.checkpoint };
      },
    );
    return () => {
      if (!app.trace)
        return emptyState(
          "conversion_path",
          "Trace any figure",
          "Click an answer, a variable or a file to see the cells and inputs behind it.",
        );
      const { name, question, checkpoint } = app.trace;
      const variable = session.log.variables[name];
      const current = found.error || found.value?.of === (name ?? checkpoint) ? found : {};
      return el(
        ".trace",
        el("p.hint", name ? "Where this comes from" : "Behind the answer to"),
        el("h2", name ? el("code", name) : question),
        variable?.stale && callout("warning", el("b", "Stale. "), withCode(sentence(variable.stale))),
        isTable(variable)
          ? button("Open in a grid", "table", () => openGrid(name), { class: "block" })
          : variable &&
              el(
                "pre.preview",
                variable.value ?? [variable.type, variable.size, variable.shape].filter(Boolean).join("\n"),
              ),
        whenLoaded(current, "Tracing…", lineage),
      );
    };
  },
};

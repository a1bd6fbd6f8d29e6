// A question with its answer first, and the model's working folded away beneath it.
import { ask, fork, proceed, showTrace } from "./actions.js";
import { app, toast } from "./app_state.js";
import { Cell } from "./cell.js";
import { EditForm } from "./edit_form.js";
import { counted, sentence } from "./format.js";
import { runningJob, session } from "./session_state.js";
import { badge, button, callout, el, h, iconButton, markup, ref, spinner, withCode } from "./ui.js";

const ENDINGS = {
  cancelled: ["info", "Stopped."],
  failed: ["error", "The model could not answer."],
  limit: ["warning", "A limit was reached."],
  stalled: ["warning", "The model got stuck."],
  aborted: ["error", "The turn was aborted."],
  paused: ["warning", "Paused."],
  interrupted: ["warning", "Interrupted."],
};
const CAN_GO_ON = ["cancelled", "failed", "paused", "interrupted"];
const INTERRUPTED = {
  status: "interrupted",
  reason: "The server stopped during this question. The cells that had finished are kept",
};

function step(item) {
  if (item.kind === "cell") return h(Cell, { cell: item, key: item.id });
  if (item.kind === "prose") return markup(item.html, { class: "prose", key: item.id });
  if (item.kind === "notice") return callout("info", withCode(item.text));
  const outcome = item.outcome !== "ok" && badge(item.outcome, "warning");
  return el(".call", { key: item.id }, el("pre", item.text), outcome, item.result && el("pre.hint", item.result));
}

function unanswered(entry) {
  const { status, reason } = entry.ending ?? INTERRUPTED;
  const isLatest = entry.id === session.log.last_turn;
  if (isLatest && session.elsewhere) return spinner("Another program is working on this question…");
  if (isLatest && status === "paused" && session.approval) return null;
  const [tone, title] = ENDINGS[status];
  const canGoOn = isLatest && CAN_GO_ON.includes(status);
  return callout(
    tone,
    el("b", `${title} `),
    reason && reason !== "the user cancelled" && sentence(reason),
    canGoOn && el(".row", button(status === "failed" ? "Try again" : "Continue", "play_arrow", proceed)),
  );
}

function answer(entry, trace) {
  const { html, pictures_html: pictures, caveats } = entry.answer;
  const onClick = () => getSelection().isCollapsed && trace();
  const changed = Object.keys(entry.outdated).map((name) => `\`${name}\``);
  const doubts = changed.length ? [`Outdated: ${changed.join(", ")} changed after this answer.`, ...caveats] : caveats;
  const isStale = changed.length > 0 || entry.answer.is_stale;
  const again = button("Ask again", "refresh", () => ask(entry.prompt));
  return [
    markup(html, {
      class: ["answer", { doubtful: doubts.length, traced: app.trace?.checkpoint === entry.ending.checkpoint }],
      onClick,
    }),
    doubts.length > 0 &&
      callout(
        "warning",
        doubts.map((text) => el("p", withCode(text))),
        isStale && el(".row", again),
      ),
    markup(pictures, { class: "pictures" }),
  ];
}

export const TurnEntry = {
  props: ["entry"],
  setup(props) {
    const [isEditing, showsWorking] = [ref(false), ref(false)];
    const copy = (event) => {
      const text = event.target.closest(".entry").querySelector(".answer").innerText;
      return navigator.clipboard.writeText(text).then(() => toast("The answer was copied."));
    };
    return () => {
      const { entry } = props;
      const isRunning =
        !entry.ending && entry.id === session.log.last_turn && ["ask", "proceed", "edit"].includes(runningJob()?.kind);
      const isAnswered = entry.ending?.status === "finished";
      const cells = entry.steps.filter((item) => item.kind === "cell").length;
      const trace = () => isAnswered && showTrace({ checkpoint: entry.ending.checkpoint, question: entry.prompt });
      const fold = { class: "quiet", "aria-expanded": showsWorking.value, "data-key": "working" };
      const foldLabel = `${showsWorking.value ? "Hide" : "Show"} ${cells ? `code (${counted(cells, "cell")})` : "steps"}`;
      return el(
        "article.entry.turn",
        { id: entry.id, tabindex: -1, "aria-label": `Question ${entry.number}` },
        isEditing.value
          ? h(EditForm, { text: entry.prompt, checkpoint: entry.id, onClose: () => (isEditing.value = false) })
          : el(
              "header.question",
              el("h2", entry.prompt),
              el(
                ".entry-tools",
                iconButton("Edit this question", "edit", () => (isEditing.value = true), { "data-key": "edit" }),
              ),
            ),
        entry.answer && answer(entry, trace),
        !isRunning && !isAnswered && unanswered(entry),
        !isRunning &&
          el(
            "footer",
            isAnswered &&
              button("Trace", "conversion_path", trace, {
                class: "quiet",
                title: "The cells and inputs behind this answer",
              }),
            entry.steps.length > 0 && button(foldLabel, "code", () => (showsWorking.value = !showsWorking.value), fold),
            isAnswered && iconButton("Copy the answer", "content_copy", copy),
            isAnswered && iconButton("Fork from here", "fork_right", () => fork(entry.ending.checkpoint)),
            el("span.hint", entry.answer?.spend),
          ),
        (isRunning || showsWorking.value) && entry.steps.length > 0 && el(".working", entry.steps.map(step)),
      );
    };
  },
};

// How the latest work ended, where the log does not show it: an error, or the report of an edit or a replay.
import { rewind } from "./actions.js";
import { go, openDialog } from "./app_state.js";
import { code } from "./cell.js";
import { CompareDialog, answerChanges } from "./compare.js";
import { restoreDraft } from "./composer.js";
import { ModelDialog } from "./dialogs.js";
import { counted, sentence } from "./format.js";
import { session } from "./session_state.js";
import { button, callout, el, iconButton, ref, withCode } from "./ui.js";

const dismissed = ref(sessionStorage.getItem("dismissed"));

function dismiss() {
  dismissed.value = session.outcome.id;
  sessionStorage.setItem("dismissed", dismissed.value);
}

function notRun(job, reason, close) {
  const isTyped = ["ask", "run", "edit"].includes(job.kind);
  const putBack = () => (restoreDraft(job.kind === "ask" ? "ask" : "run", job.text), close());
  return callout(
    "error",
    el("p.keeps-lines", sentence(reason)),
    isTyped && el("pre", job.text),
    el(
      ".row",
      isTyped && button("Put it back in the editor", "edit", putBack),
      job.kind === "ask" && /model/i.test(reason) && button("Choose the model", "tune", () => openDialog(ModelDialog)),
      button("Dismiss", null, close),
    ),
  );
}

function report({ kind, text, origin, report: { session: made, ran, turns, problems, notices } }) {
  const isElsewhere = made !== session.log.id;
  const count = (state) => turns.filter((turn) => turn.state === state).length;
  const facts = [
    `${counted(ran.length, "cell")} ran`,
    turns.length && `${counted(count("changed"), "answer")} changed`,
    count("stale") && `${count("stale")} stale`,
  ];
  return el(
    "section.report",
    { "aria-label": "What changed" },
    el(
      "header",
      el(
        ".grow",
        el("h3", kind === "edit" ? "What your edit changed" : `The session on ${text || "fresh data"}`),
        el("p.hint", facts.filter(Boolean).join(" · ")),
      ),
      iconButton("Dismiss", "close", dismiss),
    ),
    problems.map((problem) => callout("error", withCode(problem))),
    notices.map((notice) => callout("info", withCode(notice))),
    answerChanges(turns),
    ran.length > 0 &&
      el(
        "details",
        el("summary", "The cells that ran"),
        ran.map((cell) => el(".cell", code(cell.code_html))),
      ),
    el(
      ".row",
      isElsewhere && button("Open the new session", "arrow_forward", () => go("session", made), { class: "primary" }),
      button("Compare variables and rows", "difference", () =>
        openDialog(CompareDialog, { before: `/${origin}`, after: isElsewhere ? `${made}/` : "/" }),
      ),
      kind === "edit" && button("Undo the edit", "undo", () => rewind(origin).then(dismiss)),
    ),
  );
}

/** An edit that reached nothing but its own cell, such as a mended typo, needs no report. */
const isTrivial = ({ kind, report: { ok, ran, turns } }) =>
  kind === "edit" && ok && ran.length <= 1 && turns.every((turn) => turn.state === "same");

export function Outcome() {
  const { outcome, log } = session;
  const forget = (job) => () => (session.lost = session.lost.filter((other) => other !== job));
  const lost = session.lost.map((job) => notRun(job, "The server stopped before this was done", forget(job)));
  const isShown = outcome && log && outcome.id !== dismissed.value && !session.jobs.length;
  const reasons = (entry) => entry.ending?.reason || entry.cell?.error;
  const logShowsIt = () =>
    outcome.origin !== log.head &&
    log.entries.some((entry) => reasons(entry) && outcome.error.endsWith(reasons(entry)));
  return el(
    ".outcome",
    lost,
    isShown && outcome.error && !logShowsIt() && notRun(outcome, outcome.error, dismiss),
    isShown && outcome.report && !isTrivial(outcome) && report(outcome),
  );
}

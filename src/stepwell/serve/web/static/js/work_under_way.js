// What the log does not hold yet: the reply or cell that is streaming, a call that waits, and the queue.
import { decide, upload } from "./actions.js";
import { code } from "./cell.js";
import { runningJob, session } from "./session_state.js";
import { button, callout, el, h, icon, markup, ref, spinner, textInput } from "./ui.js";
import { modelName } from "./welcome.js";

const thinking = () =>
  modelName()?.startsWith("local:")
    ? "Thinking… A local model takes minutes, and is downloaded on first use."
    : "Thinking…";
const DOING = {
  ask: thinking,
  proceed: thinking,
  run: () => "Starting…",
  load: (job) => `Reading ${job.text}…`,
  edit: () => "Running what depends on the edit…",
  replay: (job) => (job.text ? `Running the session on ${job.text}…` : "Running the session again…"),
};

const Approval = {
  props: ["call"],
  setup(props) {
    const reason = ref("");
    return () =>
      el(
        "section.approval",
        { role: "alert" },
        el(
          "h3",
          icon("shield_person"),
          props.call.name === "python" ? "Run this cell?" : `Allow the call to ${props.call.name}?`,
        ),
        el("pre", props.call.text),
        el(
          ".row",
          button("Approve", "check", () => decide(props.call.id, true), { class: "primary" }),
          button("Deny", "block", () => decide(props.call.id, false, reason.value)),
          textInput(reason, {
            placeholder: "If you deny it, tell the model why (optional)",
            "aria-label": "Reason",
            maxlength: 4000,
          }),
        ),
      );
  },
};

const output = (item) => (item.html ? markup(item.html) : el(".stepwell", el("pre", item.text)));
const runningCell = (cell) =>
  el(".cell.running", code(cell.code_html), cell.outputs.length > 0 && el(".output", cell.outputs.map(output)));

function running(job) {
  const { cell, reply_html: reply, reasoning, retry } = session.progress;
  const isLogged =
    job.origin &&
    session.log.entries.findLast((entry) => entry.kind === "turn")?.prompt === job.text &&
    job.origin !== session.log.head;
  const status =
    job.kind === "load" || job.kind === "edit" || !(cell || reply)
      ? DOING[job.kind](job)
      : cell
        ? "Running…"
        : "Writing…";
  return [
    job.kind === "ask" && !isLogged && el("header.question", el("h2", job.text)),
    el(
      ".working",
      { class: { plain: !["ask", "proceed"].includes(job.kind) } },
      reasoning && !reply && el("p.reasoning", reasoning),
      markup(reply, { class: "prose" }),
      cell && cell.author !== "host" && runningCell(cell),
      retry && callout("warning", retry),
      !session.approval && spinner(status),
    ),
  ];
}

const queued = (job) => el("p.queued", { key: job.id }, icon("schedule"), el("span", "Waiting"), el("code", job.text));

export function WorkUnderWay() {
  const job = !session.isOffline && runningJob();
  return el(
    ".under-way",
    job && running(job),
    session.approval && h(Approval, { call: session.approval, key: session.approval.id }),
    session.jobs.filter((each) => !each.running).map(queued),
    upload.value && spinner(`Uploading ${upload.value.names}… ${Math.floor(upload.value.share * 100)}%`),
  );
}

// The reports of benchmark runs: the list, and one run with links to the session of each attempt.
import { get } from "./api.js";
import { app } from "./app_state.js";
import { ago, dollars, percent, seconds, whole } from "./format.js";
import { topBar } from "./sidebar.js";
import { badge, el, emptyState, loaded, whenLoaded } from "./ui.js";

const TONES = { correct: "added", wrong: "removed", unanswered: "warning", fault: "warning" };

const table = (head, rows) =>
  el(
    ".table-box",
    el(
      "table.plain",
      el(
        "thead",
        el(
          "tr",
          head.map((name) => el("th", name)),
        ),
      ),
      el(
        "tbody",
        rows.map((row) =>
          el(
            "tr",
            row.map((value) => el("td", value)),
          ),
        ),
      ),
    ),
  );

const cost = (amount) => (amount === null ? "unknown" : dollars(amount));

function accuracy({ accuracy: share, interval: [low, high] }) {
  const style = { "--low": percent(low), "--high": percent(high), "--at": percent(share) };
  return el(
    ".accuracy",
    el("b", percent(share)),
    el("span.interval", { style }),
    el("span.hint", `${percent(low)} to ${percent(high)}`),
  );
}

function runs(reports) {
  if (!reports.length)
    return emptyState("leaderboard", "No benchmark has run yet", [
      "Start one in a terminal, such as ",
      el("code", "stepwell bench run gsm8k --limit 20"),
      ". Its report appears here.",
    ]);
  const row = (it) => [
    el("a", { href: `#/benchmarks/${it.run}` }, it.name || it.run.slice(0, 8)),
    it.suite,
    it.model,
    accuracy(it),
    `${it.correct} of ${it.total}`,
    cost(it.cost),
    ago(it.started),
  ];
  return table(
    ["Run", "Suite", "Model", "Accuracy, with its 95% interval", "Correct", "Cost", "Started"],
    reports.map(row),
  );
}

function report(it) {
  const figures = {
    Accuracy: percent(it.accuracy),
    Correct: `${it.correct} of ${it.total}`,
    Wrong: it.wrong,
    Unanswered: it.unanswered,
    Faults: it.faults,
    "Not run": it.pending,
    Tokens: whole(it.tokens),
    Cost: cost(it.cost),
  };
  const attempt = (each) => [
    each.session ? el("a", { href: `#/session/${each.session}` }, each.task) : each.task,
    badge(each.outcome, TONES[each.outcome]),
    each.reason || JSON.stringify(each.answer).slice(0, 200),
    whole(each.usage.input_tokens + each.usage.output_tokens),
    seconds(each.seconds),
  ];
  const levels = [["All", it], ...Object.entries(it.levels)].map(([level, score]) => [
    level,
    accuracy(score),
    `${score.correct} of ${score.total}`,
  ]);
  return [
    el("h2", `${it.model} on ${it.suite}`),
    el(
      "dl.figures",
      Object.entries(figures).map(([name, value]) => el("div", el("dt", name), el("dd", String(value)))),
    ),
    table(["Level", "Accuracy, with its 95% interval", "Correct"], levels),
    el("h3", "Attempts"),
    table(["Task", "Outcome", "Answer", "Tokens", "Time"], it.attempts.map(attempt)),
  ];
}

export const Benchmarks = {
  setup() {
    const found = loaded(
      () => app.route.id,
      (id) => get(id ? `/api/benchmarks/${id}` : "/api/benchmarks"),
    );
    document.title = "Benchmarks – stepwell";
    return () =>
      el(
        ".view",
        topBar(el("h1", el("a.title", { href: "#/benchmarks" }, "Benchmarks"))),
        el(
          "main.scroller",
          el(
            ".document",
            whenLoaded(found, "Loading…", (value) => (Array.isArray(value) ? runs(value) : report(value))),
          ),
        ),
      );
  },
};

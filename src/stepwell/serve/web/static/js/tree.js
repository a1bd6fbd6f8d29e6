// The tree of checkpoints, newest first, drawn as lanes. Any checkpoint can be gone to, forked or compared.
import { fork, rewind } from "./actions.js";
import { get } from "./api.js";
import { openDialog } from "./app_state.js";
import { CompareDialog } from "./compare.js";
import { checkpointLabel } from "./format.js";
import { session, sessionPath } from "./session_state.js";
import { badge, button, checkbox, el, icon, loaded, ref, whenLoaded } from "./ui.js";

const [LANE, MIDDLE, MOST_LANES] = [14, 17, 8];
const NO_ANSWER = /^(cancelled|failed|paused|limit|stalled|aborted): /;
const ICONS = { start: "flag", cell: "code", assignment: "input", question: "chat_bubble", answer: "check_circle" };

/** Without the model's cells, but for those where a branch parts or ends. */
function withoutWorking(points) {
  const children = Map.groupBy(points, (point) => point.parent);
  const [inTurn, standIn] = [new Set(), new Map()];
  return points.flatMap((point) => {
    const parent = standIn.get(point.parent) ?? point.parent;
    if (point.kind === "question" || (inTurn.has(point.parent) && point.kind !== "answer")) inTurn.add(point.id);
    const isHidden =
      inTurn.has(point.id) && point.kind !== "question" && children.get(point.id)?.length === 1 && !point.isHead;
    if (isHidden) standIn.set(point.id, parent);
    return isHidden ? [] : [{ ...point, parent }];
  });
}

/** Each lane waits for the checkpoint above which its line ends. Lane 0 is the present path. */
function withLanes(points) {
  let lanes = [null];
  return points.toReversed().map((point) => {
    const above = lanes;
    const vacant = above.indexOf(null, 1);
    const lane = point.on_path
      ? 0
      : above.includes(point.id)
        ? above.indexOf(point.id)
        : vacant < 0
          ? above.length
          : vacant;
    lanes = above.map((waiting) => (waiting === point.id ? null : waiting));
    lanes[lane] = point.parent;
    return { ...point, lane, above, below: lanes };
  });
}

function graph({ id, lane, above, below, isHead }, width) {
  const x = (at) => Math.min(at, MOST_LANES) * LANE + 8;
  const line = (at, x2, y1, y2) => el("line", { class: { current: at === 0 }, x1: x(at), x2, y1, y2 });
  return el(
    "svg",
    { width, "aria-hidden": "true" },
    above.map((waiting, at) => waiting && line(at, x(waiting === id ? lane : at), 0, MIDDLE)),
    below.map((waiting, at) => waiting && line(at, x(at), MIDDLE, "100%")),
    el("circle", { class: { current: lane === 0 }, cx: x(lane), cy: MIDDLE, r: isHead ? 5.5 : 3.5 }),
  );
}

export const CheckpointTree = {
  setup() {
    const points = loaded(
      () => session.log.version,
      () => get(sessionPath("/checkpoints")),
    );
    const [selected, showsAll, count] = [ref(null), ref(false), ref(150)];
    const choices = (point) =>
      el(
        ".row",
        !point.isHead && button("Go here", "history", () => rewind(point.id)),
        button("Fork", "fork_right", () => fork(point.id)),
        !point.isHead && button("Compare", "difference", () => openDialog(CompareDialog, { before: `/${point.id}` })),
      );
    const row = (point, width) =>
      el(
        "li",
        { key: point.id, class: { "off-path": !point.on_path } },
        graph(point, width),
        el(
          "div",
          el(
            "button.point",
            {
              type: "button",
              title: point.label,
              "aria-expanded": selected.value === point.id,
              onClick: () => (selected.value = selected.value === point.id ? null : point.id),
            },
            icon(point.kind === "answer" && NO_ANSWER.test(point.label) ? "cancel" : ICONS[point.kind]),
            el("span.name", { class: `is-${point.kind}` }, checkpointLabel(point)),
            point.isHead && badge("now", "accent"),
          ),
          selected.value === point.id && choices(point),
        ),
      );
    const tree = (found) => {
      const head = found.findLast((point) => point.on_path);
      const marked = found.map((point) => ({ ...point, isHead: point === head }));
      const rows = withLanes(showsAll.value ? marked : withoutWorking(marked));
      const shown = rows.slice(0, count.value);
      const width = Math.min(Math.max(...shown.map((point) => point.below.length)), MOST_LANES + 1) * LANE + 4;
      return [
        el(
          "ol.tree",
          shown.map((point) => row(point, width)),
        ),
        rows.length > shown.length && button("Show earlier", null, () => (count.value *= 4), { class: "block" }),
      ];
    };
    return () => [
      el(
        "p.hint",
        "Every step is a checkpoint, and no branch is ever lost. Choose one to go there, fork it, or compare.",
      ),
      checkbox("Show the model’s cells", showsAll),
      whenLoaded(points, "Loading…", tree),
    ];
  },
};

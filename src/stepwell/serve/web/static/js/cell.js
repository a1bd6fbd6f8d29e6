// A cell with its output and the variables that it changed.
import { fork, showTrace } from "./actions.js";
import { app, openDialog } from "./app_state.js";
import { EditForm } from "./edit_form.js";
import { described, isTable, seconds } from "./format.js";
import { GridDialog } from "./grid.js";
import { session } from "./session_state.js";
import { badge, el, h, iconButton, markup, ref } from "./ui.js";

const MOST_CHIPS = 12;

export const code = (html) => markup(html, { class: "code" });
export const openGrid = (name) => openDialog(GridDialog, { name });

function chip([name, variable]) {
  const now = session.log.variables[name];
  const label = [el("b", name), variable ? described(variable) : "removed"];
  if (!variable || !now) return el("span.chip", label);
  return el(
    "span.chip",
    { class: { stale: now.stale } },
    el(
      "button",
      { type: "button", title: now.stale ?? `Where ${name} comes from`, onClick: () => showTrace({ name }) },
      label,
    ),
    now.stale && badge("stale", "warning", now.stale),
    isTable(now) && iconButton(`Open ${name} in a grid`, "table", () => openGrid(name)),
  );
}

function footer(cell) {
  const changes = Object.entries(cell.changes ?? {}).filter(([, variable]) => variable?.type !== "module");
  const more = changes.length > MOST_CHIPS && el("span.hint", `and ${changes.length - MOST_CHIPS} more`);
  const undone = cell.undone && el("span.hint", "Undone: variables and files are as they were before this cell.");
  return (changes.length > 0 || undone) && el(".chips", changes.slice(0, MOST_CHIPS).map(chip), more, undone);
}

export const Cell = {
  props: ["cell"],
  setup(props) {
    const isEditing = ref(false);
    return () => {
      const { cell } = props;
      const ranAgain = session.outcome?.report?.ran.slice(1).some((ran) => ran.checkpoint === cell.checkpoint);
      const tools = el(
        ".entry-tools",
        el("span.hint", seconds(cell.seconds ?? 0)),
        iconButton("Edit this cell", "edit", () => (isEditing.value = true), { "data-key": "edit" }),
        iconButton("Fork from here", "fork_right", () => fork(cell.checkpoint)),
      );
      return el(
        ".cell",
        { class: { failed: cell.error, traced: app.trace?.checkpoints?.includes(cell.checkpoint) } },
        isEditing.value
          ? h(EditForm, {
              text: cell.code,
              checkpoint: cell.checkpoint,
              isCode: true,
              onClose: () => (isEditing.value = false),
            })
          : el(
              ".cell-source",
              { onDblclick: () => (isEditing.value = !cell.unfinished) },
              code(cell.code_html),
              !cell.unfinished && tools,
            ),
        ranAgain && badge("ran again", "accent"),
        markup(cell.output_html, { class: "output" }),
        cell.unfinished && el(".chips", el("span.hint", "This cell has not finished.")),
        footer(cell),
      );
    };
  },
};

export const CellEntry = ({ entry }) =>
  !(entry.unfinished && session.progress?.cell) &&
  el(
    "article.entry.cell-entry",
    { id: entry.id, tabindex: -1, "aria-label": `Cell ${entry.number}` },
    el("span.gutter", `[${entry.number}]`),
    h(Cell, { cell: entry }),
  );
CellEntry.props = ["entry"];

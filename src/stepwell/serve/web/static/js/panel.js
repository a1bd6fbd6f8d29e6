// The side panel: the session's data, its history, or the trace of a value.
import { addFiles, chooseFiles, showTrace } from "./actions.js";
import { download } from "./api.js";
import { app, openDialog } from "./app_state.js";
import { openGrid } from "./cell.js";
import { ReplayDialog } from "./dialogs.js";
import { bytes, described, isTable, whole } from "./format.js";
import { INPUT_ICONS } from "./input.js";
import { session, sessionPath } from "./session_state.js";
import { Trace } from "./trace.js";
import { CheckpointTree } from "./tree.js";
import { badge, button, el, h, icon, iconButton, ref, textInput } from "./ui.js";

const MOST_VARIABLES = 40;
const filter = ref("");

const section = (title, rows, whenEmpty, tool) =>
  el("section", el("header", el("h3", title), tool), rows.length ? el("ul.items", rows) : el("p.hint", whenEmpty));

const traceable = (name, detail, ...more) =>
  el(
    "button.item",
    { type: "button", title: `Where ${name} comes from`, onClick: () => showTrace({ name }) },
    el("span.name", el("code", name), ...more),
    el("span.hint", detail),
  );

const inputRow = ({ name, origin, size, variable }) =>
  el(
    "li",
    { key: name },
    icon(INPUT_ICONS[origin]),
    el(".item", el("span.name", name), el("span.hint", [variable, size && bytes(size)].filter(Boolean).join(" · "))),
  );

const variableRow = ([name, variable]) =>
  el(
    "li",
    { key: name },
    icon(isTable(variable) ? "table_chart" : variable.type === "function" ? "function" : "data_object"),
    traceable(
      name,
      [...new Set([variable.type, described(variable)])].join(" · "),
      variable.stale && badge("stale", "warning", variable.stale),
    ),
    isTable(variable) && iconButton(`Open ${name} in a grid`, "open_in_full", () => openGrid(name)),
  );

const fileRow = ([name, size]) =>
  el(
    "li",
    { key: name },
    icon("draft"),
    traceable(name, bytes(size)),
    iconButton(`Download ${name}`, "download", () => download(sessionPath(`/files/${encodeURIComponent(name)}`))),
  );

function DataPanel() {
  const { inputs, variables, files } = session.log;
  const all = Object.entries(variables).filter(([, variable]) => variable.type !== "module");
  const wanted =
    all.length > MOST_VARIABLES ? all.filter(([name]) => name.toLowerCase().includes(filter.value.toLowerCase())) : all;
  const shown = wanted.toSorted(([, a], [, b]) => isTable(b) - isTable(a)).slice(0, MOST_VARIABLES);
  const finder =
    all.length > MOST_VARIABLES &&
    textInput(filter, {
      type: "search",
      placeholder: `Find among ${whole(all.length)}`,
      "aria-label": "Find a variable",
    });
  return [
    section(
      "Inputs",
      inputs.map(inputRow),
      "Drop a file anywhere on the page.",
      iconButton("Add files", "add", () => chooseFiles().then(addFiles)),
    ),
    inputs.length > 0 && button("Run on new data", "swap_horiz", () => openDialog(ReplayDialog), { class: "block" }),
    section(
      "Variables",
      shown.map(variableRow),
      finder ? "No variable matches." : "Tables and values that cells make are listed here.",
      finder,
    ),
    section("Files made", files.map(fileRow), "Files that cells write can be downloaded here."),
  ];
}

const TABS = { data: ["Data", DataPanel], history: ["History", CheckpointTree], trace: ["Trace", Trace] };

const tab = ([name, [label]]) =>
  el("button.tab", { type: "button", "aria-pressed": app.panel === name, onClick: () => (app.panel = name) }, label);

export const Panel = () =>
  el(
    "aside.panel",
    { "aria-label": TABS[app.panel][0] },
    el(
      "header",
      Object.entries(TABS).map(tab),
      el("span.grow"),
      iconButton("Close the panel", "close", () => (app.panel = null)),
    ),
    el(".panel-body", h(TABS[app.panel][1])),
  );

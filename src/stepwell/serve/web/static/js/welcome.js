// What an empty session shows: the ways to bring data in, and how to set a model if none is set.
import { addFiles, chooseFiles } from "./actions.js";
import { app, openDialog } from "./app_state.js";
import { DatabaseDialog, ModelDialog } from "./dialogs.js";
import { session } from "./session_state.js";
import { button, callout, el, icon } from "./ui.js";

export const modelName = () => session.log?.model ?? app.server?.model;

export const noModel = () =>
  app.server &&
  !modelName() &&
  callout(
    "warning",
    el("b", "No model is set, so questions cannot be answered yet. "),
    "Loading data and Python cells work without one.",
    el(
      ".row",
      button("How to set a model", "tune", () => openDialog(ModelDialog)),
    ),
  );

const choice = (symbol, title, text, onClick) =>
  el("button.choice", { type: "button", onClick }, icon(symbol), el("b", title), el("span", text));

export const welcome = () =>
  el(
    ".welcome",
    el("h2", "Ask your data a question"),
    el(
      "p",
      "The model answers by writing Python. Every figure can be traced to its cells and inputs, and nothing expires.",
    ),
    el(
      ".choices",
      choice("upload_file", "Drop files here, or browse", "CSV, Excel, Parquet, JSON, SQLite, PDF and more", () =>
        chooseFiles().then(addFiles),
      ),
      choice("database", "Connect a database", "PostgreSQL or MySQL, read-only", () => openDialog(DatabaseDialog)),
    ),
    noModel(),
  );

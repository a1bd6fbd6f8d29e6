// One session: its bar, the notebook, the composer and the side panel.
import { change, exportAs, fork } from "./actions.js";
import { app, openDialog } from "./app_state.js";
import { CompareDialog } from "./compare.js";
import { Composer } from "./composer.js";
import { ModelDialog, RemoveDialog, RenameDialog, ReplayDialog } from "./dialogs.js";
import { sessionTitle, spend, whole } from "./format.js";
import { Notebook } from "./notebook.js";
import { Panel } from "./panel.js";
import { session } from "./session_state.js";
import { topBar } from "./sidebar.js";
import { button, callout, el, h, menu, watchEffect } from "./ui.js";

function title() {
  const listed = app.sessions?.find((info) => info.id === session.log?.id);
  return session.id ? session.log && sessionTitle(session.log.title || listed?.title || "") : "New session";
}

const panelButton = (name, label, symbol) =>
  button(label, symbol, () => (app.panel = app.panel === name ? null : name), {
    class: "quiet",
    "aria-pressed": app.panel === name,
  });

function usage({ usage: used }) {
  const detail = `${whole(used.input_tokens)} in (${whole(used.cache_read_tokens)} cached), ${whole(used.output_tokens)} out, on all branches`;
  return used.requests > 0 && el("span.spend", { title: detail }, spend(used));
}

function bar() {
  const { log } = session;
  const rename = () => openDialog(RenameDialog, { title: title(), save: (text) => change({ title: text }) });
  if (!log) return topBar(el("h1", el("span.title", title())));
  return topBar(
    el("h1", el("button.title", { type: "button", title: "Rename", onClick: rename }, title())),
    usage(log),
    panelButton("data", "Data", "table_chart"),
    panelButton("history", "History", "account_tree"),
    menu("export-menu", "Export", "download", [
      { label: "Report (HTML)", icon: "description", action: () => exportAs("html") },
      { label: "Report without code", icon: "description", action: () => exportAs("html", false) },
      { label: "Jupyter notebook", icon: "book", action: () => exportAs("ipynb") },
      { label: "Python script", icon: "code", action: () => exportAs("py") },
    ]),
    menu(
      "session-menu",
      "More",
      "more_vert",
      [
        { label: "Rename", icon: "edit", action: rename },
        { label: "Fork", icon: "fork_right", action: () => fork() },
        {
          label: "Compare",
          icon: "difference",
          action: () => openDialog(CompareDialog, { before: log.origin && `${log.origin}/` }),
        },
        log.inputs.length && { label: "Run on new data", icon: "swap_horiz", action: () => openDialog(ReplayDialog) },
        { label: "Choose the model", icon: "tune", action: () => openDialog(ModelDialog) },
        {
          label: "Remove",
          icon: "delete",
          danger: true,
          action: () => openDialog(RemoveDialog, { id: log.id, title: title() }),
        },
      ],
      { iconOnly: true },
    ),
  );
}

export const SessionView = {
  setup() {
    watchEffect(() => (document.title = `${session.approval ? "Approve? " : ""}${title() ?? "Opening"} – stepwell`));
    return () =>
      el(
        ".view",
        bar(),
        el(
          ".columns",
          el(
            "main.work",
            session.isOffline &&
              callout(
                "warning",
                "The server cannot be reached. All finished work is saved; this page reconnects by itself.",
              ),
            h(Notebook, { key: session.id }),
            (session.log || !session.fault) && h(Composer),
          ),
          session.log && app.panel && h(Panel, { key: session.id }),
        ),
      );
  },
};

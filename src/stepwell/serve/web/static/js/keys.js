// Jupyter's command mode: the keys that work while no editor has the focus.
import { stop } from "./actions.js";
import { app, closeDialog, dialog, openDialog } from "./app_state.js";
import { focusComposer } from "./composer.js";
import { session } from "./session_state.js";
import { Modal, el, h } from "./ui.js";

const HELP = {
  "In an editor": [
    ["Shift Enter", "Run the cell (also Ctrl Enter)"],
    ["Enter", "Send the question (Shift Enter adds a line)"],
    ["Tab", "Complete, or indent"],
    ["Shift Tab", "Show the signature and documentation"],
    ["Ctrl /", "Comment the lines"],
    ["Esc", "Leave the editor"],
  ],
  "Outside an editor": [
    ["↑ ↓", "Move between entries (also K and J)"],
    ["Enter", "Edit the cell or question"],
    ["O", "Show or hide an answer’s code"],
    ["B", "Write a cell (also Y)"],
    ["M", "Write a question"],
    ["I I", "Stop"],
    ["/", "Find a session"],
    ["H", "Show these keys (also ?)"],
  ],
};

const keyRow = ([keys, effect]) => [
  el(
    "dt",
    keys.split(" ").map((key) => el("kbd", key)),
  ),
  el("dd", effect),
];
export const KeyHelp = () =>
  h(Modal, { title: "Keyboard", onClose: closeDialog }, () =>
    Object.entries(HELP).map(([title, rows]) => [el("h3", title), el("dl.keys", rows.flatMap(keyRow))]),
  );

export function focusEntry(step) {
  const entries = [...document.querySelectorAll(".entry[tabindex]")];
  const at = entries.indexOf(document.activeElement.closest(".entry"));
  if (at + step === entries.length) return focusComposer();
  const target = at < 0 ? entries.at(-1) : entries[Math.max(0, at + step)];
  if (target) target.focus();
  else document.activeElement.blur();
}

const press = (action) => document.activeElement.querySelector(`[data-key="${action}"]`)?.click();
let previous;

export function handleKey(event) {
  if (event.key === "Escape" && app.isSidebarOpen) app.isSidebarOpen = false;
  const isTyping = event.target.closest("input, textarea, select, [contenteditable], .cm-editor");
  if (isTyping || event.defaultPrevented || dialog.value || event.ctrlKey || event.metaKey || event.altKey) return;
  const isOnEntry = event.target.matches(".entry");
  const commands = {
    j: () => focusEntry(1),
    k: () => focusEntry(-1),
    b: () => focusComposer("run"),
    y: () => focusComposer("run"),
    m: () => focusComposer("ask"),
    i: () => previous === "i" && session.id && stop(),
    h: () => openDialog(KeyHelp),
    "?": () => openDialog(KeyHelp),
    "/": () => ((app.isSidebarOpen = true), setTimeout(() => document.querySelector(".search input").focus())),
    ...(isOnEntry && {
      ArrowDown: () => focusEntry(1),
      ArrowUp: () => focusEntry(-1),
      Enter: () => press("edit"),
      o: () => press("working"),
    }),
  };
  if (Object.hasOwn(commands, event.key)) {
    event.preventDefault();
    commands[event.key]();
  }
  previous = event.key;
}

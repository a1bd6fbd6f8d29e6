// CodeMirror, set up for Python with Jupyter's keys and the session's completions.
import * as cm from "../vendor/editor/index.js";

// The bundle exports no syntax tags, so those of its dark theme are given the page's colours.
const COLOURS = {
  [cm.color.violet]: "var(--code-keyword)",
  [cm.color.sage]: "var(--code-string)",
  [cm.color.chalky]: "var(--code-number)",
  [cm.color.whiskey]: "var(--code-number)",
  [cm.color.malibu]: "var(--code-name)",
  [cm.color.stone]: "var(--muted)",
};
const highlighting = cm.HighlightStyle.define(
  cm.oneDarkHighlightStyle.specs.map(({ tag, color }) => ({ tag, color: COLOURS[color] ?? "inherit" })),
);

// Nor does it export the commands for completion, so they are reached through their keys.
const pressKey = (view, key, more) =>
  cm.runScopeHandlers(view, new KeyboardEvent("keydown", { key, ...more }), "editor");
const isCompleting = (view) => view.dom.querySelector(".cm-tooltip-autocomplete") !== null;

function keys(handlers) {
  const textBefore = ({ state }) =>
    state.sliceDoc(state.doc.lineAt(state.selection.main.head).from, state.selection.main.head);
  const indents = (view) => !view.state.selection.main.empty || !textBefore(view).trim();
  const handled = (action) => (view) => (action(view), true);
  // The list opens while one types, so Enter takes from it only if Tab or an arrow key has asked for that.
  let chosenIn = null;
  const choose = (view) => void (chosenIn = view.state.doc);
  const complete = (view) => (
    choose(view),
    isCompleting(view) ? pressKey(view, "Enter") : pressKey(view, " ", { ctrlKey: true })
  );
  const inspect = ({ state }) => handlers.inspect(state.doc.toString(), state.selection.main.head);
  return [
    ...["Shift-Enter", "Ctrl-Enter", "Mod-Enter", "Alt-Enter"].map((key) => ({ key, run: handled(handlers.submit) })),
    ...["ArrowUp", "ArrowDown"].map((key) => ({ key, run: choose })),
    { key: "Enter", run: (view) => chosenIn !== view.state.doc && cm.insertNewlineAndIndent(view) },
    { key: "Tab", run: handled((view) => (indents(view) ? cm.indentMore(view) : complete(view))) },
    { key: "Shift-Tab", run: handled((view) => (indents(view) ? cm.indentLess(view) : inspect(view))) },
    { key: "Escape", run: (view) => !isCompleting(view) && handled(handlers.leave)(view) },
  ];
}

function completions(handlers) {
  return async ({ state, pos, explicit }) => {
    if (!explicit && !/[\w.]$|\[["']$/.test(state.sliceDoc(Math.max(0, pos - 2), pos))) return null;
    const found = await handlers.complete(state.doc.toString(), pos);
    const options = found?.matches.map((label, at) => ({ label, detail: found.types[at], boost: 1 }));
    return found && { from: found.start, options, validFor: /^\w*$/ };
  };
}

/** `props.text` is read once the language has loaded, so nothing set meanwhile is lost. */
export async function createEditor(props, handlers) {
  const python = await cm.languages.find((language) => language.name === "Python").load();
  return new cm.EditorView({
    doc: props.text,
    selection: { anchor: props.text.replaceAll("\r\n", "\n").length },
    extensions: [
      cm.Prec.highest(cm.keymap.of(keys(handlers))),
      cm.basicSetup,
      python,
      python.language.data.of({ autocomplete: completions(handlers) }),
      cm.indentUnit.of("    "),
      cm.syntaxHighlighting(highlighting),
      cm.placeholder(props.placeholder ?? ""),
      cm.EditorView.lineWrapping,
      cm.EditorView.contentAttributes.of({ "aria-label": props.label }),
      cm.EditorView.updateListener.of((update) => update.docChanged && handlers.change(update.state.doc.toString())),
    ],
  });
}

// The box at the bottom, where the next question or cell is written. Drafts outlive a reload.
import { addFiles, ask, chooseFiles, run, stop } from "./actions.js";
import { app, openDialog } from "./app_state.js";
import { DatabaseDialog, ModelDialog } from "./dialogs.js";
import { CodeEditor, QuestionEditor } from "./editor.js";
import { focusEntry } from "./keys.js";
import { session } from "./session_state.js";
import { button, el, h, iconButton, reactive, ref, watch } from "./ui.js";
import { modelName } from "./welcome.js";

const MODES = {
  ask: {
    name: "Ask",
    icon: "chat_bubble",
    editor: QuestionEditor,
    send: ask,
    label: "Question",
    placeholder: "Ask a question about your data…",
  },
  run: {
    name: "Python",
    icon: "code",
    editor: CodeEditor,
    send: run,
    label: "Python cell",
    placeholder: "Write Python. Shift+Enter runs it, Tab completes.",
  },
};
const draft = reactive({ mode: "ask", ask: "", run: "" });
const editor = ref();
const storageKey = () => `draft-${session.id ?? "new"}`;

watch(
  () => session.id,
  (id, before) => {
    // A session that starts with an upload keeps what was being typed.
    const carried = before === null && !app.sessions?.some((info) => info.id === id) ? { ...draft } : {};
    if (before === null && "mode" in carried) localStorage.removeItem("draft-new");
    Object.assign(draft, { ask: "", run: "" }, carried, JSON.parse(localStorage.getItem(storageKey())));
  },
  { immediate: true, flush: "sync" },
);
watch(draft, () =>
  draft.ask || draft.run
    ? localStorage.setItem(storageKey(), JSON.stringify(draft))
    : localStorage.removeItem(storageKey()),
);

export function focusComposer(mode = draft.mode) {
  draft.mode = mode;
  editor.value?.focus();
}

export function restoreDraft(mode, text) {
  draft[mode] = [draft[mode], text].filter(Boolean).join("\n");
  focusComposer(mode);
}

// Each is sent after the one before has been queued, so that they run in the order typed.
let sending = Promise.resolve();

function send() {
  const { mode, [mode]: text } = draft;
  if (!text.trim()) return null;
  if (mode === "ask" && !modelName()) return openDialog(ModelDialog);
  draft[mode] = "";
  const sent = sending.then(() => MODES[mode].send(text));
  sending = sent.catch(() => restoreDraft(mode, text));
  return sent;
}

const modeButton = ([mode, { name, icon }]) =>
  button(name, icon, () => focusComposer(mode), { "aria-pressed": draft.mode === mode });

export const Composer = {
  setup: () => () => {
    const { editor: component, label, placeholder } = MODES[draft.mode];
    return el(
      ".composer-dock",
      el(
        "section.composer",
        { "aria-label": "Next question or cell" },
        h(component, {
          ref: editor,
          text: draft[draft.mode],
          label,
          placeholder,
          focused: draft.mode === "run" || matchMedia("(hover: hover)").matches,
          onChange: (text) => (draft[draft.mode] = text),
          onSubmit: send,
          onLeave: () => focusEntry(-1),
        }),
        el(
          ".row",
          el(".segments", { role: "group", "aria-label": "What to write" }, Object.entries(MODES).map(modeButton)),
          iconButton("Add files", "attach_file", () => chooseFiles().then(addFiles)),
          iconButton("Connect a database", "database", () => openDialog(DatabaseDialog)),
          el("span.grow"),
          app.server &&
            button(modelName() ?? "No model set", null, () => openDialog(ModelDialog), {
              class: ["quiet model", { missing: !modelName() }],
              title: "Choose the model",
            }),
          session.jobs.length > 0 && button("Stop", "stop_circle", stop, { class: "stop" }),
          iconButton(
            draft.mode === "ask" ? "Send" : "Run the cell",
            draft.mode === "ask" ? "arrow_upward" : "play_arrow",
            send,
            {
              class: "primary",
              disabled: !draft[draft.mode].trim(),
            },
          ),
        ),
      ),
    );
  },
};

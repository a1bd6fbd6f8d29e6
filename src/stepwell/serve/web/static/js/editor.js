// The editors for code and for questions. Both take `text`, and emit `change`, `submit` and `leave`.
import { post } from "./api.js";
import { session, sessionPath } from "./session_state.js";
import { el, onBeforeUnmount, onMounted, ref, watch } from "./ui.js";

const shape = { props: ["text", "label", "placeholder", "focused"], emits: ["change", "submit", "leave"] };

/** CodeMirror is large, so it loads when the first cell is written. */
export const CodeEditor = {
  ...shape,
  setup(props, { emit, expose }) {
    const [box, help] = [ref(), ref("")];
    let view;
    // Python counts characters where JavaScript counts UTF-16 units.
    const position = (code, at) => ({ code, cursor: [...code.slice(0, at)].length });
    const handlers = {
      change: (text) => ((help.value = ""), emit("change", text)),
      submit: () => emit("submit"),
      leave: () => (help.value ? (help.value = "") : emit("leave")),
      async complete(code, at) {
        const found = session.id && (await post(sessionPath("/complete"), position(code, at)).catch(() => null));
        return found?.matches.length ? { ...found, start: [...code].slice(0, found.start).join("").length } : null;
      },
      async inspect(code, at) {
        help.value =
          (session.id && (await post(sessionPath("/inspect"), position(code, at))).text) ||
          "Nothing is known of this name yet.";
      },
    };
    onMounted(async () => {
      const { createEditor } = await import("./code_mirror.js");
      view = await createEditor(props, handlers);
      box.value?.replaceChildren(view.dom);
      if (props.focused) view.focus();
    });
    onBeforeUnmount(() => view?.destroy());
    watch(
      () => props.text,
      (text) =>
        view &&
        text !== view.state.doc.toString() &&
        view.dispatch({ changes: { from: 0, to: view.state.doc.length, insert: text } }),
    );
    expose({ focus: () => view?.focus() });
    return () =>
      el(
        ".code-editor",
        help.value && el("pre.documentation", { role: "status", tabindex: 0 }, help.value),
        el(".editor-box", { ref: box }),
      );
  },
};

export const QuestionEditor = {
  ...shape,
  setup(props, { emit, expose }) {
    const area = ref();
    const onKeydown = (event) => {
      const action = event.key === "Escape" ? "leave" : event.key === "Enter" && !event.shiftKey && "submit";
      if (action && !event.isComposing) (event.preventDefault(), emit(action));
    };
    const fit = () => {
      area.value.style.height = "auto";
      area.value.style.height = `${area.value.scrollHeight}px`;
    };
    onMounted(() => (fit(), props.focused && area.value.focus()));
    watch(() => props.text, fit, { flush: "post" });
    expose({ focus: () => area.value.focus() });
    return () =>
      el("textarea.question-editor", {
        ref: area,
        rows: 1,
        value: props.text,
        placeholder: props.placeholder,
        "aria-label": props.label,
        onInput: (event) => emit("change", event.target.value),
        onKeydown,
      });
  },
};

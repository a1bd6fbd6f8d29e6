// Editing an earlier cell or question in place.
import { edit } from "./actions.js";
import { CodeEditor, QuestionEditor } from "./editor.js";
import { session } from "./session_state.js";
import { button, checkbox, el, h, ref } from "./ui.js";
import { modelName } from "./welcome.js";

export const EditForm = {
  props: ["text", "checkpoint", "isCode"],
  emits: ["close"],
  setup(props, { emit }) {
    const [box, text] = [ref(), ref(props.text)];
    const canRedo = Boolean(modelName() && session.log.last_turn);
    const redo = ref(canRedo);
    const close = () => (box.value?.closest(".entry").focus(), emit("close"));
    const submit = () => edit(props.checkpoint, text.value, redo.value).then(close);
    // Escape keeps a changed text, since leaving the editor should lose nothing.
    const leave = () => (text.value === props.text ? close() : box.value.querySelector("button.primary").focus());
    return () =>
      el(
        ".edit-form",
        { ref: box },
        h(props.isCode ? CodeEditor : QuestionEditor, {
          text: text.value,
          label: props.isCode ? "Edit the cell" : "Edit the question",
          focused: true,
          onChange: (changed) => (text.value = changed),
          onSubmit: submit,
          onLeave: leave,
        }),
        el(
          ".row",
          button(props.isCode ? "Run" : "Ask", "play_arrow", submit, { class: "primary" }),
          button("Cancel", null, close),
          canRedo && checkbox("Let the model redo answers that go stale", redo),
        ),
        el("p.hint", "Whatever depends on this runs again, on a new branch. The present one stays in History."),
      );
  },
};

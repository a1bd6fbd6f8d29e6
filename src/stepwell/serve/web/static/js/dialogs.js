// The small dialogs, each a form with one action.
import { change, connect, remove, replay } from "./actions.js";
import { app, closeDialog } from "./app_state.js";
import { session } from "./session_state.js";
import { Modal, badge, button, callout, checkbox, el, h, ref, shallowReactive, textInput } from "./ui.js";
import { modelName } from "./welcome.js";

/** A dialog that closes when `action` succeeds, and shows the error when it fails. */
const FormDialog = {
  props: ["title", "verb", "action", "tone", "disabled"],
  setup(props, { slots }) {
    const [error, isBusy] = [ref(null), ref(false)];
    const onSubmit = async (event) => {
      event.preventDefault();
      [error.value, isBusy.value] = [null, true];
      await props.action().then(closeDialog, (failure) => (error.value = failure.message));
      isBusy.value = false;
    };
    const confirm = () => ({
      type: "submit",
      class: props.tone ?? "primary",
      disabled: isBusy.value || props.disabled,
    });
    return () =>
      h(Modal, { title: props.title, onClose: closeDialog }, () =>
        el(
          "form.stack",
          { onSubmit },
          slots.default(),
          error.value && callout("error", error.value),
          el(
            ".row.end",
            isBusy.value && el("span.spinner"),
            button("Cancel", null, closeDialog),
            button(props.verb, null, null, confirm()),
          ),
        ),
      );
  },
};

const labelled = (label, value, attributes) =>
  el("label.labelled", label, textInput(value, { required: true, autofocus: true, spellcheck: false, ...attributes }));

export const RenameDialog = {
  props: ["title", "save"],
  setup(props) {
    const text = ref(props.title);
    return () =>
      h(FormDialog, { title: "Rename the session", verb: "Rename", action: () => props.save(text.value) }, () =>
        labelled("Title", text, { maxlength: 200 }),
      );
  },
};

export const RemoveDialog = ({ id, title }) =>
  h(FormDialog, { title: "Remove this session?", verb: "Remove", tone: "destructive", action: () => remove(id) }, () =>
    el("p", el("b", title), " will be deleted for good, with all its branches and uploaded files. Its forks stay."),
  );
RemoveDialog.props = ["id", "title"];

export const DatabaseDialog = {
  setup() {
    const url = ref("");
    return () =>
      h(FormDialog, { title: "Connect a database", verb: "Connect", action: () => connect(url.value) }, () => [
        labelled("Database URL", url, {
          placeholder: "postgresql://user:password@host:5432/name",
          autocomplete: "off",
        }),
        el(
          "p.hint",
          "The session can only read. The password is not saved and the model never sees it. For SQLite or DuckDB, add the file.",
        ),
      ]);
  },
};

const provider = ({ provider: name, usable, detail }) =>
  el("li", el("code", name), badge(usable ? "ready" : "not set up", usable ? "accent" : ""), el("span.hint", detail));

export const ModelDialog = {
  setup() {
    const name = ref(modelName() ?? "");
    const howTo = () => [
      el("p", "Stop the server, and start it with the key of a provider. Your sessions are kept."),
      el("pre.command", "ANTHROPIC_API_KEY=… stepwell serve"),
      el(
        "p.hint",
        "OPENAI_API_KEY, GEMINI_API_KEY and OPENROUTER_API_KEY work too. A model that runs in Ollama needs no key and no restart: name it below.",
      ),
    ];
    return () =>
      h(
        FormDialog,
        {
          title: modelName() ? "Choose the model" : "Set a model",
          verb: "Use in this session",
          action: () => change({ model: name.value.trim() }),
        },
        () => [
          !app.server.model && howTo(),
          labelled("Model, as provider:name", name, { placeholder: "ollama:qwen3" }),
          el("details", el("summary", "Providers"), el("ul.providers", app.server.providers.map(provider))),
        ],
      );
  },
};

export const ReplayDialog = {
  setup() {
    const files = shallowReactive(new Map());
    const [redo, live] = [ref(Boolean(modelName())), ref(false)];
    const choose =
      (name) =>
      ({ target }) =>
        target.files.length ? files.set(name, target.files[0]) : files.delete(name);
    const picker = ({ name }) =>
      el("label.labelled", `In place of ${name}`, el("input.field", { type: "file", onChange: choose(name) }));
    const action = () => replay(files, { ask: redo.value, live: live.value });
    return () =>
      h(FormDialog, { title: "Run on new data", verb: "Run", action, disabled: !files.size && !live.value }, () => [
        el(
          "p",
          "The same steps run on the new files, in a new session, and you see old answers beside new. This session stays as it is.",
        ),
        session.log.inputs.filter((input) => input.origin !== "database").map(picker),
        checkbox("Query databases and call tools again", live),
        modelName() && checkbox("Let the model redo answers that go stale", redo),
      ]);
  },
};

// The small parts that every view is made of. Vue's templates need `eval`, which the page's policy forbids,
// so views are functions that call `el`. A string child is always text; only `markup` sets HTML.
import { h, isVNode, onMounted, reactive, ref, watch } from "../vendor/base/vue.esm-browser.prod.js";

export * from "../vendor/base/vue.esm-browser.prod.js";

/** `el("p.note", { title }, "text", child)`. The attributes are optional, and a falsy child is left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const first = children[0];
  const attributes = first?.constructor === Object && !isVNode(first) ? children.shift() : {};
  const shown = children.map((child) => (Array.isArray(child) ? child.map((item) => item || null) : child || null));
  return h(tag || "div", { ...attributes, class: [classes, attributes.class] }, shown);
}

/** HTML that the server has cleaned. */
export const markup = (html, attributes = {}) =>
  html ? h("div", { ...attributes, class: ["stepwell", attributes.class], innerHTML: html }) : null;

/** A sentence of the runtime's, in which names stand between backticks. */
export const withCode = (text) => text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? el("code", part) : part));

export const logo = (size) =>
  el("img", { src: import.meta.resolve("../logo.svg"), alt: "", width: size, height: size });

export const icon = (name) => el("span.icon.material-symbols-rounded", { "aria-hidden": "true" }, name);

export const button = (label, symbol, onClick, attributes = {}) =>
  el(
    "button.button",
    { type: "button", onClick, "aria-label": label, ...attributes },
    symbol && icon(symbol),
    el("span.label", label),
  );

export const iconButton = (label, symbol, onClick, attributes = {}) =>
  el("button.icon-button", { type: "button", title: label, "aria-label": label, onClick, ...attributes }, icon(symbol));

export const badge = (text, tone = "", title = null) => el("span.badge", { class: tone, title }, text);

export const spinner = (text) => el("p.waiting", { role: "status" }, el("span.spinner"), text);

const CALLOUT_ICONS = { info: "info", warning: "warning", error: "error" };
export const callout = (tone, ...children) =>
  el(
    ".callout",
    { class: tone, role: tone === "error" ? "alert" : null },
    icon(CALLOUT_ICONS[tone]),
    el("div", ...children),
  );

export const emptyState = (symbol, title, text) => el(".empty", icon(symbol), el("h3", title), el("p", text));

export const checkbox = (label, value) =>
  el(
    "label.check",
    el("input", { type: "checkbox", checked: value.value, onChange: (e) => (value.value = e.target.checked) }),
    label,
  );

export const textInput = (value, attributes) =>
  el("input.field", { value: value.value, onInput: (e) => (value.value = e.target.value), ...attributes });

/** A button that opens a list of `{ label, icon, action }`. */
export function menu(id, label, symbol, items, { iconOnly = false } = {}) {
  const close = () => document.getElementById(id).hidePopover();
  const place = (event) => {
    const [box, list] = [event.currentTarget.getBoundingClientRect(), document.getElementById(id).style];
    list.top = `${box.bottom + 4}px`;
    list.right = `${Math.max(8, innerWidth - box.right)}px`;
  };
  const choices = items
    .filter(Boolean)
    .map((item) => button(item.label, item.icon, () => (close(), item.action()), { class: { danger: item.danger } }));
  const opener = (iconOnly ? iconButton : button)(label, symbol, place, { popovertarget: id });
  return [opener, el(".menu", { id, popover: "auto" }, choices)];
}

/** What `load()` gives, as `{ value, error }`. It is loaded again whenever what `source` returns changes. */
export function loaded(source, load) {
  const result = reactive({ value: null, error: null });
  watch(
    source,
    async (given, _, onCleanup) => {
      let isCurrent = true;
      onCleanup(() => (isCurrent = false));
      const next = await load(given).then(
        (value) => ({ value, error: null }),
        (error) => ({ value: null, error: error.message }),
      );
      if (isCurrent) Object.assign(result, next);
    },
    { immediate: true },
  );
  return result;
}

/** `view(value)` once `result` of `loaded` has one; until then a spinner, or the error. */
export const whenLoaded = (result, waiting, view) =>
  result.error ? callout("error", result.error) : result.value ? view(result.value) : spinner(waiting);

export const Modal = {
  props: ["title", "wide"],
  emits: ["close"],
  setup(props, { slots, emit }) {
    const dialog = ref();
    onMounted(() => dialog.value.showModal());
    return () =>
      el(
        "dialog.modal",
        { ref: dialog, class: { wide: props.wide }, "aria-label": props.title, onClose: () => emit("close") },
        el(
          "header",
          el("h2", props.title),
          slots.tools?.(),
          iconButton("Close", "close", () => dialog.value.close()),
        ),
        el(".modal-body", slots.default()),
      );
  },
};

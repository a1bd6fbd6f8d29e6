// The page's frame: the list of sessions beside whichever view the address names.
import { addFiles } from "./actions.js";
import { ApiReference } from "./api_reference.js";
import { app, dialog, dismissToast, loadServer, refreshSessionsSoon, toast } from "./app_state.js";
import { Benchmarks } from "./benchmarks.js";
import { handleKey } from "./keys.js";
import { SessionView } from "./session_view.js";
import { Sidebar } from "./sidebar.js";
import { button, callout, createApp, el, h, icon, iconButton, logo, ref, textInput } from "./ui.js";

const VIEWS = { benchmarks: Benchmarks, api: ApiReference };
const isDragging = ref(false);
const token = ref("");

function signIn() {
  const submit = (event) => {
    event.preventDefault();
    location.href = `/?token=${encodeURIComponent(token.value.trim())}${location.hash}`;
  };
  return el(
    "main.sign-in",
    logo(48),
    el("h1", "This notebook needs its token"),
    el(
      "p",
      "Open the address that ",
      el("code", "stepwell serve"),
      " printed, or paste the token from it. Your sessions are kept.",
    ),
    el(
      "form.row",
      { onSubmit: submit },
      textInput(token, {
        type: "password",
        "aria-label": "Token",
        placeholder: "Token",
        required: true,
        autofocus: true,
      }),
      button("Open", null, null, { type: "submit", class: "primary" }),
    ),
  );
}

const toasts = () =>
  el(
    ".toasts",
    // As a popover it lies above an open dialog.
    {
      popover: "manual",
      "aria-live": "polite",
      key: app.toasts.at(-1).id,
      onVnodeMounted: ({ el: box }) => box.showPopover(),
    },
    app.toasts.map((shown) =>
      callout(
        shown.tone,
        el("span", shown.text),
        iconButton("Dismiss", "close", () => dismissToast(shown)),
      ),
    ),
  );

const frame = () =>
  el(
    ".frame",
    { class: { "sidebar-open": app.isSidebarOpen } },
    h(Sidebar),
    el(".scrim", { onClick: () => (app.isSidebarOpen = false) }),
    h(VIEWS[app.route.page] ?? SessionView),
    dialog.value?.(),
    isDragging.value && el(".drop-zone", el("div", icon("upload_file"), "Drop files to load them")),
  );

const root = createApp(() => el(".root", app.isSignedOut ? signIn() : frame(), app.toasts.length > 0 && toasts()));
root.config.errorHandler = (error) => {
  if (error.status === undefined) console.error(error);
  toast(error.message, "error");
};
root.mount("#app");

const takesDrop = (event) => event.dataTransfer.types.includes("Files") && !dialog.value;
addEventListener("dragover", (event) => takesDrop(event) && (event.preventDefault(), (isDragging.value = true)));
addEventListener("dragleave", (event) => event.relatedTarget || (isDragging.value = false));
addEventListener("drop", (event) => {
  if (!takesDrop(event)) return;
  event.preventDefault();
  isDragging.value = false;
  addFiles([...event.dataTransfer.files]);
});
addEventListener("keydown", handleKey);
addEventListener("unhandledrejection", (event) => toast(event.reason.message, "error"));
addEventListener("focus", () => (app.isSignedOut ? loadServer() : refreshSessionsSoon()));
setInterval(() => document.hidden || app.isSignedOut || refreshSessionsSoon(), 15_000);

// A chart's frame is sandboxed, so it can only ask to be resized.
addEventListener("message", ({ source, data }) => {
  const chart = [...document.querySelectorAll("iframe.sw-chart")].find((each) => each.contentWindow === source);
  if (chart && Number.isFinite(data?.stepwellChartHeight))
    chart.height = Math.min(Math.max(data.stepwellChartHeight, 40), 2000);
});

loadServer();

// What the whole page knows: where it is, the server's facts, the list of sessions, and what is open.
import { get } from "./api.js";
import { h, reactive, shallowRef, watch } from "./ui.js";

const WIDE = 1280;

export const app = reactive({
  route: readRoute(),
  server: null,
  isSignedOut: false,
  sessions: null,
  sessionLimit: 50,
  search: "",
  theme: localStorage.getItem("theme"),
  isSidebarOpen: false,
  panel: innerWidth >= WIDE ? "data" : null,
  trace: null,
  toasts: [],
});

function readRoute() {
  const [page, id] = location.hash.slice(2).split("/");
  return { page: page || "new", id: id ? encodeURIComponent(id) : null };
}

addEventListener("hashchange", () => Object.assign(app, { route: readRoute(), isSidebarOpen: false, trace: null }));

export function go(...parts) {
  location.hash = `#/${parts.join("/")}`;
  app.route = readRoute();
}

export async function loadServer() {
  try {
    app.server = await get("/api/server");
    app.isSignedOut = false;
    await loadSessions();
  } catch (error) {
    app.isSignedOut = error.status === 401;
    if (!app.isSignedOut) throw error;
  }
}

export async function loadSessions() {
  const search = app.search;
  const found = await get("/api/sessions", { search, limit: app.sessionLimit });
  if (search === app.search) app.sessions = found;
}

let refreshing;
export function refreshSessionsSoon() {
  clearTimeout(refreshing);
  refreshing = setTimeout(() => loadSessions().catch(() => {}), 250); // The session's view reports an outage.
}

watch(
  () => app.panel,
  (panel) => panel === "trace" || (app.trace = null),
);
watch(() => [app.search, app.sessionLimit], refreshSessionsSoon);
watch(
  () => app.theme,
  (theme) => (document.documentElement.style.colorScheme = theme ?? ""),
  { immediate: true },
);

export const isDark = () => (app.theme ? app.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);

export function switchTheme() {
  app.theme = isDark() ? "light" : "dark";
  localStorage.setItem("theme", app.theme);
}

export function toast(text, tone = "info") {
  const shown = { text, tone, id: Math.random() };
  app.toasts = [...app.toasts.filter((other) => other.text !== text), shown];
  setTimeout(() => dismissToast(shown), tone === "error" ? 12_000 : 4000);
}

export const dismissToast = (shown) => (app.toasts = app.toasts.filter((other) => other.id !== shown.id));

/** The open dialog, as a function that renders it. */
export const dialog = shallowRef(null);
export const openDialog = (component, props = {}) => (dialog.value = () => h(component, props));
export const closeDialog = () => (dialog.value = null);

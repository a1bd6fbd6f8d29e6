// The list of sessions, and the links to the other views.
import { app, isDark, openDialog, switchTheme } from "./app_state.js";
import { RemoveDialog } from "./dialogs.js";
import { ago, sessionTitle, spend } from "./format.js";
import { KeyHelp } from "./keys.js";
import { button, el, icon, iconButton, logo, spinner, textInput, toRef } from "./ui.js";

const NEEDS_ATTENTION = { running: "Working", paused: "Needs approval", interrupted: "Interrupted", failed: "Failed" };

function sessionRow(info) {
  const isOpen = app.route.page === "session" && info.id.startsWith(app.route.id);
  const facts = [
    !NEEDS_ATTENTION[info.status] && ago(info.updated),
    info.forked_from && "fork",
    info.usage.requests && spend(info.usage),
  ];
  const title = sessionTitle(info.title);
  return el(
    "li",
    { key: info.id, class: { current: isOpen } },
    el(
      "a",
      { href: `#/session/${info.id}`, title, "aria-current": isOpen ? "page" : null },
      el("span.name", title),
      el(
        "span.facts",
        NEEDS_ATTENTION[info.status] && el("b", { class: info.status }, `${NEEDS_ATTENTION[info.status]} `),
        facts.filter(Boolean).join(" · "),
      ),
    ),
    iconButton(`Remove ${title}`, "delete", () => openDialog(RemoveDialog, { id: info.id, title })),
  );
}

function sessionList() {
  if (!app.sessions) return spinner("Loading…");
  if (!app.sessions.length)
    return el("p.hint", app.search ? "No session matches." : "Your sessions will be listed here.");
  const hasMore = app.sessions.length === app.sessionLimit;
  return [
    el("ul", app.sessions.map(sessionRow)),
    hasMore && button("Show more", null, () => (app.sessionLimit *= 2), { class: "quiet" }),
  ];
}

const link = (page, label, symbol) =>
  el(
    "a.button.quiet",
    { href: `#/${page}`, "aria-current": app.route.page === page ? "page" : null },
    icon(symbol),
    label,
  );

export const Sidebar = () =>
  el(
    "nav.sidebar",
    { "aria-label": "Sessions" },
    el("a.brand", { href: "#/new" }, logo(26), "stepwell"),
    el("a.button.new-session", { href: "#/new" }, icon("add"), "New session"),
    el(
      "label.search",
      icon("search"),
      textInput(toRef(app, "search"), {
        type: "search",
        placeholder: "Find a session",
        "aria-label": "Find a session",
        maxlength: 200,
      }),
    ),
    el(".sessions", sessionList()),
    el(
      "footer",
      link("benchmarks", "Benchmarks", "leaderboard"),
      el(
        ".row",
        link("api", "HTTP API", "api"),
        iconButton("Keyboard shortcuts", "keyboard", () => openDialog(KeyHelp)),
        iconButton(isDark() ? "Light theme" : "Dark theme", isDark() ? "light_mode" : "dark_mode", switchTheme),
      ),
    ),
  );

/** The bar above a view. On a narrow screen it has the button that opens the list. */
export const topBar = (...children) =>
  el(
    "header.top-bar",
    iconButton("Sessions", "menu", () => (app.isSidebarOpen = true), { class: "opens-sidebar" }),
    ...children,
  );

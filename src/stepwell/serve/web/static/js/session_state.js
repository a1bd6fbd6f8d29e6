// The open session, kept equal to the server's. The page never changes it itself, so every tab shows the same.
import { request } from "./api.js";
import { app, refreshSessionsSoon } from "./app_state.js";
import { shallowReactive, watch } from "./ui.js";

const PAGE_ENTRIES = 20;
const blank = () => ({
  tick: "",
  count: PAGE_ENTRIES,
  log: null,
  jobs: [],
  progress: null,
  approval: null,
  outcome: null,
  elsewhere: false,
  lost: [],
  fault: null,
  isOffline: false,
});

export const session = shallowReactive({ id: null, ...blank() });
export const sessionPath = (rest = "") => `/api/sessions/${session.id}${rest}`;
export const pagePath = (rest) => `/page/sessions/${session.id}${rest}`;
export const runningJob = () => session.jobs.find((job) => job.running);

let following;

/** Ask for each next state. A hidden tab stops asking, since a browser has only six connections to a server. */
async function follow(isComplete = true) {
  following?.abort();
  if (!session.id || (document.hidden && session.log)) return;
  const { signal } = (following = new AbortController());
  while (!signal.aborted) {
    try {
      const state = await request("POST", pagePath("/state"), seen(isComplete), signal);
      if (!signal.aborted) apply(state);
      isComplete = true;
    } catch (error) {
      if (signal.aborted) return;
      const isOffline = [0, 401, 503].includes(error.status ?? 0);
      Object.assign(session, { isOffline, tick: "", fault: isOffline ? null : error.message });
      app.isSignedOut = error.status === 401;
      if (error.status === 404) return void (session.log = null);
    }
    await new Promise((resolve) => setTimeout(resolve, session.tick ? 60 : 1500));
  }
}

const seen = (isComplete) => ({
  tick: session.tick,
  version: (isComplete && session.log?.version) || "",
  outcome: session.outcome?.id ?? "",
  revisions: Object.fromEntries((session.log?.entries ?? []).map((entry) => [entry.id, entry.revision])),
  count: session.count,
});

function apply(state) {
  if (state.log) {
    const known = new Map(session.log?.entries.map((entry) => [entry.id, entry]));
    state.log.entries = state.log.entries.map((entry) => (entry.kind ? entry : { ...known.get(entry.id), ...entry }));
    // Entries that are in view stay in view as more are added.
    session.count += session.log ? Math.max(0, state.log.total - session.log.total) : 0;
  }
  if (session.isOffline) session.lost = [...session.lost, ...neverLogged(state)];
  if (state.jobs.length !== session.jobs.length || state.log?.title !== (state.log && session.log?.title)) {
    refreshSessionsSoon();
  }
  Object.assign(session, state, { isOffline: false, fault: null });
  app.isSignedOut = false;
}

/** The questions and cells that were waiting in a server that has stopped. */
function neverLogged(state) {
  const texts = (state.log ?? session.log).entries.map((entry) => entry.prompt ?? entry.code);
  const isKnown = (job) => texts.includes(job.text) || state.jobs.some((other) => other.id === job.id);
  return session.jobs.filter((job) => ["ask", "run", "edit"].includes(job.kind) && !isKnown(job));
}

export function showEntries(count) {
  session.count = count;
  follow(false);
}

export const showEarlier = () => showEntries(session.count + 5 * PAGE_ENTRIES);

watch(
  () => (app.route.page === "session" ? app.route.id : null),
  (id) => {
    Object.assign(session, { id, ...blank() });
    follow();
  },
  { immediate: true, flush: "sync" },
);
document.addEventListener("visibilitychange", () => follow());

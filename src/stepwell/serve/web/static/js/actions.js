// What the user asks of a session. Long work is only queued here; `session_state.js` shows how it goes.
import { download, post, request, sendForm } from "./api.js";
import { app, go, loadSessions, toast } from "./app_state.js";
import { session, sessionPath } from "./session_state.js";
import { ref } from "./ui.js";

/** The upload under way, as `{ names, share }`. */
export const upload = ref(null);
export const isStarting = ref(false);
let starting;

/** A session is made on first use, so that looking at the page leaves no empty one behind. */
async function withSession() {
  if (session.id) return;
  isStarting.value = true;
  starting ??= post("/api/sessions").finally(() => ([starting, isStarting.value] = [null, false]));
  go("session", (await starting).id);
}

const queue = (route, body) => withSession().then(() => post(sessionPath(`/${route}?wait=false`), body));

export const ask = (prompt) => queue("ask", { prompt });
export const run = (code) => queue("run", { code });
export const proceed = () => queue("proceed");
export const edit = (checkpoint, text, redo) => queue("edit", { checkpoint, text, ask: redo });
export const stop = () => post(sessionPath("/cancel"));
export const decide = (id, approve, reason = "") => post(sessionPath("/approval"), { id, approve, reason });
export const rewind = (checkpoint) => post(sessionPath("/rewind"), { checkpoint });
export const connect = (url) => withSession().then(() => post(sessionPath("/databases"), { url }));
export const exportAs = (format, code = true) => download(sessionPath(`/export?format=${format}&code=${code}`));

export async function change(changes) {
  await (session.id
    ? request("PATCH", sessionPath(), changes)
    : post("/api/sessions", changes).then((made) => go("session", made.id)));
  await loadSessions();
}

export async function fork(checkpoint = null) {
  go("session", (await post(sessionPath("/fork"), { checkpoint })).id);
  toast("This is a fork. The original is unchanged.");
}

export async function remove(id) {
  await request("DELETE", `/api/sessions/${id}`);
  if (id.startsWith(session.id)) go("new");
  await loadSessions();
}

async function sendFiles(route, files, fields = {}) {
  const megabytes = app.server.upload_mb;
  if (files.reduce((sum, file) => sum + file.size, 0) > megabytes * 2 ** 20) {
    throw new Error(
      `That is over the limit of ${megabytes} MB. Start the server with a larger --upload-mb, or with --data.`,
    );
  }
  const form = new FormData();
  for (const file of files) form.append("files", file);
  for (const [name, values] of Object.entries(fields)) for (const value of [values].flat()) form.append(name, value);
  upload.value = { names: files.map((file) => file.name).join(", "), share: 0 };
  try {
    await withSession();
    await sendForm(sessionPath(`/${route}?wait=false`), form, (share) => upload.value && (upload.value.share = share));
  } finally {
    upload.value = null;
  }
}

export const addFiles = (files) => files.length && sendFiles("inputs", files);

/** Replay on other files. `files` maps the name of an input to its replacement. */
export const replay = (files, fields) =>
  sendFiles("replay", [...files.values()], { replaces: [...files.keys()], ...fields });

export function chooseFiles() {
  return new Promise((resolve) => {
    const input = Object.assign(document.createElement("input"), { type: "file", multiple: true });
    input.onchange = () => resolve([...input.files]);
    input.click();
  });
}

export function showTrace(subject) {
  Object.assign(app, { trace: subject, panel: "trace" });
}

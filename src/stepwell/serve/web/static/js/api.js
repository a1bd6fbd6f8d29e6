// Requests to the server. A failure is an Error with the server's sentence, and the HTTP status (0 if unreachable).

const UNREACHABLE = "The server cannot be reached. Start it again with “stepwell serve”.";
const failure = (message, status) => Object.assign(new Error(message), { status });

async function send(method, path, body, signal) {
  const headers = body ? { "Content-Type": "application/json" } : {};
  const response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) }).catch(() => {
    throw failure(UNREACHABLE, 0);
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw failure(problem.detail ?? `The server failed (${response.status}). Its terminal shows why.`, response.status);
}

export async function request(method, path, body, signal) {
  const response = await send(method, path, body, signal);
  return response.status === 204 ? null : response.json();
}

export const get = (path, query = {}) => request("GET", withQuery(path, query));
export const post = (path, body = {}) => request("POST", path, body);

export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** Send a form, telling `onProgress` the share that has gone out, which `fetch` cannot. */
export function sendForm(path, form, onProgress) {
  return new Promise((resolve, reject) => {
    const sending = new XMLHttpRequest();
    sending.open("POST", path);
    sending.responseType = "json";
    sending.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    sending.onerror = () => reject(failure("The upload failed. Is it a folder, or has the server stopped?", 0));
    sending.onload = () =>
      sending.status < 300
        ? resolve()
        : reject(failure(sending.response?.detail ?? "The upload failed.", sending.status));
    sending.send(form);
  });
}

/** Save what a route gives. A plain link would show a refusal as a page of JSON. */
export async function download(path) {
  const response = await send("GET", path);
  const [, encoded, quoted] = response.headers.get("Content-Disposition").match(/filename(?:\*=utf-8''(.*)|="(.*)")/);
  saveAs(quoted ?? decodeURIComponent(encoded), await response.blob());
}

export function saveAs(name, blob) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

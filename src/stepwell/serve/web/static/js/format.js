// Numbers, sizes and times as short text.

export const whole = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${(share * 100).toFixed(1)}%`;
export const dollars = (cost) => `$${cost.toFixed(cost >= 1 || !cost ? 2 : 4)}`;
export const seconds = (time) => (time < 1 ? `${Math.round(time * 1000)} ms` : `${time.toFixed(1)} s`);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");

export function spend(usage) {
  const tokens = counted(usage.input_tokens + usage.output_tokens, "token");
  return usage.cost === null ? tokens : `${tokens} · ${dollars(usage.cost)}`;
}

export function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${Number((count / 1000 ** power).toFixed(1))} ${["B", "kB", "MB", "GB"][power]}`;
}

export function ago(time) {
  const minutes = (Date.now() - new Date(time)) / 60_000;
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${Math.floor(minutes)} min ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return new Date(time).toLocaleDateString("en", { day: "numeric", month: "short", year: "numeric" });
}

/** A value of a table. Fractions lose only the noise in their last digits; whole numbers may be years or codes. */
export function cellText(value, digits = 12) {
  if (value === null || value === undefined) return "";
  if (typeof value === "number" && !Number.isInteger(value)) {
    return String(Number(Math.abs(value) < 10 ** (digits - 2) ? value.toPrecision(digits) : value.toFixed(2)));
  }
  return String(value)
    .replace(/^(\d{4}-\d\d-\d\d)T(?:00:00:00$|(?=\d\d:))/, "$1 ")
    .replace(/^(\d{4}-\d\d-\d\d) $/, "$1");
}

/** A variable's summary in a few words. */
export const described = (variable) =>
  variable.value?.length <= 40 && !isTable(variable) ? variable.value : variable.size || variable.type;

export const checkpointLabel = ({ kind, label }) =>
  kind === "answer" ? label.replace(/(?<!\d)\*\*|\*\*(?!\d)|#+ /g, "") : label;

export const isTable = (variable) => /\b(DataFrame|Series|Table|ndarray|DuckDBPyRelation)\b/.test(variable?.type ?? "");

/** Until a question is asked, a session's title is its first cell, which for a file is the call that loads it. */
export const sessionTitle = (title) => title.match(/^\w+ = load_\w+\("(.+?)"/)?.[1] ?? (title || "Untitled session");

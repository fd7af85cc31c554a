// Numbers, times and names as people read them.

export const MODES = ["read-only", "ask", "auto-edit", "auto", "full"];
export const MODE_HINTS = {
  "read-only": "Reads and plans, and changes nothing",
  ask: "Asks before every edit and command",
  "auto-edit": "Edits freely, and asks before commands",
  auto: "Edits, and runs commands in the sandbox",
  full: "Runs anything, with no sandbox",
};

const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const ESCAPES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

/** Whether someone with this access may start, drive or approve work in this mode. */
export const mayDrive = (access, mode) => access !== MODES[0] && MODES.indexOf(mode) <= MODES.indexOf(access);

/** Control characters are shown, not obeyed: an approval must not hide a part of its command. */
export function printable(text) {
  const escaped = (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replaceAll("\r\n", "\n").replace(CONTROLS, escaped);
}

/** A command's output without its colours, and with only the last state of a line that it redrew. */
export function plainOutput(text) {
  const lines = text.replace(ESCAPES, "").split("\n");
  return printable(lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n")).trimEnd();
}

export const count = (number, noun) => `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
export const compact = (number) => number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
export const dollars = (amount) => `$${amount.toFixed(amount >= 0.1 || !amount ? 2 : 4)}`;
export const shortened = (text, length) => (text.length > length ? `${text.slice(0, length)}…` : text);
export const folderName = (path) => path.split("/").findLast(Boolean) ?? "/";
export const titleOf = (session) => session.title || "New session";

export function moment(seconds) {
  return new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
}

export function age(seconds) {
  const past = Date.now() / 1000 - seconds;
  const unit = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([size]) => past >= size);
  return unit ? `${Math.floor(past / unit[0])} ${unit[1]}` : "now";
}

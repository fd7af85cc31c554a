// A unified diff, file by file, with line numbers.

import { h } from "./dom.js";
import { count, printable } from "./format.js";

const LINES_AT_FIRST = 400;
const HUNK = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/;
const BOOKKEEPING = /^(index |--- |new file mode 100644|deleted file mode)/;

/** Every line is accounted for: one that is not understood is shown as a note. */
export function parseDiff(text) {
  const files = [];
  let [file, before, after, left] = [null, 0, 0, 0];
  const begin = (name) => files.push((file = { name, lines: [], added: 0, removed: 0, hasHunks: false }));
  const prefix = text.startsWith("diff --git ") ? /^.{4}([ab]\/)?/ : /^.{4}/; // a tool's own diff has no a/ and b/
  const nameIn = (line) => line.replace(prefix, "").trimEnd();
  for (const line of printable(text).replace(/\n$/, "").split("\n")) {
    const hunk = HUNK.exec(line);
    if (left > 0 && "+- ".includes(line[0] ?? " ")) {
      const kind = { "+": "added", "-": "removed" }[line[0]] ?? "same";
      file.lines.push({ kind, number: kind === "removed" ? before : after, text: line });
      if (kind !== "same") file[kind] += 1;
      if (kind !== "added") [before, left] = [before + 1, left - 1];
      if (kind !== "removed") [after, left] = [after + 1, left - 1];
    } else if (line.startsWith("diff --git ")) {
      begin(line.slice(line.lastIndexOf(" b/") + 3));
      left = 0;
    } else {
      if (!file || (line.startsWith("--- ") && file.hasHunks)) begin("");
      if (hunk) {
        [before, after, left] = [+hunk[1], +hunk[3], +(hunk[2] ?? 1) + +(hunk[4] ?? 1)];
        if (file.hasHunks) file.lines.push({ kind: "gap", text: "⋯" });
        file.hasHunks = true;
      } else if (/^(---|\+\+\+) /.test(line)) {
        if (!line.endsWith("/dev/null")) file.name = nameIn(line);
      } else if (!BOOKKEEPING.test(line)) {
        file.lines.push({ kind: "gap", text: line });
      }
    }
  }
  return files;
}

export function tally(files) {
  const sum = (kind) => files.reduce((total, file) => total + file[kind], 0);
  return h("span.tally", h("span.inserted", `+${sum("added")}`), " ", h("span.deleted", `−${sum("removed")}`));
}

export function diffLines(file) {
  const row = ({ kind, number, text }) => h("div", { class: kind, "data-number": number }, h("span", text));
  const rest = file.lines.slice(LINES_AT_FIRST);
  const showRest = ({ currentTarget }) => currentTarget.replaceWith(h("section", rest.map(row)));
  const more =
    rest.length > 0 &&
    h("button.quiet", { type: "button", onclick: showRest }, `Show ${count(rest.length, "more line")}`);
  return h("div.diff", file.lines.slice(0, LINES_AT_FIRST).map(row), more);
}

export function diffFiles(text) {
  const summary = (file) => h("summary", h("span.subject", file.name), tally([file]));
  return parseDiff(text).map((file) => h("details.call", { open: true }, summary(file), diffLines(file)));
}

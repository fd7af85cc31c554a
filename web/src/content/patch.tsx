// A unified diff within the conversation or an approval. The review screen has its own, with comments.

import { useMemo, useState } from "preact/hooks";
import { Button } from "@/ui/controls.tsx";
import { count, printable } from "@/ui/format.ts";
import { languageOf, useHighlighted } from "./code.tsx";

type Line = { kind: "added" | "removed" | "same" | "gap" | "name"; text: string; number?: number };

const KINDS = { "+": "added", "-": "removed" } as const;
export const SIGNS: Record<string, string> = { added: "+", removed: "-" };

function parse(patch: string): Line[] {
  const lines: Line[] = [];
  let numbers = { old: 0, new: 0, oldEnd: 0, newEnd: 0 };
  for (const text of patch.replace(/\n$/, "").split(/\r?\n/)) {
    const header = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/.exec(text);
    const isInHunk = numbers.old < numbers.oldEnd || numbers.new < numbers.newEnd;
    if (header) {
      const [old, oldSize, now, newSize] = header.slice(1).map((number) => Number(number ?? 1)) as [
        number,
        number,
        number,
        number,
      ];
      numbers = { old, new: now, oldEnd: old + oldSize, newEnd: now + newSize };
      if (lines.length && lines.at(-1)!.kind !== "name") lines.push({ kind: "gap", text: "⋯" });
    } else if (isInHunk && /^[-+ ]|^$/.test(text)) {
      const kind = KINDS[text[0] as "+" | "-"] ?? "same";
      lines.push({ kind, text: text.slice(1), number: kind === "removed" ? numbers.old : numbers.new });
      if (kind !== "added") numbers.old++;
      if (kind !== "removed") numbers.new++;
    } else if (/^(---|\+\+\+) /.test(text)) {
      const name = patch.startsWith("diff --git") ? text.slice(4).replace(/^[ab]\//, "") : text.slice(4);
      if (name !== "/dev/null" && lines.at(-1)?.text !== name) lines.push({ kind: "name", text: name });
    } else if (!/^(diff --git|index) /.test(text)) {
      lines.push({ kind: "gap", text });
    }
  }
  return lines;
}

export function countChanges(patch: string): { added: number; removed: number } {
  const kinds = parse(patch).map((line) => line.kind);
  const total = (wanted: string) => kinds.filter((kind) => kind === wanted).length;
  return { added: total("added"), removed: total("removed") };
}

export function Counts({ added, removed }: { added: number; removed: number }) {
  return (
    <span class="counts">
      {added > 0 && <ins>+{added}</ins>}
      {removed > 0 && <del>−{removed}</del>}
    </span>
  );
}

/** With no `limit`, every line is shown, as an approval needs. The name of a lone file is left to the heading. */
export function Patch({ text, limit = Infinity }: { text: string; limit?: number }) {
  const [isWhole, setWhole] = useState(false);
  const parsed = useMemo(() => parse(text), [text]);
  const names = parsed.filter((line) => line.kind === "name");
  const lines = names.length === 1 && limit < Infinity ? parsed.filter((line) => line.kind !== "name") : parsed;
  const shown = isWhole ? lines : lines.slice(0, limit);
  const code = useHighlighted(shown.map((line) => printable(line.text)).join("\n"), languageOf(names[0]?.text ?? ""));
  return (
    <div class="patch">
      {shown.map((line, index) => (
        <div key={index} class={`line ${line.kind}`}>
          <span class="number" data-number={line.number} />
          <code>
            <span class="sign">{SIGNS[line.kind]}</span>
            {line.number === undefined ? printable(line.text) : code[index]}
          </code>
        </div>
      ))}
      {shown.length < lines.length && (
        <Button class="more" onPress={() => setWhole(true)}>Show all {count(lines.length, "line")}</Button>
      )}
    </div>
  );
}

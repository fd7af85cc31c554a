// Highlighted code. The highlighter returns a tree, so no text is ever parsed as HTML.

import { signal } from "@preact/signals";
import type { RootContent } from "hast";
import type { ComponentChild } from "preact";
import { useMemo } from "preact/hooks";
import { CopyButton } from "@/ui/controls.tsx";

const MAX_HIGHLIGHTED_CHARACTERS = 60_000;
const MAX_HIGHLIGHTED_LINE = 2000; // some grammars take very long on one long line

const languages = signal<typeof import("./languages.ts") | null>(null);
let isRequested = false;

export const languageOf = (path: string) => path.split(/[./]/).at(-1)!.toLowerCase();

/** Each line's pieces. They are plain until the grammars have loaded, or if the language is unknown. */
export function useHighlighted(text: string, language: string): ComponentChild[][] {
  if (language && !isRequested) {
    isRequested = true;
    import("./languages.ts").then((loaded) => languages.value = loaded, () => isRequested = false);
  }
  const highlighter = language ? languages.value?.highlighter : undefined;
  return useMemo(() => {
    const plain = text.split("\n");
    const isSmall = text.length <= MAX_HIGHLIGHTED_CHARACTERS &&
      plain.every((line) => line.length <= MAX_HIGHLIGHTED_LINE);
    if (!isSmall || !highlighter?.registered(language)) return plain.map((line) => [line]);
    const lines: ComponentChild[][] = [[]];
    const add = (node: RootContent, kind?: string): void => {
      if (node.type === "element") {
        for (const child of node.children) add(child, (node.properties.className as string[]).join(" "));
      } else if (node.type === "text") {
        node.value.split("\n").forEach((piece, index) => {
          if (index) lines.push([]);
          if (piece) lines.at(-1)!.push(kind ? <span class={kind}>{piece}</span> : piece);
        });
      }
    };
    for (const node of highlighter.highlight(language, text).children) add(node);
    return lines;
  }, [text, language, highlighter]);
}

export function CodeBlock({ text, language = "" }: { text: string; language?: string }) {
  const lines = useHighlighted(text.replace(/\n$/, ""), language);
  return (
    <div class="code-block">
      <div class="bar">
        <span>{language}</span>
        <CopyButton text={text} label="Copy code" />
      </div>
      <pre tabindex={0}><code>{lines.flatMap((line, index) => index ? ["\n", ...line] : line)}</code></pre>
    </div>
  );
}

// Markdown from a model. The parser's tokens become elements one by one, so no text is ever parsed as HTML.
//
// A link leads only to the web, and a picture is shown as a link, since loading it would tell its server what it says.

import MarkdownIt, { type Token } from "markdown-it";
import { type ComponentChild, h } from "preact";
import { memo } from "preact/compat";
import { OutsideLink } from "@/ui/controls.tsx";
import { CodeBlock } from "./code.tsx";

const MAX_PARSED_CHARACTERS = 200_000;
const MAX_TABLE_CELLS = 50_000; // short rows are filled up with cells, so a small text can ask for millions
const MAX_DEPTH = 40;

const parser = new MarkdownIt({ html: false, linkify: true });
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // or setup.py would be a link

function mostCells(text: string): number {
  let cells = 0;
  for (const block of text.split(/\n\s*\n/)) {
    const rows = block.split("\n");
    cells += rows.length * rows.reduce((most, row) => Math.max(most, row.split("|").length - 1), 0);
  }
  return cells;
}

function leaf(token: Token): ComponentChild {
  switch (token.type) {
    case "inline":
      return elements(token.children ?? []);
    case "code_inline":
      return <code>{token.content}</code>;
    case "fence":
    case "code_block":
      return <CodeBlock text={token.content} language={token.info.trim().split(/\s/)[0]?.toLowerCase()} />;
    case "image":
      return <OutsideLink href={String(token.attrGet("src"))}>{token.content || "picture"}</OutsideLink>;
    case "softbreak":
    case "hardbreak":
      return <br />;
    case "hr":
      return <hr />;
    default:
      return token.content;
  }
}

function wrap(opening: Token, children: ComponentChild[]): ComponentChild {
  const { tag } = opening;
  if (opening.hidden) return children;
  if (tag === "a") return <OutsideLink href={String(opening.attrGet("href"))}>{children}</OutsideLink>;
  if (tag === "ol") return <ol start={Number(opening.attrGet("start") ?? 1)}>{children}</ol>;
  if (/^h\d$/.test(tag)) return h(tag, { "aria-level": 2 }, children); // they all come below the session's title
  if (tag === "table") return h("div", { class: "table", tabindex: 0 }, <table>{children}</table>);
  return h(tag, { class: String(opening.attrGet("style") ?? "").split(":")[1] }, children); // a cell's alignment
}

function elements(tokens: readonly Token[]): ComponentChild[] {
  const top: ComponentChild[] = [];
  const open: { token: Token; children: ComponentChild[] }[] = [];
  for (const token of tokens) {
    if (token.nesting > 0) {
      open.push({ token, children: open.length < MAX_DEPTH ? [] : open.at(-1)!.children });
      continue;
    }
    const closed = token.nesting < 0 ? open.pop() : undefined;
    if (closed && open.length >= MAX_DEPTH) continue;
    (open.at(-1)?.children ?? top).push(closed ? wrap(closed.token, closed.children) : leaf(token));
  }
  return top;
}

/** While an answer grows, only its last block has a new `source`, so the others are not drawn again. */
const Block = memo(
  ({ tokens }: { tokens: Token[]; source: string }) => <>{elements(tokens)}</>,
  (old, now) => old.source === now.source,
);

export const Markdown = memo(({ text }: { text: string }) => {
  if (text.length > MAX_PARSED_CHARACTERS || mostCells(text) > MAX_TABLE_CELLS) {
    return <div class="markdown plain">{text}</div>;
  }
  const environment: { references?: object } = {};
  const blocks: Token[][] = [];
  for (const token of parser.parse(text, environment as never)) {
    if (token.level === 0 && token.nesting >= 0) blocks.push([]);
    blocks.at(-1)?.push(token);
  }
  const lines = text.split(/\r\n?|\n/);
  const references = JSON.stringify(environment.references ?? "");
  const sourceOf = ([first]: Token[]) => references + lines.slice(...first?.map ?? []).join("\n");
  return (
    <div class="markdown">
      {blocks.map((tokens, at) => <Block key={at} tokens={tokens} source={sourceOf(tokens)} />)}
    </div>
  );
});

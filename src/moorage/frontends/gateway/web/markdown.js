// Markdown, which the gateway turns into a tree. Until that arrives, the text is shown as it is.

import { coalesced, h, pause } from "./dom.js";
import { request } from "./gateway.js";

const TAGS = new Set(
  "a blockquote br code em h1 h2 h3 h4 h5 h6 hr li ol p pre s span strong table tbody td th thead tr ul".split(" "),
);
const BATCH_CHARACTERS = 300_000;
const PAUSE_MS = 120;
const RETRY_MS = 3000;

const waiting = new Map();

export function markdown(text) {
  const element = h("div.markdown");
  setMarkdown(element, text);
  return element;
}

export function setMarkdown(element, text) {
  const isTooLong = text.length > BATCH_CHARACTERS;
  if (isTooLong || !element.dataset.formatted) element.replaceChildren(h("p.plain", text));
  if (isTooLong) waiting.delete(element);
  else waiting.set(element, text);
  queueMicrotask(format);
}

const format = coalesced(async () => {
  while (waiting.size) {
    let size = 0;
    const batch = [...waiting].reverse().filter(([, text]) => (size += text.length) <= BATCH_CHARACTERS);
    const trees = await request(
      "POST",
      "/markdown",
      batch.map(([, text]) => text),
    ).catch(() => null);
    trees?.forEach((tree, index) => {
      const [element, text] = batch[index];
      if (!waiting.has(element)) return;
      element.replaceChildren(h("div", tree.map(build)));
      element.dataset.formatted = "true";
      if (waiting.get(element) === text) waiting.delete(element);
    });
    await pause(trees ? PAUSE_MS : RETRY_MS);
  }
});

function build(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, children] = node;
  const outward = tag === "a" ? { target: "_blank", rel: "noopener noreferrer", title: attributes.href } : {};
  return h(TAGS.has(tag) ? tag : "span", { ...attributes, ...outward }, children.map(build));
}

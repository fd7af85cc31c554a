// Building the page. Strings only ever become text nodes: the content security policy forbids parsing HTML.

const ICONS = {
  back: "M15 5l-7 7 7 7",
  plus: "M12 5v14M5 12h14",
  more: "M5 12h.1M12 12h.1M19 12h.1",
  close: "M6 6l12 12M18 6L6 18",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M16 9h.1",
  clock: "M12 3a9 9 0 1 0 .01 0M12 7v5l3 2",
  chart: "M5 20v-8M12 20V4M19 20V9",
  device: "M7 3h10v18H7zM12 17.5h.1",
};
const TOAST_MS = 7000;

const nodesOf = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** An element, such as h("p.note", {title: "…"}, "text"). Attributes and children that are false or null are left out. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  for (const child of nodesOf(children)) element.append(child);
  return element;
}

export function icon(name) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = make("svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.appendChild(make("path")).setAttribute("d", ICONS[name]);
  return svg;
}

/** Replaces an element's children, and keeps the focus on the one with the same `data-key` or address. */
export function fill(element, ...children) {
  const nodes = nodesOf(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const old = element.childNodes;
  if (nodes.length === old.length && nodes.every((node, index) => node.isEqualNode(old[index]))) return;
  const keyOf = (node) => node.dataset.key ?? node.getAttribute("href");
  const focused = element.contains(document.activeElement) && keyOf(document.activeElement);
  element.replaceChildren(...nodes);
  if (focused) [...element.querySelectorAll("[data-key], [href]")].find((node) => keyOf(node) === focused)?.focus();
}

/** One of the host's messages, which put commands in backticks. */
export const withCode = (text) => text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export function toast(text, kind = "problem") {
  const note = h("p", { class: kind, onclick: () => note.remove() }, withCode(text));
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

/** An event handler that runs once at a time, and shows why it failed. */
export function action(work) {
  return async (event) => {
    event.preventDefault();
    const control = event.currentTarget;
    if (control.ariaBusy) return;
    control.ariaBusy = "true";
    try {
      await work(event);
    } catch (error) {
      toast(error.message);
    } finally {
      control.ariaBusy = null;
    }
  };
}

export function button(label, work, attributes = {}) {
  return h("button", { type: "button", "data-key": label, onclick: action(work), ...attributes }, label);
}

/** Makes `work` run one at a time: calls during a run ask for one more run. */
export function coalesced(work) {
  let isRunning = false;
  let isStale = false;
  return async () => {
    isStale = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isStale) {
        isStale = false;
        await work();
      }
    } catch (error) {
      toast(error.message);
    } finally {
      isRunning = false;
    }
  };
}

export const field = (label, control, hint) => h("label", label, control, hint && h("small", hint));
export const empty = (text) => h("p.empty", text);
export const pill = (status, label = status.replaceAll("_", " ")) => h("span.pill", { "data-status": status }, label);

export function factList(facts) {
  return h(
    "dl.facts",
    Object.entries(facts).map(([name, value]) => value && [h("dt", name), h("dd", value)]),
  );
}

export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

export const backLink = (href = "#/") => h("a.back.tool", { href, "aria-label": "Back" }, icon("back"));

export function page(title, ...content) {
  const header = h("header.bar", backLink(), h("h1", title));
  return h("section.page", header, h("div.scroll", h("div.column", content)));
}

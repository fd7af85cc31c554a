// Starting up: pairing if need be, then the frame, the routes and the keyboard.

import { automationsPage } from "./automations.js";
import { createPage } from "./create.js";
import { empty, h, page, pause, toast } from "./dom.js";
import { forget, pair, request, token } from "./gateway.js";
import * as host from "./host.js";
import { markdown } from "./markdown.js";
import { devicePage, pairingPage } from "./pairing.js";
import { sessionPage } from "./session.js";
import { sidebar } from "./sidebar.js";
import { usagePage } from "./usage.js";

const RETRY_MS = 2000;
const PAGES = {
  "": createPage,
  new: createPage,
  s: sessionPage,
  automations: automationsPage,
  usage: usagePage,
  device: devicePage,
};

const frame = document.getElementById("app");
const codeInAddress = () => new URLSearchParams(location.hash.slice(1)).get("pair");

async function boot() {
  let why = sessionStorage.getItem("why");
  sessionStorage.removeItem("why");
  const code = codeInAddress();
  addEventListener("hashchange", () => codeInAddress() && location.reload());
  if (code) {
    history.replaceState(null, "", "/");
    await pair(code).catch((error) => (why = error.message));
  }
  if (!token()) return frame.replaceChildren(pairingPage(why));
  show(await identify());
  if (why) toast(why);
}

async function identify() {
  for (;;) {
    try {
      return await request("GET", "/pairing");
    } catch (error) {
      if (error.code === "unauthorized") forget(error.message);
      frame.replaceChildren(h("main.welcome", h("p.warning", `${error.message} Trying again…`)));
      await pause(RETRY_MS);
    }
  }
}

/** `app` is what every page may know. It sends "sessions" when its list of them is new. */
function show(identity) {
  const app = Object.assign(new EventTarget(), identity, { access: identity.pairing.access, sessions: [] });
  const main = h("main", { id: "page", tabindex: -1 });
  let [shown, leaving] = [null, new AbortController()];

  function route() {
    const [, name = "", id = ""] = location.hash.split("/");
    frame.classList.toggle("home", !name);
    if (shown === `${name}/${id}`) return;
    leaving.abort();
    const isFirst = shown === null;
    [shown, leaving] = [`${name}/${id}`, new AbortController()];
    main.replaceChildren(
      Object.hasOwn(PAGES, name)
        ? PAGES[name](app, leaving.signal, id)
        : page("Not found", empty("There is no such page.")),
    );
    const first = name === "new" && matchMedia("(pointer: fine)").matches && main.querySelector("textarea");
    if (first || !isFirst) (first || main).focus();
  }

  host.start();
  markdown(""); // so that the gateway has its parser ready for the first session
  frame.replaceChildren(sidebar(app), main);
  route();
  addEventListener("hashchange", route);
  addEventListener("keydown", shortcut);
  addEventListener("storage", () => token() || location.reload()); // another tab signed out
  navigator.serviceWorker?.addEventListener("message", ({ data }) => (location.hash = data));
}

function shortcut(event) {
  const isTyping = event.target.matches("input, textarea, select");
  if (isTyping && event.key === "Escape") document.getElementById("page").focus();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const links = [...document.querySelectorAll(".sessions a")];
  const at = links.findIndex((link) => link.ariaCurrent);
  const marked = [...document.querySelectorAll("[data-shortcut]")].find((node) => node.dataset.shortcut === event.key);
  // The card, and not its first button, which a stray space would then press.
  const waiting = document.querySelector(".card") ?? document.querySelector('.sessions a:has([data-status="waiting"])');
  const target = { j: links[at + 1], k: links[at - 1], a: waiting }[event.key] ?? marked;
  if (!target) return;
  event.preventDefault();
  if (target.href) target.click();
  else target.focus();
}

boot();

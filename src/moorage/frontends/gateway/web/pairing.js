// Letting this device in, and its own page: access, notifications, shortcuts and signing out.

import { button, factList, field, fill, h, page, withCode } from "./dom.js";
import { moment } from "./format.js";
import { forget, pair, request } from "./gateway.js";
import { allowNotices, noticeState } from "./notices.js";

const SHORTCUTS = {
  n: "New session",
  "/": "Search the sessions",
  "j k": "The next session, and the one before",
  a: "Go to what waits for an answer",
  i: "Go to the message box",
  Enter: "Send or queue. With Ctrl it steers, and with Shift it starts a new line",
  Esc: "Leave a field",
};

export function pairingPage(why) {
  const code = h("input.code", {
    placeholder: "XXXX-XXXX-XXXX-XXXX-XXXX",
    required: true,
    autocomplete: "off",
    autocapitalize: "characters",
    spellcheck: "false",
    autofocus: true,
  });
  const problem = h("p.problem", { role: "alert", hidden: !why }, withCode(why ?? ""));
  const send = h("button.primary", "Pair");

  async function onsubmit(event) {
    event.preventDefault();
    send.disabled = true;
    try {
      await pair(code.value);
      location.reload();
    } catch (error) {
      fill(problem, withCode(error.message));
      problem.hidden = send.disabled = false;
    }
  }

  return h(
    "main.welcome",
    h("img", { src: "/static/icon.svg", alt: "", width: 48, height: 48 }),
    h("h1", "Pair this device"),
    h("p", withCode("Run `moorage pair` on the machine that runs Moorage. Then scan its QR code, or type its code.")),
    h("form", { onsubmit }, field("Pairing code", code), problem, h("div.actions", send)),
  );
}

export function devicePage({ pairing, machine }) {
  const notices = h("div.stack");
  const facts = {
    Name: pairing.label,
    Host: machine,
    Access: pairing.access,
    "Paired until": moment(pairing.expiresAt),
  };
  const reach =
    pairing.access === "read-only"
      ? "It can follow every session, and change nothing."
      : `It can start, drive and approve work up to ${pairing.access} mode.`;
  const signOut = button("Sign out", () => request("DELETE", "/pairing").then(() => forget()), { class: "danger" });
  const keys = Object.entries(SHORTCUTS).map(([names, does]) => [
    h(
      "dt",
      names.split(" ").map((key) => h("kbd", key)),
    ),
    h("dd", does),
  ]);

  function showNotices() {
    const turnOn = button("Turn on notifications", () => allowNotices().then(showNotices));
    const said = {
      granted: "While this page is open, it tells you when a session needs you or has finished.",
      denied: "This browser blocks notifications from this page. Its site settings can allow them.",
      unavailable: "This browser has none for this page. On an iPhone, add the page to the home screen first.",
    }[noticeState()];
    fill(
      notices,
      said ? h("p", said) : h("div.actions", turnOn),
      h("p.note", withCode("To reach a locked phone, set up the `notify` webhook.")),
    );
  }

  showNotices();
  return page(
    "This device",
    h("section.panel", h("h2", "Pairing"), factList(facts), h("p.note", reach), h("div.actions", signOut)),
    h("section.panel", h("h2", "Notifications"), notices),
    h("section.panel.keyboard", h("h2", "Keyboard"), h("dl.facts", keys)),
  );
}

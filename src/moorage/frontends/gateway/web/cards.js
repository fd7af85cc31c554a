// What a session needs a person for: approvals, questions, plans, secrets and links.

import { diffFiles } from "./diff.js";
import { action, button, field, h, withCode } from "./dom.js";
import { MODES, mayDrive, printable } from "./format.js";
import { call, newId } from "./host.js";
import { markdown } from "./markdown.js";

const FILE_TOOLS = ["Edit", "Write", "FormatJson"];
const SETTLE_MS = 400; // a card that appears under a moving finger must not take its tap

export class Cards {
  element = h("div.cards", { "aria-live": "polite" });
  #shown = new Map();
  #access;

  constructor(access) {
    this.#access = access;
  }

  /** A card that is still open is left alone, with whatever has been typed into it. */
  update({ interactions, session }) {
    const wanted = new Map(interactions.map((asked) => [`${asked.id} ${session.mode}`, asked]));
    for (const [key, card] of this.#shown) {
      if (!wanted.has(key) && this.#shown.delete(key)) card.remove();
    }
    for (const [key, asked] of wanted) {
      if (!this.#shown.has(key))
        this.#shown.set(key, this.element.appendChild(card(asked, session.mode, this.#access)));
    }
  }
}

function card(asked, mode, access) {
  const kind = KINDS[asked.kind] ?? approval;
  const { heading, body, controls } = kind(asked, access);
  const form = h("form.card", {
    "aria-label": heading,
    onsubmit: (event) => event.preventDefault(),
    inert: true,
    tabindex: -1,
  });
  const barred = h(
    "p.note",
    `This session is in ${mode} mode, and this device has ${access} access, so it cannot answer.`,
  );
  const agent = asked.agent && h("p.note", `From the agent ${asked.agent}`);
  form.append(h("div", h("h2", heading), agent, body, mayDrive(access, mode) ? controls : barred));
  setTimeout(() => (form.inert = false), SETTLE_MS);
  return form;
}

const answer = (asked, given) => call("interaction.answer", { interactionId: asked.id, answer: given });

const submit = (label, work) =>
  h("button.primary", { onclick: action((event) => event.target.form.reportValidity() && work()) }, label);

function refusal(asked, label) {
  const deny = button(label, () => answer(asked, { allow: false, message: reason.value }));
  const onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    deny.click();
  };
  const hint = "Or say what to do";
  const reason = h("input", { placeholder: hint, "aria-label": hint, autocomplete: "off", onkeydown });
  return h("div.actions.refusal", reason, deny);
}

function approval(asked, access) {
  const { tool, title, detail, reason, rules } = asked;
  const allow = (label, scope, attributes) => button(label, () => answer(asked, { allow: true, scope }), attributes);
  const choices = [
    allow("Allow", "once", { class: "primary" }),
    rules.length > 0 && allow("Allow for this session", "session"),
    rules.length > 0 && access === "full" && allow("Always allow", "project"),
  ];
  const needsFull = asked.kind === "approval" && !asked.isConfined && access !== "full";
  const how = withCode("Allow it on the host's machine, or pair with `moorage pair --access full`.");
  const covered = rules.map((rule) => [" ", h("code", printable(rule))]);
  const covers = rules.length > 0 && h("p.note", "Allowing it for longer covers", covered);
  const shown = detail && (FILE_TOOLS.includes(tool) ? diffFiles(detail) : h("pre.command", printable(detail)));
  return {
    heading: tool === "Bash" ? "Run this command?" : printable(tool ? `Allow ${tool} ${title}?` : title),
    body: [shown, reason && h("p.note", printable(reason))],
    controls: [
      needsFull
        ? h("p.warning", h("b", "Allowing this needs full access. "), `This device has ${access}. `, how)
        : [h("div.actions", choices), covers],
      refusal(asked, "Deny"),
    ],
  };
}

function question(asked) {
  const parts = asked.questions.map(({ question, options }, index) => {
    const onchange = () => Object.assign(own, { value: "", required: false });
    const radios = options.map((value) => h("input", { type: "radio", name: `choice${index}`, value, onchange }));
    const oninput = () => {
      for (const radio of radios) radio.checked = false;
      own.required = true;
    };
    const hint = options.length ? "Or your own answer" : "Your answer";
    const own = h("input", { placeholder: hint, "aria-label": hint, required: true, autocomplete: "off", oninput });
    const element = h(
      "fieldset",
      h("legend", question),
      radios.map((radio) => h("label.choice", radio, radio.value)),
      own,
    );
    return { element, value: () => radios.find((radio) => radio.checked)?.value ?? own.value };
  });
  const send = submit("Answer", () => answer(asked, { allow: true, answers: parts.map((part) => part.value()) }));
  return {
    heading: parts.length > 1 ? "The agent has questions" : "The agent has a question",
    body: parts.map((part) => part.element),
    controls: h(
      "div.actions",
      send,
      button("Skip", () => answer(asked, { allow: false })),
    ),
  };
}

function plan(asked, access) {
  const modes = MODES.slice(1).filter((mode) => mayDrive(access, mode));
  const usual = modes.includes("auto") ? "auto" : modes.at(-1);
  const mode = h(
    "select",
    { "aria-label": "Mode" },
    modes.map((value) => h("option", { value, selected: value === usual }, `in ${value} mode`)),
  );
  const accept = button("Carry it out", () => answer(asked, { allow: true, mode: mode.value }), { class: "primary" });
  return {
    heading: "Carry out this plan?",
    body: markdown(asked.detail),
    controls: [h("div.actions", accept, mode), refusal(asked, "Decline")],
  };
}

function secret(asked) {
  const value = h("input", { type: "password", required: true, autocomplete: "off" });
  let pasted = ""; // a password field drops the line breaks of a key file
  value.addEventListener("paste", (event) => (pasted = event.clipboardData.getData("text")));
  const typed = () => (pasted.replace(/[\r\n]/g, "") === value.value ? pasted : value.value);
  const give = submit("Give it", () => call("secret.provide", { interactionId: asked.id, value: typed() }));
  const hint = "The agent can pass it to commands in this session. It is masked in their output.";
  return {
    heading: "The agent asks for a secret",
    body: asked.detail && h("p", asked.detail),
    controls: [
      field(asked.title, value, hint),
      h(
        "div.actions",
        give,
        button("Decline", () => answer(asked, { allow: false })),
      ),
    ],
  };
}

function link(asked, access) {
  const { url, machine, hint, access: wanted } = asked.link;
  const send = (choice, fields) =>
    call("link.answer", { interactionId: asked.id, attemptId: newId(), choice, ...fields });
  const address = h("input", { required: true, value: url ?? "", placeholder: "https://box:7420", autocomplete: "off" });
  const code = h("input", { type: "password", required: true, autocomplete: "off" });
  const mode = h(
    "select",
    MODES.map((value) => h("option", { value, selected: value === wanted }, value)),
  );
  const given = () => ({ addresses: address.value.trim().split(/\s+/), code: code.value, mode: mode.value });
  const decline = button("Decline", () => answer(asked, { allow: false }));
  const choices = h(
    "div.actions",
    submit("Link", () => send("link", given())),
    decline,
  );
  const offer = ({ id, label, access, addresses }) => {
    if (machine && !address.value) address.value = addresses.join(" ");
    decline.before(button(`Use ${label} (${access})`, () => send("existing", { machine: id })));
  };
  const fits = ({ id, direction }) => direction === "out" && (machine ?? id) === id;
  call("link.list").then(
    ({ links }) => links.filter(fits).forEach(offer),
    () => {}, // a code can still be given
  );
  return {
    heading: printable(asked.title),
    body: [hint, asked.detail].filter(Boolean).map((text) => h("p", printable(text))),
    controls:
      access === "full"
        ? [
            field("Address", address),
            field("Access", mode, "The highest mode of the work there."),
            field("Pairing code", code, withCode("From `moorage pair` on that machine. The agent never sees it.")),
            choices,
          ]
        : [h("p.warning", `Linking needs full access. This device has ${access}.`), h("div.actions", decline)],
  };
}

function resume(asked) {
  const choices = [
    button("Resume", () => answer(asked, { allow: true }), { class: "primary" }),
    button("Stop", () => answer(asked, { allow: false })),
  ];
  return { heading: asked.title, body: h("p.note", asked.reason), controls: h("div.actions", choices) };
}

const KINDS = { approval, question, plan, secret, link, resume };

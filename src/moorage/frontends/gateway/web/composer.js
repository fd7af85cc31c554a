// The box in which a message is written, with the queue above it. A draft outlasts a reload.

import { action, button, fill, h, icon } from "./dom.js";
import { mayDrive } from "./format.js";
import { call } from "./host.js";

const MAX_IMAGES = 20;

/** Enter sends, except on a touch screen, where it is the only way to a new line. */
export function isSendKey(event) {
  const isPlain = !event.shiftKey && !event.isComposing && !matchMedia("(pointer: coarse)").matches;
  return event.key === "Enter" && (isPlain || event.ctrlKey || event.metaKey);
}

export function composer(sessionId, access, onSent) {
  const draftKey = `draft.${sessionId}`;
  const queue = h("ul.queue");
  const attached = h("ul.queue");
  const text = h("textarea", {
    rows: 1,
    "aria-label": "Message",
    "data-shortcut": "i",
    oninput: edited,
    onkeydown,
    onpaste,
  });
  const picker = h("input", {
    type: "file",
    accept: "image/*",
    multiple: true,
    hidden: true,
    onchange: () => attach(picker.files),
  });
  const pick = h(
    "button.tool",
    { type: "button", "aria-label": "Attach an image", onclick: () => picker.click() },
    icon("image"),
  );
  const send = button("Send", () => deliver(false), { class: "primary" });
  const steer = button("Steer", () => deliver(true), { title: "Give it to the model at its next step (Ctrl+Enter)" });
  const stop = button("Stop", stopWork, { class: "danger" });
  const box = h("div.box", text, h("div.actions", pick, picker, h("span.spacer"), stop, steer, send));
  const barred = h("p.note");
  let images = [];

  function edited() {
    text.style.height = "auto";
    text.style.height = `${text.scrollHeight}px`;
    send.disabled = steer.disabled = !text.value.trim() && !images.length;
    try {
      sessionStorage.setItem(draftKey, text.value);
    } catch {
      // It is too long to keep, and can still be sent.
    }
  }

  function onkeydown(event) {
    if (!isSendKey(event)) return;
    event.preventDefault();
    ((event.ctrlKey || event.metaKey) && !steer.hidden ? steer : send).click();
  }

  function onpaste({ clipboardData }) {
    attach([...clipboardData.files].filter((file) => file.type.startsWith("image/")));
  }

  function attach(files, kept = images) {
    images = [...kept, ...files].slice(0, MAX_IMAGES);
    picker.value = "";
    const remove = (file) =>
      attach(
        [],
        images.filter((other) => other !== file),
      );
    attached.replaceChildren(...images.map((file) => chip("Image", file.name, "Remove", () => remove(file))));
    edited();
  }

  function giveBack(words) {
    text.value = [...words, text.value].filter(Boolean).join("\n\n");
    edited();
  }

  async function deliver(isSteer) {
    const [words, files] = [text.value, images];
    await call("message.send", {
      sessionId,
      text: words,
      images: await Promise.all(files.map(base64)),
      steer: isSteer,
    });
    if (text.value.startsWith(words)) text.value = text.value.slice(words.length);
    attach(
      [],
      images.filter((file) => !files.includes(file)),
    );
    onSent();
  }

  async function stopWork() {
    const { withdrawn } = await call("turn.stop", { sessionId, withdrawQueued: true });
    giveBack(withdrawn.filter(isTyped).map((message) => message.text));
  }

  async function withdraw(message) {
    await call("message.withdraw", { sessionId, messageId: message.id });
    giveBack([message.text]);
  }

  function update({ session, queue: queued, turn, interactions }) {
    const hasOnlyCards = interactions.length > 0 && interactions.every((asked) => asked.link);
    const isBusy = hasOnlyCards ? turn?.status === "running" : session.status !== "idle";
    const isAllowed = mayDrive(access, session.mode);
    [box.hidden, barred.hidden, steer.hidden, stop.hidden] = [!isAllowed, isAllowed, !isBusy, !isBusy];
    barred.textContent = `This session is in ${session.mode} mode. With ${access} access, this device can only follow it.`;
    send.textContent = isBusy ? "Queue" : "Send";
    text.placeholder = isBusy ? "Queue a follow-up, or steer" : "Message";
    const row = (message) =>
      chip(
        message.steer ? "Steer" : "Queued",
        message.text,
        "Withdraw",
        isAllowed && (() => withdraw(message)),
        message.id,
      );
    fill(queue, queued.filter(isTyped).map(row));
    edited();
  }

  text.value = sessionStorage.getItem(draftKey) ?? "";
  box.hidden = true;
  return { element: h("footer.composer", h("div.column", queue, attached, box, barred)), update };
}

const isTyped = (message) => message.origin === "user";

function chip(kind, words, label, remove, key) {
  const control =
    remove &&
    h("button.tool", { type: "button", "aria-label": label, "data-key": key, onclick: action(remove) }, icon("close"));
  return h("li", h("b", kind), h("span.subject", words.slice(0, 300)), control);
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(",") + 1));
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

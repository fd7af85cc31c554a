// A new session.

import { isSendKey } from "./composer.js";
import { empty, field, fill, h, page, withCode } from "./dom.js";
import { MODES, MODE_HINTS, mayDrive } from "./format.js";
import { call } from "./host.js";

/** The folder, mode and model of work that is yet to begin. What the user leaves alone follows the host's defaults. */
export function settingsFields(app, signal) {
  const [folders, models] = [h("datalist", { id: "folders" }), h("datalist", { id: "models" })];
  const plain = { autocomplete: "off", autocapitalize: "none", spellcheck: "false" };
  const cwd = h("input", { name: "cwd", list: "folders", required: true, ...plain, onchange: preview });
  const model = h("input", { name: "model", list: "models", placeholder: "The default", ...plain });
  const mode = h(
    "select",
    { name: "mode" },
    MODES.filter((value) => mayDrive(app.access, value)).map((value) => h("option", { value }, value)),
  );
  const hint = h("span");
  const touched = new Set();
  const explain = () => (hint.textContent = MODE_HINTS[mode.value]);

  async function preview() {
    const made = await call("session.preview", { cwd: cwd.value.trim() }).catch(() => null); // starting will say why
    if (made) model.placeholder = made.model;
    if (made && !touched.has(mode)) mode.value = mayDrive(app.access, made.mode) ? made.mode : app.access;
    explain();
  }

  function suggest() {
    const options = (values) => [...new Set(values)].map((value) => h("option", { value }));
    fill(folders, options([...app.sessions.map((session) => session.cwd), app.folder]));
    fill(models, options(app.sessions.map((session) => session.model)));
    if (touched.has(cwd) || cwd.value === folders.firstChild.value) return;
    cwd.value = folders.firstChild.value;
    preview();
  }

  for (const control of [cwd, mode]) control.addEventListener("input", () => touched.add(control));
  mode.addEventListener("input", explain);
  app.addEventListener("sessions", suggest, { signal });
  suggest();
  return {
    elements: [field("Folder", cwd), h("div.pair", field("Mode", mode, hint), field("Model", model)), folders, models],
    values: () => ({
      cwd: cwd.value.trim(),
      mode: touched.has(mode) ? mode.value : null,
      model: model.value.trim() || null,
    }),
  };
}

/** A form that is sent once at a time, and shows beside its button why that failed. */
export function form(label, work, ...fields) {
  const [problem, send] = [h("p.problem", { role: "alert", hidden: true }), h("button.primary", label)];

  async function onsubmit(event) {
    event.preventDefault();
    if (send.disabled) return;
    send.disabled = problem.hidden = true;
    try {
      await work();
    } catch (error) {
      fill(problem, withCode(error.message));
      problem.hidden = false;
    }
    send.disabled = false;
  }

  return h("form", { onsubmit }, fields, problem, h("div.actions", send));
}

export function createPage(app, signal) {
  if (app.access === "read-only")
    return page("Sessions", empty("This device has read-only access. Pick a session to follow."));
  const text = h("textarea", { rows: 5, required: true, "data-shortcut": "i", onkeydown });
  const settings = settingsFields(app, signal);

  function onkeydown(event) {
    if (!isSendKey(event)) return;
    event.preventDefault();
    text.form.requestSubmit();
  }

  async function start() {
    const { id: sessionId } = await call("session.create", settings.values());
    try {
      await call("turn.start", { sessionId, text: text.value });
    } catch (error) {
      await call("session.delete", { sessionId });
      throw error;
    }
    location.hash = `#/s/${sessionId}`;
  }

  return page("New session", form("Start", start, field("What should the agent do?", text), settings.elements));
}

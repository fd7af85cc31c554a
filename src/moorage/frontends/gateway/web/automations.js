// Prompts that the host sends on a schedule.

import { form, settingsFields } from "./create.js";
import { button, coalesced, empty, factList, field, fill, h, page, pill } from "./dom.js";
import { count, folderName, mayDrive, moment, shortened } from "./format.js";
import { call } from "./host.js";

const MAX_SHOWN_RUNS = 5;
const MAX_PROMPT_CHARACTERS = 400;
const SCHEDULES = {
  cron: { label: "On a cron schedule", asks: "Cron expression", example: "0 9 * * 1-5" },
  everySeconds: { label: "At an interval", asks: "Minutes between runs", example: "60" },
  afterSeconds: { label: "Once", asks: "Minutes from now", example: "30" },
};

export function automationsPage(app, signal) {
  const list = h("div.stack");

  const load = coalesced(async () => {
    const { automations } = await call("automation.list");
    const histories = await Promise.all(automations.map(({ id }) => call("automation.history", { automationId: id })));
    const panels = automations.map((automation, index) =>
      describe(automation, histories[index].runs, app.access, load),
    );
    fill(list, panels.length ? panels : empty("No automations yet."));
  });

  app.addEventListener("sessions", load, { signal });
  load();
  return page("Automations", list, app.access !== "read-only" && creator(app, signal, load));
}

function describe(automation, runs, access, reload) {
  const { id: automationId, prompt, status, sessionId } = automation;
  const control = (label, work, attributes) =>
    button(label, () => Promise.resolve(work()).then(reload), {
      "data-key": `${automationId} ${label}`,
      ...attributes,
    });
  const toggle =
    status !== "done" &&
    control(status === "active" ? "Pause" : "Resume", () =>
      call("automation.pause", { automationId, paused: status === "active" }),
    );
  const remove = control(
    "Delete…",
    () => confirm("Delete this automation?") && call("automation.delete", { automationId }),
    { class: "danger" },
  );
  const run = (ran) =>
    h(
      "li.row",
      sessionLink(ran.sessionId, moment(ran.firedAt)),
      h("small.subject", ran.detail),
      pill(ran.status === "open" ? "running" : ran.status),
    );
  const facts = {
    Schedule: scheduleOf(automation),
    Next: status === "active" && automation.nextAt && moment(automation.nextAt),
    "Runs in": [
      sessionId ? sessionLink(sessionId, "One session") : "A new session",
      ` · ${folderName(automation.cwd)} · ${automation.mode}`,
    ],
    Paused: automation.reason,
  };
  return h(
    "section.panel",
    h("div.row", h("h2.grow", shortened(prompt, MAX_PROMPT_CHARACTERS)), pill(status)),
    factList(facts),
    runs.length > 0 && h("ul.runs", { "aria-label": "Last runs" }, runs.slice(0, MAX_SHOWN_RUNS).map(run)),
    mayDrive(access, automation.mode) && h("div.actions", toggle, remove),
  );
}

const sessionLink = (id, label) => h(id ? "a" : "span", { href: id && `#/s/${id}` }, label);

function scheduleOf({ cron, timeZone, everySeconds }) {
  if (cron) return [h("code", cron), ` ${timeZone ?? ""}`];
  if (!everySeconds) return "Once";
  const [size, unit] = [
    [86400, "day"],
    [3600, "hour"],
    [60, "minute"],
  ].find(([size]) => everySeconds % size === 0) ?? [1, "second"];
  return `Every ${everySeconds === size ? unit : count(everySeconds / size, unit)}`;
}

function creator(app, signal, reload) {
  const prompt = h("textarea", { rows: 3, required: true });
  const kind = h(
    "select",
    { onchange: ask },
    Object.entries(SCHEDULES).map(([value, { label }]) => h("option", { value }, label)),
  );
  const [when, whenLabel] = [h("input", { required: true, autocomplete: "off", step: "any", min: 0.1 }), h("span")];
  const settings = settingsFields(app, signal);

  function ask() {
    const { asks, example } = SCHEDULES[kind.value];
    whenLabel.textContent = asks;
    Object.assign(when, { value: "", placeholder: example, type: kind.value === "cron" ? "text" : "number" });
  }

  async function create() {
    const schedule =
      kind.value === "cron"
        ? { cron: when.value, timeZone: Intl.DateTimeFormat().resolvedOptions().timeZone }
        : { [kind.value]: 60 * when.value };
    await call("automation.create", { prompt: prompt.value, ...schedule, ...settings.values() });
    prompt.value = "";
    element.open = false;
    await reload();
  }

  ask();
  const fields = [
    field("Prompt", prompt),
    h("div.pair", field("When", kind), field(whenLabel, when)),
    settings.elements,
  ];
  const element = h("details.creator", h("summary", "New automation"), form("Create", create, fields));
  return element;
}

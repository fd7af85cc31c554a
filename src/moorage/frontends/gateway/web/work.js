// A session's goal, tasks, background commands and child agents.

import { form } from "./create.js";
import { button, coalesced, empty, factList, field, fill, h, pill } from "./dom.js";
import { compact, dollars, mayDrive, moment, plainOutput, printable, shortened } from "./format.js";
import { call } from "./host.js";

const MAX_RESULT_CHARACTERS = 300;

export function tasksTab(sessionId, access) {
  const [goal, tasks, jobs] = [h("div.stack"), h("div.stack"), h("section.panel")];
  const jobRows = new Map();
  const condition = h("textarea", { rows: 2, required: true, placeholder: "All the tests pass" });
  const check = h("input", {
    placeholder: "make test",
    autocomplete: "off",
    autocapitalize: "none",
    spellcheck: "false",
  });
  const set = () =>
    call("goal.set", { sessionId, condition: condition.value, check: check.value.trim() || null }).then(() =>
      setter.reset(),
    );
  const setter = form(
    "Set the goal",
    set,
    field("Keep working until", condition),
    field("Check", check, "A command that succeeds once it is met. Without one, a model judges."),
  );

  /** A row is kept until its job changes, so that one that has been opened stays open. */
  function jobRow(job, isAllowed) {
    const key = `${job.id} ${job.status} ${isAllowed}`;
    if (!jobRows.has(key)) jobRows.set(key, describeJob(job, sessionId, isAllowed));
    return jobRows.get(key);
  }

  function update(snapshot) {
    const isAllowed = mayDrive(access, snapshot.session.mode);
    setter.hidden = !isAllowed || Boolean(snapshot.goal ?? snapshot.settings.placement);
    goal.hidden = !setter.hidden;
    fill(goal, snapshot.goal ? describeGoal(snapshot.goal, sessionId, isAllowed) : h("p.note", "It has no goal."));
    fill(
      tasks,
      snapshot.tasks.length
        ? tree(snapshot.tasks, (task) => task.parent, describeTask)
        : h("p.note", "The agent has listed none."),
    );
    jobs.hidden = !snapshot.jobs.length;
    fill(
      jobs,
      h("h2", "Background commands"),
      snapshot.jobs.map((job) => jobRow(job, isAllowed)),
    );
  }

  return {
    element: h(
      "div.column",
      h("section.panel", h("h2", "Goal"), goal, setter),
      h("section.panel", h("h2", "Tasks"), tasks),
      jobs,
    ),
    update,
  };
}

export function agentsTab(sessionId, access) {
  const element = h("div.column");
  let isAllowed = false;

  const load = coalesced(async () => {
    const { agents } = await call("agent.graph.query", { sessionId });
    const drawn = tree(
      agents,
      (agent) => agent.parentId,
      (agent) => describeAgent(agent, isAllowed),
    );
    fill(
      element,
      agents.length
        ? h("section.panel", h("h2", "Child agents"), drawn)
        : empty("This session has started no child agents."),
    );
  });

  function update({ session }) {
    isAllowed = mayDrive(access, session.mode);
    load();
  }

  return { element, update };
}

function tree(items, parentOf, describe) {
  const known = new Set(items.map((item) => item.id));
  const branch = (members) => {
    const leaf = (item) =>
      h(
        "li",
        { "data-status": item.status },
        describe(item),
        branch(items.filter((other) => parentOf(other) === item.id)),
      );
    return members.length > 0 && h("ul.tree", members.map(leaf));
  };
  return branch(items.filter((item) => !known.has(parentOf(item))));
}

function describeGoal(goal, sessionId, isAllowed) {
  const control = (label, operation) => button(label, () => call(operation, { sessionId }));
  const toggle =
    goal.status === "active"
      ? control("Pause", "goal.pause")
      : goal.status !== "achieved" && control("Resume", "goal.resume");
  const facts = {
    Check: goal.check && h("code", printable(goal.check)),
    Iterations: `${goal.iterations} of ${goal.maxIterations}`,
    "Last verdict": goal.reason,
    "Waits until": goal.wakeAt && moment(goal.wakeAt),
  };
  return [
    h("div.row", h("p.grow.plain", goal.condition), pill(goal.status)),
    factList(facts),
    isAllowed && h("div.actions", toggle, control("Clear", "goal.clear")),
  ];
}

function describeTask(task) {
  return [
    h("div.row", h("span.grow.task", task.subject), pill(task.status)),
    (task.reason || task.description) && h("p.note", task.reason || task.description),
  ];
}

function describeJob(job, sessionId, isAllowed) {
  const output = h("pre.output");
  const show = coalesced(async () => {
    const bytes = Uint8Array.from(atob((await call("job.query", { sessionId, jobId: job.id })).data), (character) =>
      character.charCodeAt(0),
    );
    output.textContent = plainOutput(new TextDecoder().decode(bytes)) || "[No output.]";
    output.scrollTop = output.scrollHeight;
  });
  const status = job.exitStatus ? pill("failed", `exit ${job.exitStatus}`) : pill(job.status);
  const stop =
    isAllowed &&
    job.status === "running" &&
    button("Stop", () => call("job.stop", { sessionId, jobId: job.id }), { "data-key": job.id });
  return h(
    "div.row.job",
    h("details.call.grow", { ontoggle: show }, h("summary", h("span.subject", printable(job.command)), status), output),
    stop,
  );
}

function describeAgent(agent, isAllowed) {
  const isActive = ["pending", "running"].includes(agent.status);
  const stop =
    isAllowed &&
    isActive &&
    button("Stop", () => call("turn.stop", { sessionId: agent.id, withdrawQueued: true }), {
      class: "quiet",
      "data-key": agent.id,
    });
  const facts = [
    agent.tokens > 0 && `${compact(agent.tokens)} tokens`,
    agent.cost > 0 && dollars(agent.cost),
    agent.worktree && "in a worktree",
  ].filter(Boolean);
  const result = shortened(agent.result, MAX_RESULT_CHARACTERS);
  const name = h("span.grow", h("a", { href: `#/s/${agent.id}` }, agent.name), " ", h("small", facts.join(" · ")));
  return [h("div.row", name, stop, pill(agent.status)), result && h("p.note", result)];
}

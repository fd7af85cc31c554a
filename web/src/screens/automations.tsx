// Prompts that the host sends on a schedule.

import { CalendarClock, Cpu, Folder, History, Pause, Pencil, Play, Plus, Shield, Trash2 } from "lucide-preact";
import { useState } from "preact/hooks";
import { call } from "@/host/connection.ts";
import { mayDrive } from "@/host/gateway.ts";
import type { Automation, Mode } from "@/protocol.ts";
import { draft } from "@/store/drafts.ts";
import { useLive } from "@/store/live.ts";
import { go, linkTo } from "@/store/route.ts";
import { Button, Empty, Form, Loaded, Page, TextField } from "@/ui/controls.tsx";
import { confirm, showDialog, toast } from "@/ui/dialogs.tsx";
import { baseName, capitalized, dollars, moment } from "@/ui/format.ts";
import { Mark, type MarkName } from "@/ui/marks.tsx";
import { Chip, chooseMode, chooseModel, chooseProject, isChosen, shortModel } from "./pickers.tsx";
import { localTimeZone, type Schedule, SchedulePicker, USUAL_SCHEDULE, wordsOf } from "./schedule.tsx";

const RUN_MARKS: Record<string, MarkName> = { open: "active", completed: "passed", failed: "failed" };

type Fields = { prompt: string; schedule: Schedule; cwd: string; maxCost: string; model?: string; mode?: Mode };

/** Only what the user has changed is kept and sent, so an edit leaves the rest as another device may have set it. */
function AutomationForm({ old, close }: { old?: Automation; close(): void }) {
  const changed = draft<Partial<Fields>>(`automation.${old?.id ?? "new"}`, {});
  const fields: Fields = {
    prompt: old?.prompt ?? "",
    schedule: old ? { ...USUAL_SCHEDULE, repeat: "words", words: old.schedule } : USUAL_SCHEDULE,
    cwd: old?.cwd ?? "",
    maxCost: String(old?.maxCost ?? ""),
    model: old?.model ?? undefined,
    mode: old?.mode,
    ...changed.value,
  };
  const { prompt, cwd, model, mode } = fields;
  const timeZone = old?.timeZone ?? localTimeZone();
  const set = (change: Partial<Fields>) => {
    if (isChosen(change)) changed.value = { ...changed.value, ...change };
  };

  async function save() {
    const schedule = wordsOf(fields.schedule);
    const maxCost = Number(fields.maxCost);
    if (old) {
      const { prompt, model, mode } = changed.value;
      const timing = schedule === old.schedule ? {} : { schedule, timeZone };
      await call("automation.edit", { automationId: old.id, prompt, model, mode, maxCost, ...timing });
    } else {
      if (!cwd) throw new Error("Choose the project in which it runs.");
      await call("automation.create", { prompt, schedule, timeZone, cwd, model, mode, maxCost: maxCost || null });
    }
    changed.value = {};
    close();
  }

  return (
    <Form onSubmit={save}>
      <TextField
        label="Prompt"
        rows={3}
        required
        placeholder="Update the dependencies, and run the tests"
        value={prompt}
        onInput={(prompt) => set({ prompt })}
      />
      <div class="actions">
        {!old && (
          <Chip
            name="Project"
            icon={Folder}
            value={baseName(cwd) || "Choose a project"}
            onPress={async (at) => set({ cwd: await chooseProject(cwd, at) })}
          />
        )}
        {!old?.sessionId && (
          <Chip
            name="Model"
            icon={Cpu}
            value={shortModel(model ?? "default model")}
            onPress={async (at) => set({ model: await chooseModel(model, at) })}
          />
        )}
        {!old?.sessionId && (
          <Chip
            name="Mode"
            icon={Shield}
            value={mode ?? "default mode"}
            onPress={async (at) => set({ mode: await chooseMode(mode, at) })}
          />
        )}
      </div>
      <SchedulePicker value={fields.schedule} timeZone={timeZone} onChange={(schedule) => set({ schedule })} />
      <TextField
        label="Cost limit"
        type="number"
        placeholder="None"
        hint="It pauses once its runs together have cost this many US dollars."
        value={fields.maxCost}
        onInput={(maxCost) => set({ maxCost })}
      />
      <div class="actions end">
        <button type="submit" class="primary">{old ? "Save" : "Create"}</button>
      </div>
    </Form>
  );
}

const showForm = (old?: Automation) =>
  showDialog(old ? "Edit the automation" : "New automation", (close) => <AutomationForm old={old} close={close} />);

function Runs({ automationId }: { automationId: string }) {
  const history = useLive("automation.history", { automationId });
  return (
    <Loaded query={history}>
      {({ runs }) =>
        !runs.length ? <p class="note">It has not run yet.</p> : (
          <ul class="panel" aria-label="Runs">
            {runs.map(({ id, firedAt, sessionId, status, detail }) => (
              <li key={id} class="panel-row">
                <Mark state={RUN_MARKS[status] ?? "cancelled"} />
                <span class="what">
                  {sessionId ? <a href={linkTo({ id: sessionId })}>{moment(firedAt)}</a> : moment(firedAt)}
                  {detail && <small>{detail}</small>}
                </span>
                <small>{status === "open" ? "running" : status}</small>
              </li>
            ))}
          </ul>
        )}
    </Loaded>
  );
}

function AutomationCard({ automation }: { automation: Automation }) {
  const { id: automationId, prompt, status, schedule, nextAt, cwd, sessionId, mode, reason, maxCost } = automation;
  const [showsRuns, setShowsRuns] = useState(false);
  const drives = mayDrive(mode);
  const isActive = status === "active";
  async function runNow() {
    const { sessionId: id, detail } = await call("automation.run", { automationId });
    setShowsRuns(true);
    if (id) toast("It has started.", "info", { label: "Open", run: () => go(linkTo({ id })) });
    else toast(detail, "warning");
  }
  async function remove() {
    if (await confirm("Delete this automation?", "Its history goes with it. Its sessions stay.", "Delete")) {
      await call("automation.delete", { automationId });
    }
  }
  return (
    <article class="card automation">
      <header>
        <CalendarClock />
        <h2>{capitalized(schedule)}</h2>
        <span class="pill" data-tone={isActive ? "good" : status === "paused" ? "warning" : undefined}>
          {capitalized(status)}
        </span>
      </header>
      <p class="clamp">{prompt}</p>
      <small class="detail wraps">
        <span class="tag" title={cwd}>
          <Folder />
          {sessionId ? <a href={linkTo({ id: sessionId })}>{baseName(cwd)}, in one session</a> : baseName(cwd)}
        </span>
        <span class="tag">
          <Shield />
          {mode}
        </span>
        {isActive && nextAt && <span>Next: {moment(nextAt)}</span>}
        {maxCost && <span>Up to {dollars(maxCost)}</span>}
      </small>
      {reason && <p class="note">{reason}</p>}
      <div class="actions">
        {drives && <Button icon={Play} onPress={runNow}>Run now</Button>}
        {drives && status !== "done" && (
          <Button
            icon={isActive ? Pause : Play}
            onPress={() => call("automation.pause", { automationId, paused: isActive })}
          >
            {isActive ? "Pause" : "Resume"}
          </Button>
        )}
        <span class="grow" />
        <Button
          class="quiet"
          icon={History}
          label="Runs"
          isPressed={showsRuns}
          onPress={() => setShowsRuns(!showsRuns)}
        />
        {drives && <Button class="quiet" icon={Pencil} label="Edit" onPress={() => showForm(automation)} />}
        {drives && <Button class="quiet" icon={Trash2} label="Delete" onPress={remove} />}
      </div>
      {showsRuns && <Runs automationId={automationId} />}
    </article>
  );
}

export function AutomationsPage() {
  const listed = useLive("automation.list", {});
  return (
    <Page
      title="Automations"
      actions={mayDrive() && (
        <Button
          class="primary"
          icon={Plus}
          onPress={() => showForm()}
        >
          New automation
        </Button>
      )}
    >
      <Loaded query={listed}>
        {({ automations }) =>
          automations.length
            ? (
              <div class="grid">
                {automations.map((automation) => <AutomationCard key={automation.id} automation={automation} />)}
              </div>
            )
            : (
              <Empty icon={CalendarClock} title="No automations yet">
                <p>An automation sends a prompt on a schedule, whether or not anything is open.</p>
              </Empty>
            )}
      </Loaded>
    </Page>
  );
}

// The screen that starts a session. Its choices are a draft, so they change only by the user's hand.

import { Cpu, Folder, Gauge, Lock, Shield } from "lucide-preact";
import { useEffect, useLayoutEffect } from "preact/hooks";
import { call } from "@/host/connection.ts";
import { access, mayDrive } from "@/host/gateway.ts";
import type { Effort, Mode } from "@/protocol.ts";
import { draft } from "@/store/drafts.ts";
import { enqueue, NEW_SESSION } from "@/store/outbox.ts";
import { go, linkTo, route } from "@/store/route.ts";
import { Empty, Page, Problem, Switch } from "@/ui/controls.tsx";
import { baseName } from "@/ui/format.ts";
import { useQuery } from "@/ui/hooks.ts";
import { Chip, chooseEffort, chooseMode, chooseModel, chooseProject, isChosen, shortModel } from "./pickers.tsx";
import { Composer, type Written } from "./session/composer.tsx";
import { GoalFields, NO_GOAL } from "./session/goal.tsx";
import { Unsent } from "./session/unsent.tsx";

type Choices = { cwd: string; inWorktree: boolean; hasGoal: boolean; model?: string; mode?: Mode; effort?: Effort };

export function StartPage() {
  const kept = draft<Choices>("new.choices", { cwd: "", inWorktree: false, hasGoal: false });
  const goal = draft("new.goal", NO_GOAL);
  const { cwd, hasGoal, model, mode, effort } = kept.value;
  const set = (change: Partial<Choices>) => {
    if (isChosen(change)) kept.value = { ...kept.value, ...change };
  };
  const projects = useQuery(() => call("project.list", {}), []).value?.projects;
  const preview = useQuery(() => cwd ? call("session.preview", { cwd, model, mode }) : Promise.resolve(null), [
    cwd,
    model,
    mode,
  ]);
  const asked = route.value.query.get("project");
  useLayoutEffect(() => {
    if (!asked) return;
    const where = route.value.query.get("where");
    set({ cwd: asked, inWorktree: where ? where === "worktree" : kept.value.inWorktree });
    go("#/new", { replace: true });
  }, [asked]);
  useEffect(() => {
    if (!kept.value.cwd && projects?.length === 1) set({ cwd: projects[0]!.folder });
  }, [projects]);

  if (!mayDrive()) {
    return (
      <Page title="New session">
        <Empty icon={Lock} title="This device can follow sessions, but not start them." />
      </Page>
    );
  }
  const isRepository = projects?.find((project) => project.folder === cwd)?.isRepository ?? true;
  const inWorktree = kept.value.inWorktree && isRepository;
  const usualMode = preview.value && (mayDrive(preview.value.mode) ? preview.value.mode : access());
  const shownMode = mode ?? usualMode ?? undefined;
  const shownModel = model ?? preview.value?.model;

  async function start({ text, files }: Written): Promise<boolean> {
    if (!cwd) {
      set({ cwd: await chooseProject("", null) });
      return false;
    }
    const check = goal.value.check.trim() || undefined;
    const condition = goal.value.condition.trim() || text;
    const start = { cwd, inWorktree, model, mode, effort, goal: hasGoal ? { condition, check } : undefined };
    await enqueue({ to: NEW_SESSION, text, files, start }, (id) => {
      if (goal.value.check.trim() === (check ?? "")) goal.value = NO_GOAL;
      if (hasGoal) set({ hasGoal: false });
      if (route.value.parts[0] === "new" && !draft(NEW_SESSION, "").value) go(linkTo({ id }));
    });
    return true;
  }

  const chips = (
    <>
      <Chip
        name="Model"
        icon={Cpu}
        value={shortModel(shownModel ?? "default")}
        onPress={async (at) => set({ model: await chooseModel(shownModel, at) })}
      />
      <Chip
        name="Mode"
        icon={Shield}
        value={shownMode ?? "default"}
        onPress={async (at) => set({ mode: await chooseMode(shownMode, at) })}
      />
      <Chip
        name="Effort"
        icon={Gauge}
        value={effort ?? "default"}
        onPress={async (at) => set({ effort: await chooseEffort(effort ?? "default", at) })}
      />
    </>
  );
  return (
    <div class="page start">
      <h1>What should the agent do?</h1>
      <div class="where">
        <Chip
          name="Project"
          icon={Folder}
          value={baseName(cwd) || "Choose a project"}
          onPress={async (at) => set({ cwd: await chooseProject(cwd, at) })}
        />
        <small class="clip path">{cwd}</small>
      </div>
      <Composer
        draftKey={NEW_SESSION}
        cwd={cwd}
        placeholder="Describe the task. @ names a file, and / a command"
        verb="Start"
        chips={chips}
        onSend={start}
        takesFocus
      />
      {!!preview.problem && <Problem error={preview.problem} retry={preview.reload} />}
      {preview.value?.noSandbox && shownMode !== "full" && (
        <p class="note">There is no sandbox here: {preview.value.noSandbox}</p>
      )}
      <Unsent />
      <div class="card options">
        <Switch isOn={inWorktree} disabled={!isRepository} onChange={(inWorktree) => set({ inWorktree })}>
          <span>
            Work in a new worktree
            <small>
              {isRepository
                ? "It gets its own branch and copy of the files, so sessions cannot collide."
                : "This project is not a git repository."}
            </small>
          </span>
        </Switch>
        <Switch isOn={hasGoal} onChange={(hasGoal) => set({ hasGoal })}>
          <span>
            Set a goal
            <small>It keeps working, turn after turn, until the goal holds.</small>
          </span>
        </Switch>
        {hasGoal && <GoalFields goal={goal} placeholder="By default, the task itself" />}
      </div>
    </div>
  );
}

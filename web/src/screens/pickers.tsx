// The lists from which a project, a model, a mode and an effort are chosen.

import { ChevronDown, Folder, FolderGit2, type LucideIcon } from "lucide-preact";
import { call } from "@/host/connection.ts";
import { mayDrive, MODES } from "@/host/gateway.ts";
import type { Effort, Mode, ModelInfo } from "@/protocol.ts";
import { Button } from "@/ui/controls.tsx";
import { choose } from "@/ui/dialogs.tsx";
import { baseName, roughly } from "@/ui/format.ts";

type Anchor = EventTarget | null;

const MODE_MEANINGS: Record<Mode, string> = {
  "read-only": "Reads and plans, and changes nothing",
  "ask": "Asks before edits and commands",
  "auto-edit": "Edits freely, and asks before commands",
  "auto": "Works freely in the sandbox, and asks to leave it",
  "full": "Never asks, and has no sandbox",
};
const EFFORTS: readonly Effort[] = ["default", "none", "minimal", "low", "medium", "high", "xhigh", "max"];

/** A list that is closed with no choice gives `undefined`, which must not replace the old choice. */
export const isChosen = (change: object) => !Object.values(change).includes(undefined);

export const shortModel = (model: string) => model.slice(model.indexOf("/") + 1);

/** A button that shows a choice, and opens its list. */
export function Chip(props: { name: string; value: string; icon: LucideIcon; onPress(anchor: Anchor): unknown }) {
  return (
    <Button
      class="chip"
      icon={props.icon}
      label={`${props.name}: ${props.value}`}
      onPress={(event) => props.onPress(event.target)}
    >
      <span class="clip">{props.value}</span>
      <ChevronDown />
    </Button>
  );
}

export async function chooseProject(current: string, anchor: Anchor): Promise<string | undefined> {
  const { projects } = await call("project.list", {});
  const choices = projects.map(({ folder, isRepository }) => ({
    value: folder,
    label: baseName(folder),
    detail: folder,
    icon: isRepository ? FolderGit2 : Folder,
    isCurrent: folder === current,
  }));
  return choose("Project", choices, {
    anchor,
    placeholder: "Search, or type a folder's full path",
    typed: (path) => path.startsWith("/") ? { value: path, label: `Use ${path}`, icon: Folder } : undefined,
  });
}

function modelDetail({ contextWindow, inputPrice, outputPrice }: ModelInfo): string {
  const price = inputPrice !== null && outputPrice !== null && `$${inputPrice} in, $${outputPrice} out`;
  return [contextWindow && `${roughly(contextWindow)} context`, price].filter(Boolean).join(" · ");
}

export async function chooseModel(current: string | undefined, anchor: Anchor): Promise<string | undefined> {
  const { models, problems } = await call("model.list", {});
  const details = new Map(models.map((model) => [model.id, modelDetail(model)]));
  if (current && !details.has(current)) details.set(current, "");
  const choices = [...details].map(([id, detail]) => ({ value: id, label: id, detail, isCurrent: id === current }));
  return choose("Model", choices, {
    anchor,
    about: problems.map((problem) => `${problem.connection}: ${problem.message}`).join("\n"),
    placeholder: "Search, or type connection/model",
    typed: (name) => details.has(name) ? undefined : { value: name, label: `Use ${name}` },
  });
}

export function chooseMode(current: Mode | undefined, anchor: Anchor): Promise<Mode | undefined> {
  const modes = MODES.filter((mode) => mayDrive(mode));
  const choices = modes.map((mode) => ({
    value: mode,
    label: mode,
    detail: MODE_MEANINGS[mode],
    isCurrent: mode === current,
  }));
  return choose("Mode", choices, { anchor });
}

export function chooseEffort(current: Effort, anchor: Anchor): Promise<Effort | undefined> {
  const choices = EFFORTS.map((effort) => ({ value: effort, label: effort, isCurrent: effort === current }));
  return choose("Effort", choices, { anchor, kind: "menu" });
}

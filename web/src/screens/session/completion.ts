// What the message box offers after `/` and `@`.

import { File } from "lucide-preact";
import { call } from "@/host/connection.ts";
import type { Choice } from "@/ui/dialogs.tsx";
import { baseName, bestMatches } from "@/ui/format.ts";
import { useQuery } from "@/ui/hooks.ts";
import { LOCAL_COMMANDS } from "./slash.tsx";

const MAX_OFFERED = 30;

/** Each choice's value replaces the text from `start` to the caret. */
export type Completion = { start: number; choices: Choice<string>[] };

const mention = (path: string) => /\s/.test(path) ? `@"${path}" ` : `@${path} `;

export function useCompletion(beforeCaret: string, cwd: string, { inSession }: { inSession: boolean }): Completion {
  const command = /^\/([\w:-]*)$/.exec(beforeCaret);
  const file = /(?<!\S)@([^\s"]*)$/.exec(beforeCaret.slice(-300));
  const listCommands = async () => command && (await call("slash.list", { cwd: cwd || null })).commands;
  const listFiles = async () => file && cwd ? (await call("file.list", { cwd })).paths : null;
  const commands = useQuery(listCommands, [cwd, !command]);
  const paths = useQuery(listFiles, [cwd, !file]);
  const hostCommands = commands.value ?? [];
  if (command) {
    const own = Object.entries(LOCAL_COMMANDS).map(([name, { help }]) => ({ name, help, arguments: "" }));
    const usable = inSession
      ? [...hostCommands.filter(({ name }) => !(name in LOCAL_COMMANDS)), ...own]
      : hostCommands.filter((each) => each.isPrompt || each.name === "plan");
    const exactFirst = usable.toSorted((a, b) => Number(b.name === command[1]) - Number(a.name === command[1]));
    const choices = bestMatches(exactFirst, command[1]!, (each) => each.name, Infinity).map((each) => ({
      value: `/${each.name} `,
      label: `/${each.name} ${each.arguments}`.trim(),
      detail: each.help,
    }));
    return { start: 0, choices };
  }
  const found = file ? bestMatches(paths.value ?? [], file[1]!, (path) => path, MAX_OFFERED) : [];
  const choices = found.map((path) => ({ value: mention(path), label: baseName(path), detail: path, icon: File }));
  return { start: beforeCaret.length - (file?.[0].length ?? 0), choices };
}

// Runs a slash command. The host runs nearly all of them, and this carries out what it answers.

import { Body } from "@/content/body.tsx";
import { call } from "@/host/connection.ts";
import type { NoticeItem, Picker, SlashResult } from "@/protocol.ts";
import { type Attachment, forHost, giveBack } from "@/store/drafts.ts";
import { enqueue } from "@/store/outbox.ts";
import { go, linkWithin, withQuery } from "@/store/route.ts";
import { projectOf } from "@/store/sessions.ts";
import { viewOf } from "@/store/view.ts";
import { copyText, Prose } from "@/ui/controls.tsx";
import { choose, report, showDialog, toast } from "@/ui/dialogs.tsx";
import { openPalette } from "../keyboard.tsx";
import { showCommit, showPullRequest } from "../review/landing.tsx";
import { exportSession } from "./export.ts";
import { rewind } from "./rewind.tsx";
import { returnToBox } from "./unsent.tsx";

const TABS: Record<string, string> = { diff: "changes", usage: "usage", panels: "work", job: "job" };
const SCREENS = ["picker", "session", "commit", "pr", ...Object.keys(TABS)];
const MAX_TOAST_CHARACTERS = 300;

export const LOCAL_COMMANDS: Record<string, { help: string; run(sessionId: string, flag?: string): unknown }> = {
  new: { help: "Start another session in this project", run: startAnother },
  resume: { help: "Go to another session", run: () => openPalette() },
  rewind: { help: "Go back to an earlier message", run: (sessionId) => rewind(sessionId) },
  copy: { help: "Copy the last answer", run: copyLastAnswer },
  export: { help: "Download the conversation as Markdown", run: exportSession },
  help: { help: "List the commands", run: showCommands },
};

async function startAnother(sessionId: string, flag?: string): Promise<void> {
  const project = projectOf(await call("session.find", { sessionId }));
  go(withQuery("#/new", { project, where: flag?.slice(2) }));
}

async function copyLastAnswer(sessionId: string): Promise<void> {
  const items = viewOf(sessionId).transcript.value.map((slot) => slot.item.value);
  const answer = items.filter((item) => item.type === "reply").findLast((reply) => reply.text);
  if (answer) await copyText(answer.text);
  toast(answer ? "Copied." : "There is no answer yet.");
}

async function showCommands(sessionId: string): Promise<void> {
  const { commands } = await call("slash.list", { cwd: viewOf(sessionId).status.value?.cwd });
  const all = new Map(
    [...commands.map((each) => [each.name, each] as const), ...Object.entries(LOCAL_COMMANDS)] as [
      string,
      { help: string },
    ][],
  );
  const chosen = await choose(
    "Commands",
    [...all].map(([name, { help }]) => ({ value: name, label: `/${name}`, detail: help })),
  );
  if (chosen) giveBack(sessionId, `/${chosen} `);
}

/** Resolves once the host has taken the line. What follows from it, such as a picker, goes on by itself. */
export async function runSlash(sessionId: string, line: string, files: Attachment[] = []): Promise<void> {
  const [name = "", ...rest] = line.trim().slice(1).toLowerCase().split(/\s+/);
  const isLocal = Object.hasOwn(LOCAL_COMMANDS, name) && !(name === "rewind" && rest.length);
  const later = (work: () => unknown) => void setTimeout(() => report(work));
  const keepFiles = () => giveBack(sessionId, "", files.map((file) => ({ ...file }))); // the box drops those it sent
  if (isLocal) {
    const flags = name === "new" ? ["--worktree", "--project"] : [];
    if (rest.length && !flags.includes(rest.join(" "))) {
      throw new Error(`/${name} takes nothing after it ${flags.length ? `but ${flags.join(" or ")}` : "here"}.`);
    }
    keepFiles();
    return later(() => LOCAL_COMMANDS[name]!.run(sessionId, rest[0]));
  }
  const result = await call("slash.run", { sessionId, line, screens: SCREENS, attachments: forHost(files) });
  if (result.send !== null) await enqueue({ to: sessionId, text: result.send, files });
  else if (!result.turn) keepFiles();
  later(() => carryOut(sessionId, result));
}

async function carryOut(id: string, result: SlashResult): Promise<void> {
  const { notices, draft, draftImages, draftFiles, switchTo, screen, target, picker } = result;
  showNotices(notices.filter((notice) => !notice.isMinor));
  await returnToBox(id, [{ text: draft ?? "", images: draftImages, files: draftFiles }]);
  if (switchTo) go(linkWithin(id, { id: switchTo }));
  if (screen === "commit") await showCommit(viewOf(id));
  else if (screen === "pr") await showPullRequest(viewOf(id));
  else if (screen) go(linkWithin(id, { id, tab: TABS[screen], target }));
  const line = picker && await pick(picker);
  if (line) await runSlash(id, line);
}

function pick({ title, about, options, typedPrefix }: Picker): Promise<string | undefined> {
  const typed = typedPrefix ? (text: string) => ({ value: typedPrefix + text, label: `Use ${text}` }) : undefined;
  return choose(title, options.map((option) => ({ ...option, value: option.line })), { about, typed, kind: "titled" });
}

function showNotices(notices: readonly NoticeItem[]): void {
  const isLong = ({ text, detail }: NoticeItem) =>
    detail.includes("\n") || (text + detail).length > MAX_TOAST_CHARACTERS;
  const [first] = notices;
  if (!first) return;
  if (!notices.some(isLong)) {
    return toast(notices.map(({ text, detail }) => `${text}\n${detail}`.trim()).join("\n"), first.tone);
  }
  showDialog(first.text, () => (
    <div class="stack">
      {notices.map((notice, at) => (
        <div key={at} class="stack">
          {at > 0 && (
            <p>
              <Prose text={notice.text} />
            </p>
          )}
          {notice.detail && <Body text={notice.detail} format={notice.format} />}
        </div>
      ))}
    </div>
  ), { kind: "large" });
}

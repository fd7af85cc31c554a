// Messages on their way to the host. One is stored before its box is emptied, and removed once the host has it.
//
// Its id is the command id, so any tab may send it any number of times and it still arrives once. It can be taken back
// only while no tab has put it on the wire, or after the host has refused it.

import { effect, signal } from "@preact/signals";
import { get, update } from "idb-keyval";
import { call, connection, newId } from "@/host/connection.ts";
import type { Effort, Mode } from "@/protocol.ts";
import { messageOf } from "@/ui/format.ts";
import { type Attachment, forHost, giveBack } from "./drafts.ts";

const KEY = "moorage.outbox";
export const NEW_SESSION = "new";

export type Start = {
  cwd: string;
  inWorktree: boolean;
  model?: string;
  mode?: Mode;
  effort?: Effort;
  goal?: { condition: string; check?: string };
};

/** `to` is a session's id or, with `start`, `NEW_SESSION`. It is also the key of the draft that it came from. */
export type Outgoing = { to: string; text: string; files: Attachment[]; isSteer?: boolean; start?: Start };
export type Entry = Outgoing & {
  id: string;
  state: "waiting" | "sending" | "refused";
  problem?: string;
  /** What was made for a refused start is removed, so the next try makes it again under other command ids. */
  refusals?: number;
};

/** The steps that remove what has been made for a new session, the last made first. */
type Undo = (() => Promise<unknown>)[];

export const outbox = signal<Entry[]>([]);

export const isSlashLine = (text: string) => /^\/[\w:-]+(\s|$)/.test(text);

const otherTabs = new BroadcastChannel(KEY);
const onDelivery = new Map<string, (sessionId: string) => void>();
const busyTargets = new Set<string>();

export function startOutbox(): void {
  const load = async () => outbox.value = await get<Entry[]>(KEY) ?? [];
  otherTabs.onmessage = load;
  load();
  effect(() => {
    const due = outbox.value.filter((entry) => entry.state !== "refused");
    if (connection.value === "online") due.forEach(sendNext);
  });
}

async function change(edit: (entries: Entry[]) => Entry[]): Promise<void> {
  let changed: Entry[] = [];
  await update<Entry[]>(KEY, (entries) => changed = edit(entries ?? []));
  outbox.value = changed;
  otherTabs.postMessage(null);
}

const mark = (id: string, fields: Partial<Entry>) =>
  change((entries) => entries.map((entry) => entry.id === id ? { ...entry, ...fields } : entry));

/** Resolves once the message is stored. `delivered` is called if this tab is the one that delivers it. */
export async function enqueue(message: Outgoing, delivered?: (sessionId: string) => void): Promise<void> {
  const id = newId();
  if (delivered) onDelivery.set(id, delivered);
  await change((entries) => [...entries, { ...message, id, state: "waiting" }]);
}

export const tryAgain = (id: string) => mark(id, { state: "waiting" });

export async function takeBack(id: string): Promise<void> {
  await change((entries) => {
    const taken = entries.find((entry) => entry.id === id && entry.state !== "sending");
    if (taken) giveBack(taken.to, taken.text, taken.files);
    return entries.filter((entry) => entry !== taken);
  });
}

/** One session's messages go one at a time, which keeps their order. */
async function sendNext(entry: Entry): Promise<void> {
  const target = entry.start ? entry.id : entry.to;
  if (busyTargets.has(target)) return;
  busyTargets.add(target);
  const undo: Undo = [];
  try {
    await mark(entry.id, { state: "sending" });
    if (!outbox.value.some(({ id }) => id === entry.id)) return; // another tab took it back
    const sessionId = await deliver(entry, undo);
    await change((entries) => entries.filter(({ id }) => id !== entry.id));
    onDelivery.get(entry.id)?.(sessionId);
    onDelivery.delete(entry.id);
  } catch (error) {
    const refused = { state: "refused", problem: messageOf(error), refusals: (entry.refusals ?? 0) + 1 } as const;
    const isThisTry = ({ id, refusals }: Entry) => id === entry.id && refusals === entry.refusals;
    const refuse = (entries: Entry[]) => entries.map((each) => isThisTry(each) ? { ...each, ...refused } : each);
    try {
      await change(refuse);
      for (const step of undo) await step().catch(() => {}); // another tab may have done it
    } catch {
      outbox.value = refuse(outbox.value); // the storage is failing, and this tab would else try again without end
    }
  } finally {
    busyTargets.delete(target);
    outbox.value = [...outbox.value]; // the next one is due
  }
}

async function deliver({ id, to, text, files, isSteer, start, refusals }: Entry, undo: Undo): Promise<string> {
  const sessionId = start ? await createSession(refusals ? `${id}-${refusals}` : id, start, undo) : to;
  const message = { commandId: id, sessionId, text, attachments: forHost(files) };
  if (start?.goal) {
    await call("goal.set", { ...message, ...start.goal });
  } else if (start && isSlashLine(text)) {
    const { send } = await call("slash.run", { ...message, line: text });
    if (send !== null) await call("message.send", { ...message, commandId: `${id}-m`, text: send });
  } else {
    await call("message.send", { ...message, steer: isSteer });
  }
  if (start) call("session.generateTitle", { sessionId }).catch(() => {}); // its first words will do as well
  return sessionId;
}

async function createSession(id: string, { cwd, inWorktree, model, mode, effort }: Start, undo: Undo): Promise<string> {
  if (inWorktree) {
    await call("session.preview", { cwd, model, mode }); // so that a bad choice leaves no worktree behind
    const worktree = await call("worktree.create", { commandId: `${id}-w`, cwd });
    undo.unshift(() => call("worktree.remove", { worktreeId: worktree.id })); // the host keeps one that has work in it
    cwd = worktree.cwd;
  }
  const { id: sessionId, lastSeq } = await call("session.create", { commandId: `${id}-s`, cwd, model, mode, effort });
  undo.unshift(async () => {
    const isUnused = (await call("session.find", { sessionId })).lastSeq === lastSeq;
    if (isUnused) await call("session.delete", { sessionId });
  });
  return sessionId;
}

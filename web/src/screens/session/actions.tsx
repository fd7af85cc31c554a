// What can be done to a session as a whole. Its row, its header and the command palette offer the same list.

import {
  Archive,
  ArchiveRestore,
  Columns2,
  Download,
  FileDiff,
  GitFork,
  History,
  Mail,
  Pencil,
  Play,
  Shrink,
  Square,
  Trash2,
  Undo2,
} from "lucide-preact";
import { call } from "@/host/connection.ts";
import { mayDrive } from "@/host/gateway.ts";
import type { SessionInfo } from "@/protocol.ts";
import { draft } from "@/store/drafts.ts";
import { go, linkTo, linkWithin, places } from "@/store/route.ts";
import { projectName, projectOf, rows, titleOf } from "@/store/sessions.ts";
import { Form, TextField } from "@/ui/controls.tsx";
import { type Action, choose, confirm, showDialog, toast } from "@/ui/dialogs.tsx";
import { isWide } from "@/ui/hooks.ts";
import { exportSession } from "./export.ts";
import { rewind, undoLastTurn } from "./rewind.tsx";
import { runSlash } from "./slash.tsx";
import { returnToBox, withFilesApart } from "./unsent.tsx";

export async function stopWork(sessionId: string): Promise<void> {
  const { withdrawn } = await call("turn.stop", { sessionId, withdrawQueued: true });
  await returnToBox(sessionId, withdrawn.filter((message) => message.origin === "user").map(withFilesApart));
}

export async function openBeside(id: string): Promise<void> {
  const others = (rows.value ?? []).filter((row) => row.id !== id);
  const choices = others.map((row) => ({ value: row.id, label: titleOf(row), detail: projectName(projectOf(row)) }));
  const other = await choose("Open beside this session", choices, { kind: "titled" });
  if (other) go(linkTo(places().find((place) => place.id === id) ?? { id }, { id: other }));
}

export function closePane(id: string): void {
  const rest = places().filter((place) => place.id !== id);
  if (rest.length < places().length) go(rest[0] ? linkTo(rest[0]) : "#/");
}

async function setArchived(sessionId: string, archived: boolean): Promise<void> {
  await call("session.archive", { sessionId, archived });
  if (!archived) return;
  closePane(sessionId);
  toast("Archived.", "info", { label: "Undo", run: () => setArchived(sessionId, false) });
}

async function erase(row: SessionInfo): Promise<void> {
  const about = `“${
    titleOf(row)
  }” and its child agents are erased for good. The files that it changed stay as they are.`;
  if (!await confirm("Delete this session?", about, "Delete")) return;
  await call("session.delete", { sessionId: row.id });
  closePane(row.id);
}

function RenameForm({ row, close }: { row: SessionInfo; close(): void }) {
  const typed = draft<string | null>(`${row.id}.title`, null);
  const title = typed.value ?? row.title;
  async function save() {
    await call("session.rename", { sessionId: row.id, title });
    typed.value = null;
    close();
  }
  return (
    <Form onSubmit={save}>
      <TextField label="Title" required value={title} onInput={(text) => typed.value = text} />
      <div class="actions end">
        <button type="submit" class="primary">Save</button>
      </div>
    </Form>
  );
}

async function markUnread(sessionId: string): Promise<void> {
  closePane(sessionId); // or it would be read again at once
  await call("session.markRead", { sessionId, isRead: false });
}

export function sessionActions(row: SessionInfo): Action[] {
  const { id } = row;
  const drives = mayDrive(row.mode);
  const isIdle = drives && row.status === "idle";
  const isSetAside = drives && row.status === "set_aside";
  const isOpen = places().some((place) => place.id === id);
  const actions: (Action | false)[] = [
    !isOpen && { label: "Review changes", icon: FileDiff, run: () => go(linkWithin(id, { id, tab: "changes" })) },
    isWide.value && { label: "Open another beside it", icon: Columns2, run: () => openBeside(id) },
    drives && !isIdle && !isSetAside && { label: "Stop", icon: Square, run: () => stopWork(id) },
    isSetAside && { label: "Let it go on", icon: Play, run: () => call("session.retry", { sessionId: id }) },
    isIdle && isOpen && { label: "Undo the last turn", icon: Undo2, run: () => undoLastTurn(id) },
    isIdle && isOpen && { label: "Rewind", icon: History, run: () => rewind(id) },
    isIdle && isOpen && { label: "Compact the history", icon: Shrink, run: () => runSlash(id, "/compact") },
    drives &&
    {
      label: "Rename",
      icon: Pencil,
      run: () => showDialog("Rename", (close) => <RenameForm row={row} close={close} />),
    },
    isIdle && !row.isUnread && !!row.outcome && { label: "Mark as unread", icon: Mail, run: () => markUnread(id) },
    drives &&
    {
      label: "Fork",
      icon: GitFork,
      run: async () => go(linkWithin(id, await call("session.fork", { sessionId: id }))),
    },
    { label: "Download as Markdown", icon: Download, run: () => exportSession(id) },
    isIdle && !row.archived && { label: "Archive", icon: Archive, run: () => setArchived(id, true) },
    drives && row.archived && { label: "Restore", icon: ArchiveRestore, run: () => setArchived(id, false) },
    (isIdle || isSetAside) && { label: "Delete", icon: Trash2, run: () => erase(row) },
  ];
  return actions.filter((action) => action !== false);
}

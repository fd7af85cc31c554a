// The live list of sessions, and what a row says to a person.

import { signal } from "@preact/signals";
import type { SessionInfo, Sessions } from "@/protocol.ts";
import { baseName } from "@/ui/format.ts";
import { followQuery } from "./live.ts";

export const LISTED_SESSIONS = 1000;
const RETRY_MS = 3000;

/** In the order in which they deserve a look. */
export const STATE_LABELS = {
  waiting: "Needs you",
  failed: "Failed",
  ready: "Ready to review",
  working: "Working",
  stopped: "Stopped",
  done: "Done",
} as const;
export type State = keyof typeof STATE_LABELS;

/** The sessions that are not archived, the latest first. */
export const rows = signal<readonly SessionInfo[] | null>(null);
export const listProblem = signal<unknown>(null);

export async function startSessionList(): Promise<void> {
  const take = ({ sessions }: Sessions) => {
    rows.value = sessions;
    listProblem.value = null;
  };
  for (;;) {
    try {
      await followQuery("session.list", { limit: LISTED_SESSIONS }, take, new AbortController().signal);
    } catch (error) {
      listProblem.value = error;
      await new Promise((resume) => setTimeout(resume, RETRY_MS));
    }
  }
}

export function stateOf(row: SessionInfo): State {
  if (row.status === "waiting") return "waiting";
  if (row.status === "set_aside") return "failed";
  if (row.status !== "idle") return "working";
  if (row.outcome === "failed") return "failed";
  if (row.outcome === "cancelled") return "stopped";
  return row.isUnread ? "ready" : "done";
}

export const titleOf = (session: { title: string }) => session.title || "New session";

export const projectOf = (row: SessionInfo) => row.project || row.cwd;

/** Each project's folder with its sessions, the most pressing first. */
export function byProject(sessions: readonly SessionInfo[]): [folder: string, sessions: SessionInfo[]][] {
  const states = Object.keys(STATE_LABELS);
  const rank = (row: SessionInfo) => Math.min(states.indexOf(stateOf(row)), states.indexOf("stopped"));
  const startedAt = (row: SessionInfo) => row.status === "idle" ? row.updatedAt : row.createdAt; // so busy rows keep still
  const sorted = sessions.toSorted((a, b) => rank(a) - rank(b) || startedAt(b) - startedAt(a));
  return [...Map.groupBy(sorted, projectOf)].sort(([a], [b]) =>
    baseName(a).localeCompare(baseName(b)) || a.localeCompare(b)
  );
}

/** A project's name, with its parent folder if another project has the same one. */
export function projectName(folder: string): string {
  const name = baseName(folder);
  const isShared = rows.value?.some((row) => projectOf(row) !== folder && projectOf(row).endsWith(`/${name}`));
  return isShared ? folder.split("/").slice(-2).join("/") : name;
}

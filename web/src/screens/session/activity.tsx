// What a session is doing at this moment, in plain words.

import type { CallItem } from "@/protocol.ts";
import { isLive, type SessionView } from "@/store/view.ts";
import { duration, moment } from "@/ui/format.ts";
import { everySecond } from "@/ui/hooks.ts";

const RECENT_ITEMS = 30;

/** How a call is named before it runs, while it does, and afterwards. Other tools go by the host's own label. */
const VERBS: Record<string, [string, string, string]> = {
  Bash: ["Run", "Running", "Ran"],
  Read: ["Read", "Reading", "Read"],
  Edit: ["Edit", "Editing", "Edited"],
  Write: ["Write", "Writing", "Wrote"],
  Grep: ["Search for", "Searching for", "Searched for"],
  Glob: ["Look for", "Looking for", "Looked for"],
  WebFetch: ["Fetch", "Fetching", "Fetched"],
  load_tools: ["Load tools for", "Loading tools for", "Loaded tools for"],
};

/** A call that did not happen is not put in the past tense. */
export function verbOf({ tool, label, status, command }: CallItem): string {
  const hasHappened = status === "ok" || (status === "error" && command);
  return VERBS[tool]?.[hasHappened ? 2 : status === "running" ? 1 : 0] ?? label;
}

function Elapsed({ since }: { since: number }) {
  return <span class="elapsed">· {duration(everySecond.value - since)}</span>;
}

export function Activity({ view }: { view: SessionView }) {
  const status = view.status.value;
  if (!status?.activity) return null;
  const calls = view.transcript.value.slice(-RECENT_ITEMS).filter((slot) => slot.id.startsWith("call:"));
  const running = calls.map((slot) => slot.item.value as CallItem).findLast((item) =>
    isLive(item) && item.status === "running"
  );
  const words = running?.title && status.activity !== "Stopping"
    ? `${verbOf(running)} ${running.title}`
    : status.activity;
  return (
    <>
      <span class="clip">{words}{status.until && ` until ${moment(status.until)}`}</span>
      {status.turnStartedAt && <Elapsed since={status.turnStartedAt} />}
    </>
  );
}

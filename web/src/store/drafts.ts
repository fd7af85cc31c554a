// All that a person types is kept in the browser until it is sent, so Back, a reload or a closed tab loses nothing.
//
// Text goes to localStorage, which is written before a tab can close. Files are too large for it, and go to IndexedDB.

import { type Signal, signal } from "@preact/signals";
import { del, get, set } from "idb-keyval";
import { toast } from "@/ui/dialogs.tsx";

const PREFIX = "moorage.draft.";
const NO_ROOM = "This browser has no room to keep that draft. It can still be sent.";

/** `data` is in base64. */
export type Attachment = { name: string; type: string; data: string };

export const forHost = (files: readonly Attachment[]) => files.map(({ name, data }) => ({ name, data }));

const drafts = new Map<string, { value: Signal<unknown>; blank: unknown }>();
const attachments = new Map<string, Signal<Attachment[]>>();

function stored(key: string, blank: unknown): unknown {
  try {
    const value = JSON.parse(localStorage.getItem(PREFIX + key) ?? "null") ?? blank;
    return blank?.constructor === Object ? { ...blank, ...value } : value;
  } catch {
    return blank;
  }
}

/** Calls `save` after each change, and not for the first value. */
function onChange<Value>(source: Signal<Value>, save: (value: Value) => void): void {
  let isFirst = true;
  source.subscribe((value) => isFirst ? isFirst = false : save(value));
}

/** The one signal for this key. It starts as what was kept, and a value that equals `blank` is not kept. */
export function draft<Value>(key: string, blank: Value): Signal<Value> {
  if (!drafts.has(key)) {
    const value = signal(stored(key, blank));
    drafts.set(key, { value, blank });
    onChange(value, (now) => {
      const text = JSON.stringify(now);
      try {
        if (text === JSON.stringify(blank)) localStorage.removeItem(PREFIX + key);
        else localStorage.setItem(PREFIX + key, text);
      } catch {
        toast(NO_ROOM, "warning");
      }
    });
  }
  return drafts.get(key)!.value as Signal<Value>;
}

export function draftFiles(key: string): Signal<Attachment[]> {
  if (!attachments.has(key)) {
    const files = signal<Attachment[]>([]);
    attachments.set(key, files);
    get<Attachment[]>(PREFIX + key).then((kept) => kept && (files.value = [...kept, ...files.value]), () => {});
    onChange(files, (now) => {
      (now.length ? set(PREFIX + key, now) : del(PREFIX + key)).catch(() => toast(NO_ROOM, "warning"));
    });
  }
  return attachments.get(key)!;
}

/** Puts a message back into its box, in front of whatever has been typed since. */
export function giveBack(key: string, text: string, files: Attachment[] = []): void {
  const box = draft(key, "");
  box.value = [text, box.value].filter(Boolean).join("\n\n");
  if (files.length) draftFiles(key).value = [...files, ...draftFiles(key).value];
}

addEventListener("storage", (event) => {
  const key = event.key?.slice(PREFIX.length) ?? "";
  const shared = event.key?.startsWith(PREFIX) && drafts.get(key);
  if (shared) shared.value.value = stored(key, shared.blank);
});

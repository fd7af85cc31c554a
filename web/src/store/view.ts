// The host's view of each session that is on the screen, or lately was. All screens share one copy of it.
//
// Each item is a signal of its own, so live text redraws only that item. A view stays subscribed for a while after its
// last use, which makes a switch between sessions immediate.

import { batch, computed, type Signal, signal } from "@preact/signals";
import { useEffect } from "preact/hooks";
import { call, subscribe } from "@/host/connection.ts";
import { isRefusal } from "@/host/gateway.ts";
import type { Item, MessageItem, Panel, PromptItem, SessionStatus, ViewDelta, ViewUpdate } from "@/protocol.ts";

export const PAGE_ITEMS = 60;
const SEEK_ITEMS = 1000;
const KEPT_UNUSED_VIEWS = 16;
const LIVE_TEXT_MS = 60; // live text is drawn no more often than this
const MOST_LIVE_TEXT_MS = 1000;
const REST_PER_DRAWING = 4; // so that a slow device keeps most of its time for the keyboard
const MAX_LIVE_CHARACTERS: Record<string, number> = { text: 400_000, reasoning: 64_000, output: 64_000 };

/** What never changes in an item, and the item. */
export type Slot = { id: string; position: number; turnId: string | null; item: Signal<Item> };

/** Where the reader is: the positions that are drawn, and the item at the top. With no `top`, they follow the end. */
export type Reading = { from?: number; to?: number; top?: { id: string; offset: number } };

export const isLive = (item: Item) =>
  item.type === "reply" ? item.isLive : item.type === "call" && ["pending", "running"].includes(item.status);

export class SessionView {
  readonly status = signal<SessionStatus | null>(null);
  readonly panels = signal<readonly Panel[]>([]);
  readonly prompts = signal<readonly PromptItem[]>([]);
  readonly queue = signal<readonly MessageItem[]>([]);
  readonly undone = signal<readonly string[]>([]);
  readonly before = signal<number | null>(null);
  readonly problem = signal<unknown>(null);
  readonly reading = signal<Reading>({});
  /** It changes whenever the session's files may have. */
  readonly filesRevision = signal(0);
  readonly #ordered = signal<Slot[]>([]);
  readonly transcript = computed(() => {
    const undone = new Set<string | null>(this.undone.value);
    const first = this.before.value ?? 0;
    return this.#ordered.value.filter((slot) => slot.position >= first && !undone.has(slot.turnId));
  });

  users = 0;
  #seq: number | undefined;
  #slots = new Map<string, Slot>();
  #liveLengths = new Map<string, number>();
  #deltas: ViewDelta[] = [];
  #drawingMs = 0;
  #following = new AbortController();

  constructor(readonly id: string) {
    this.follow();
  }

  async follow(): Promise<void> {
    this.close();
    this.#following = new AbortController();
    this.problem.value = null;
    const open = () =>
      call("view.subscribe", { sessionId: this.id, after: this.#seq, limit: PAGE_ITEMS, marksRead: false });
    try {
      await subscribe(open, (frame) => {
        if (frame.kind === "subscription.view") this.#apply(frame.update);
        if (frame.kind === "subscription.view.delta") this.#defer(frame.delta);
      }, this.#following.signal);
    } catch (error) {
      this.problem.value = error;
      if (!isRefusal(error, "session_set_aside", "damaged")) return;
      await call("view.query", { sessionId: this.id, limit: PAGE_ITEMS }).then((page) => this.#apply(page), () => {});
    }
  }

  close(): void {
    this.#following.abort();
  }

  async loadEarlier(limit = PAGE_ITEMS): Promise<void> {
    const before = this.before.value;
    if (before === null) return;
    const page = await call("view.query", { sessionId: this.id, before, limit });
    if (this.before.value !== before) return;
    batch(() => {
      this.#merge(page.items ?? [], []);
      this.before.value = page.before ?? null;
    });
  }

  /** Loads back to an event, and returns the item that shows it. */
  async find(seq: number): Promise<Slot | undefined> {
    const [item] = (await call("view.query", { sessionId: this.id, eventSeq: seq })).items ?? [];
    while (item && (this.before.value ?? 0) > item.position) await this.loadEarlier(SEEK_ITEMS);
    return item && this.transcript.value.find((slot) => slot.id === item.id);
  }

  #apply(update: ViewUpdate): void {
    batch(() => {
      this.#applyDeltas();
      if (update.isReset) {
        this.#slots.clear();
        this.#liveLengths.clear();
        this.#ordered.value = [];
        this.before.value = update.before ?? null;
      }
      this.#seq = update.seq;
      if (update.status) this.status.value = update.status;
      if (update.panels) this.panels.value = update.panels;
      if (update.prompts) this.prompts.value = update.prompts;
      if (update.queue) this.queue.value = update.queue;
      if (update.undone) this.undone.value = update.undone;
      if (!update.isReset && (update.undone || update.items?.some(mayChangeFiles))) this.filesRevision.value++;
      this.#merge(update.items ?? [], update.removed ?? []);
    });
  }

  #merge(items: readonly Item[], removed: readonly string[]): void {
    let isReordered = removed.filter((id) => this.#slots.delete(id)).length > 0;
    for (const item of items) {
      const slot = this.#slots.get(item.id);
      if (slot && slot.item.peek().revision >= item.revision) continue;
      if (slot) slot.item.value = item;
      else this.#slots.set(item.id, { id: item.id, position: item.position, turnId: item.turnId, item: signal(item) });
      isReordered ||= !slot;
      for (const field in MAX_LIVE_CHARACTERS) this.#liveLengths.delete(`${field} ${item.id}`);
    }
    if (isReordered) this.#ordered.value = [...this.#slots.values()].sort((a, b) => a.position - b.position);
  }

  #defer(delta: ViewDelta): void {
    if (this.#deltas.push(delta) > 1) return;
    const wait = this.users ? Math.max(LIVE_TEXT_MS, REST_PER_DRAWING * this.#drawingMs) : MOST_LIVE_TEXT_MS;
    setTimeout(() => {
      const began = performance.now();
      batch(() => this.#applyDeltas());
      if (this.users) requestAnimationFrame(() => this.#drawingMs = performance.now() - began);
    }, Math.min(wait, MOST_LIVE_TEXT_MS));
  }

  /** A new host counts from 0 again, and a late subscriber gets only the end. */
  #applyDeltas(): void {
    for (const { itemId, field, startOffset, text } of this.#deltas.splice(0)) {
      const status = this.status.peek();
      if (field === "activity" && status) this.status.value = { ...status, activity: text };
      const item = this.#slots.get(itemId)?.item;
      const limit = MAX_LIVE_CHARACTERS[field];
      if (!item || !limit || !isLive(item.peek())) continue;
      const key = `${field} ${itemId}`;
      const soFar = (item.peek() as Record<string, unknown>)[field];
      const kept = startOffset === (this.#liveLengths.get(key) ?? 0) ? soFar : startOffset ? "…" : "";
      this.#liveLengths.set(key, startOffset + [...text].length); // the host counts code points
      item.value = { ...item.peek(), [field]: (kept + text).slice(-limit) };
    }
  }
}

function mayChangeFiles(item: Item): boolean {
  return item.type === "call" ? !isLive(item) && !item.isQuiet : item.type === "turn_end" || item.type === "notice";
}

const views = new Map<string, SessionView>(); // the last used comes last

export function viewOf(id: string): SessionView {
  const view = views.get(id) ?? new SessionView(id);
  views.delete(id);
  views.set(id, view);
  return view;
}

export function useView(id: string): SessionView {
  const view = viewOf(id);
  useEffect(() => {
    view.users++;
    return () => {
      view.users--;
      setTimeout(dropUnused, 1000); // by then the next screen has claimed its views
    };
  }, [view]);
  return view;
}

function dropUnused(): void {
  const unused = [...views.values()].filter((view) => !view.users);
  for (const view of [...unused.slice(0, -KEPT_UNUSED_VIEWS), ...unused.filter((view) => view.problem.value)]) {
    view.close();
    views.delete(view.id);
  }
}

import { type ReadonlySignal, signal } from "@preact/signals";
import { useEffect, useState } from "preact/hooks";

export type Query<Value> = { value?: Value; problem?: unknown; reload(): void };

/** Runs `load` for each `key`. A new `revision` runs it again, and the old value stays on the screen meanwhile. */
export function useQuery<Value>(load: () => Promise<Value>, key: unknown[], revision?: unknown): Query<Value> {
  const name = JSON.stringify(key);
  const [state, setState] = useState<{ name?: string; value?: Value; problem?: unknown }>({});
  const [reloads, setReloads] = useState(0);
  useEffect(() => {
    let isWanted = true;
    load().then(
      (value) => isWanted && setState({ name, value }),
      (problem) => isWanted && setState({ name, problem }),
    );
    return () => void (isWanted = false);
  }, [name, revision, reloads]);
  return { ...(state.name === name ? state : {}), reload: () => setReloads((number) => number + 1) };
}

/** The value, once it has stopped changing for a moment. */
export function useSettled<Value>(value: Value, milliseconds = 200): Value {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), milliseconds);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

function clock(milliseconds: number): ReadonlySignal<number> {
  const now = signal(Date.now() / 1000);
  setInterval(() => now.value = Date.now() / 1000, milliseconds);
  return now;
}

export const everySecond = clock(1000);
export const everyMinute = clock(30_000);

function media(query: string): ReadonlySignal<boolean> {
  const list = matchMedia(query);
  const matches = signal(list.matches);
  list.addEventListener("change", () => matches.value = list.matches);
  return matches;
}

export const isVisible = signal(!document.hidden);
document.addEventListener("visibilitychange", () => isVisible.value = !document.hidden);

export const isTouch = media("(pointer: coarse)");
export const isNarrow = media("(max-width: 760px)");
export const isWide = media("(min-width: 1180px)");

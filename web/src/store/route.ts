// The address after the `#`, such as `#/s/ID/changes?beside=ID`. It holds all that says what is on the screen.

import { signal } from "@preact/signals";

export type Route = { parts: string[]; query: URLSearchParams };

/** A session on the screen. `target` is a job or a turn, and `at` is the `seq` of the event to open at. */
export type Place = { id: string; tab?: string; target?: string; at?: number };

function parse(): Route {
  const [path = "", query] = location.hash.replace(/^#\/?/, "").split("?");
  return { parts: path.split("/").filter(Boolean), query: new URLSearchParams(query) };
}

export const route = signal(parse());

export function startRouter(): void {
  route.value = parse();
  addEventListener("hashchange", () => route.value = parse());
}

export function go(hash: string, { replace = false } = {}): void {
  if (replace) location.replace(hash);
  else location.hash = hash;
  route.value = parse();
}

export function withQuery(path: string, fields: Record<string, string | number | undefined>): string {
  const given = Object.entries(fields).filter(([, value]) => value).map(([name, value]) => [name, String(value)]);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** The one or two sessions that are open. */
export function places(): Place[] {
  const { parts: [page, id, tab, target], query } = route.value;
  if (page !== "s" || !id) return [];
  const [besideId, besideTab, besideTarget] = query.get("beside")?.split("/") ?? [];
  const first = { id, tab, target, at: Number(query.get("at")) || undefined };
  return besideId && besideId !== id ? [first, { id: besideId, tab: besideTab, target: besideTarget }] : [first];
}

export function linkTo(first: Place, beside?: Place): string {
  const path = ({ id, tab, target }: Place) => [id, tab, target].filter(Boolean).join("/");
  return withQuery(`#/s/${path(first)}`, { beside: beside && path(beside), at: first.at });
}

/** The address at which the pane that shows session `id` shows `next` instead. The other pane stays. */
export function linkWithin(id: string, next: Place): string {
  const [first, beside] = places();
  if (first && beside?.id === id) return linkTo(first, next);
  return linkTo(next, first?.id === id ? beside : undefined);
}

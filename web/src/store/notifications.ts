// The service worker, and telling the user of sessions that they are not looking at.
//
// With Web Push the host tells the browser, even a closed one. Where that is not to be had, an open page does it.

import { effect, signal } from "@preact/signals";
import { call } from "@/host/connection.ts";
import { messageOf } from "@/ui/format.ts";
import { draft } from "./drafts.ts";
import { go } from "./route.ts";
import { rows, STATE_LABELS, stateOf, titleOf } from "./sessions.ts";

const WORKER = "/worker.js";

type TrustedTypes = { createPolicy(name: string, rules: object): { createScriptURL(url: string): string } };

export const isPushed = signal(false);
export const pushProblem = signal("");
export const permission = signal(globalThis.Notification && navigator.serviceWorker ? Notification.permission : null);
export const isMuted = () => draft("muted", false);

export function startNotifications(): void {
  if (navigator.serviceWorker) {
    const trustedTypes = (globalThis as { trustedTypes?: TrustedTypes }).trustedTypes;
    const policy = trustedTypes?.createPolicy("worker", { createScriptURL: () => WORKER });
    navigator.serviceWorker.register(policy?.createScriptURL("") ?? WORKER, { type: "module" }).catch(() => {});
    navigator.serviceWorker.onmessage = ({ data }) => go(data);
  }
  if (permission.value === "granted" && !isMuted().value) subscribeToPush(); // a push service may end a subscription
  announceChanges();
}

export async function turnOnNotifications(): Promise<void> {
  permission.value = await Notification.requestPermission();
  isMuted().value = false;
  if (permission.value === "granted") await subscribeToPush();
}

export async function turnOffNotifications(): Promise<void> {
  await call("push.unsubscribe", {});
  isMuted().value = true;
  isPushed.value = false;
}

async function subscribeToPush(): Promise<void> {
  try {
    const { pushManager } = await navigator.serviceWorker.ready;
    const known = await call("push.query", {});
    let subscription = await pushManager.getSubscription();
    if (!subscription || subscription.endpoint !== known.endpoint) {
      await subscription?.unsubscribe();
      subscription = await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: known.key });
      const { p256dh = "", auth = "" } = subscription.toJSON().keys ?? {};
      await call("push.subscribe", { endpoint: subscription.endpoint, p256dh, auth });
    }
    isPushed.value = true;
  } catch (error) {
    pushProblem.value = messageOf(error);
  }
}

function announceChanges(): void {
  let before: Map<string, string> | undefined;
  effect(() => {
    if (!rows.value) return;
    const waiting = rows.value.filter((row) => stateOf(row) === "waiting").length;
    document.title = waiting ? `(${waiting}) Moorage` : "Moorage";
    navigator.setAppBadge?.(waiting).catch(() => {});
    const changed = rows.value.filter((row) => before && row.status !== (before.get(row.id) ?? "idle"));
    before = new Map(rows.value.map((row) => [row.id, row.status]));
    if (permission.peek() !== "granted" || isPushed.peek() || isMuted().peek()) return;
    for (const row of changed) {
      const state = stateOf(row);
      const hash = `#/s/${row.id}`;
      if (state === "working" || state === "stopped" || (document.hasFocus() && location.hash.startsWith(hash))) {
        continue;
      }
      const options = { body: titleOf(row), tag: row.id, renotify: true, icon: "/static/icon.png", data: hash };
      navigator.serviceWorker.ready
        .then((worker) => worker.showNotification(STATE_LABELS[state], options))
        .catch(() => permission.value = Notification.permission); // the user may have taken it back since
    }
  });
}

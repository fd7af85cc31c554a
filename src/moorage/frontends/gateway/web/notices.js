// Browser notifications. Phones show them only through a service worker.

import { titleOf } from "./format.js";

const WORKER = "/static/worker.js";
const NEWS = { waiting: "Needs you", idle: "Finished", set_aside: "Set aside" };

let statuses = null;
let registration = null;

export const noticeState = () =>
  window.Notification && navigator.serviceWorker ? Notification.permission : "unavailable";

export async function allowNotices() {
  if ((await Notification.requestPermission()) === "granted") await worker();
}

/** Takes each new list of sessions, and tells of the changes that the user is not looking at. */
export function notice(sessions) {
  const before = statuses;
  statuses = new Map(sessions.map((session) => [session.id, session.status]));
  const waiting = sessions.filter((session) => session.status === "waiting").length;
  document.title = waiting ? `(${waiting}) Moorage` : "Moorage";
  if (!before || noticeState() !== "granted") return;
  for (const session of sessions) {
    const isNews = NEWS[session.status] && session.status !== (before.get(session.id) ?? "idle");
    const hash = `#/s/${session.id}`;
    if (!isNews || (document.hasFocus() && location.hash.startsWith(hash))) continue;
    const options = { body: titleOf(session), tag: session.id, renotify: true, icon: "/static/icon.png", data: hash };
    worker().then((active) => active.showNotification(NEWS[session.status], options));
  }
}

function worker() {
  return (registration ??= register());
}

async function register() {
  const policy = window.trustedTypes?.createPolicy("worker", { createScriptURL: () => WORKER });
  const made = await navigator.serviceWorker.register(policy?.createScriptURL("") ?? WORKER);
  while (!made.active) {
    await new Promise((resume) =>
      (made.installing ?? made.waiting).addEventListener("statechange", resume, { once: true }),
    );
  }
  return made;
}

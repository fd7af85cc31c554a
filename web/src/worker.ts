// The service worker. It keeps the app's own files, so that the page opens offline, and shows pushed notifications.
// It keeps nothing of any session, and never sees the token.

/** web/build.py puts this in front of the bundle. */
declare const BUILD: { version: string; paths: string[] };

// TypeScript cannot load the types of a page and of a worker together, so the parts in use are declared here.
type Lasting = { waitUntil(work: Promise<unknown>): void };
type Page = { url: string; focused: boolean; focus(): Promise<unknown>; postMessage(hash: string): void };
type WorkerEvents = {
  install: Lasting;
  activate: Lasting;
  fetch: { request: Request; respondWith(response: Promise<Response>): void };
  push: Lasting & { data: { json(): { sessionId: string; title: string; text: string } } };
  notificationclick: Lasting & { notification: Notification };
};
type Worker = {
  addEventListener<Name extends keyof WorkerEvents>(name: Name, listener: (event: WorkerEvents[Name]) => void): void;
  skipWaiting(): Promise<void>;
  registration: ServiceWorkerRegistration;
  clients: {
    claim(): Promise<void>;
    matchAll(options: { type: "window"; includeUncontrolled: true }): Promise<Page[]>;
    openWindow(url: string): Promise<unknown>;
  };
};

const NETWORK_PATIENCE_MS = 4000;

const worker = globalThis as unknown as Worker;
const keptPaths = ["/", ...BUILD.paths];
const openPages = () => worker.clients.matchAll({ type: "window", includeUncontrolled: true });

worker.addEventListener("install", (event) => {
  event.waitUntil(caches.open(BUILD.version).then((cache) => cache.addAll(keptPaths)).then(() => worker.skipWaiting()));
});

worker.addEventListener("activate", (event) => {
  const dropOld = async () => {
    for (const name of await caches.keys()) if (name !== BUILD.version) await caches.delete(name);
    await worker.clients.claim();
  };
  event.waitUntil(dropOld());
});

worker.addEventListener("fetch", (event) => {
  const { origin, pathname } = new URL(event.request.url);
  if (origin === location.origin && keptPaths.includes(pathname)) event.respondWith(freshOrKept(pathname));
});

/** The gateway comes first, so that an upgrade shows at once. A proxy answers with an error while it is down. */
async function freshOrKept(path: string): Promise<Response> {
  const tooSlow = new AbortController();
  const timer = setTimeout(() => tooSlow.abort(), NETWORK_PATIENCE_MS);
  const fresh = await fetch(path, { signal: tooSlow.signal, redirect: "manual" }).catch(() => Response.error());
  clearTimeout(timer);
  const isDown = fresh.type === "error" || fresh.status >= 500;
  return (isDown && await caches.match(path)) || fresh;
}

worker.addEventListener("push", (event) => {
  const { sessionId, title, text } = event.data.json();
  const hash = `#/s/${sessionId}`;
  const show = async () => {
    if ((await openPages()).some((page) => page.focused && page.url.includes(hash))) return;
    const options = { body: title, tag: sessionId, renotify: true, icon: "/static/icon.png", data: hash };
    await worker.registration.showNotification(text, options);
  };
  event.waitUntil(show());
});

worker.addEventListener("notificationclick", (event) => {
  const hash: string = event.notification.data;
  const open = async () => {
    const [page] = await openPages();
    page?.postMessage(hash);
    await (page ? page.focus() : worker.clients.openWindow(`/${hash}`));
  };
  event.notification.close();
  event.waitUntil(open());
});

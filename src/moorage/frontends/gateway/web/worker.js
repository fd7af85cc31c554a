// Opens the session that a notification is about. It caches nothing, and sees no request.

addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(show(event.notification.data));
});

async function show(hash) {
  const [page] = await clients.matchAll({ type: "window", includeUncontrolled: true });
  if (!page) return clients.openWindow(`/${hash}`);
  page.postMessage(hash);
  return page.focus();
}

// Adds a key to each of the dashboard's own requests. Unlike a cookie, a service worker belongs to
// one port, so no other server on this host is ever sent the key.

const KEY = "%KEY%";

addEventListener("install", () => skipWaiting());
addEventListener("activate", (event) => event.waitUntil(clients.claim()));

addEventListener("fetch", (event) => {
  if (new URL(event.request.url).origin !== location.origin) return;
  const headers = new Headers(event.request.headers);
  headers.set("swarm-page-key", KEY);
  event.respondWith(fetch(new Request(event.request, { headers, mode: "same-origin" })));
});

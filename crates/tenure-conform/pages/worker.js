// Cache first, for good.

/**
 * The types of a worker and of a page can't be in one program, so these are the few that it needs.
 * @typedef {{request: Request, waitUntil(done: Promise<void>): void, respondWith(r: Promise<Response>): void}} Job
 * @typedef {{clients: {claim(): Promise<void>}, addEventListener(name: string, on: (job: Job) => void): void}} Scope
 */
const worker = /** @type {Scope} */ (/** @type {unknown} */ (self));

/**
 * @param {Request} request
 * @returns {Promise<Response>}
 */
async function cacheFirst(request) {
  const cache = await caches.open("app");
  const kept = await cache.match(request);
  if (kept) return kept;
  const response = await fetch(request);
  if (response.ok) await cache.put(request, response.clone());
  return response;
}

worker.addEventListener("activate", (event) => event.waitUntil(worker.clients.claim()));
worker.addEventListener("fetch", (event) => {
  if (event.request.method === "GET") event.respondWith(cacheFirst(event.request));
});

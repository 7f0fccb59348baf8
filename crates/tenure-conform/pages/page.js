// What every test page does: it fetches /result again and again, keeps a cookie of the build that
// answered, and shows what it has seen as JSON. It decides nothing.

/** @typedef {{status: number, instance: number | null, marker: string | null, source: string}} Result */

// A request costs a dev server far more than it costs the site.
const POLL_MS = location.pathname === "/" ? 700 : 200;
const bypass = location.pathname === "/bypass";
const view = {
  document: String(Math.random()),
  /** @type {Result | null} */ first: null,
  /** @type {number[]} */ shown: [],
  polls: 0,
  /** @type {string[]} */ sockets: [],
};

// Vite falls back to its own port when a proxy drops the socket, so where it leads is evidence.
window.WebSocket = class extends WebSocket {
  /** @param {ConstructorParameters<typeof WebSocket>} args */
  constructor(...args) {
    super(...args);
    this.addEventListener("message", () => view.sockets.push(new URL(this.url).host), { once: true });
  }
};

/** @returns {Promise<string>} where the browser's own log says the first result came from */
function source() {
  return new Promise((resolve) => {
    new PerformanceObserver((list) => {
      const [entry] = list.getEntriesByName(`${location.origin}/result`);
      if (entry instanceof PerformanceResourceTiming) {
        resolve(entry.workerStart > 0 ? "service-worker" : entry.transferSize > 0 ? "network" : "cache");
      }
    }).observe({ type: "resource", buffered: true });
  });
}

/** @returns {Promise<void>} */
async function comeUnderWorker() {
  const workers = navigator.serviceWorker;
  if (!workers.controller) {
    const claimed = new Promise((resolve) => workers.addEventListener("controllerchange", resolve));
    await workers.register("/app/worker.js");
    await claimed;
  }
}

/** @returns {Promise<void>} */
async function poll() {
  const response = await fetch("/result", { cache: bypass ? "reload" : "default" });
  const text = await response.text();
  const instance = response.ok && /^\d+$/.test(text) ? Number(text) : null;
  const marker = response.headers.get("Tenure-Marker");
  view.first ??= { status: response.status, instance, marker, source: await source() };
  if (instance !== null) {
    document.cookie = `build=${instance}; path=/`;
    if (view.shown.at(-1) !== instance) view.shown.push(instance);
  }
  // No cache answers a POST, so every page sends its cookies to a server at least once.
  if (view.polls === 0 && location.pathname === "/app/") await fetch("/visit", { method: "POST" });
}

/** @returns {Promise<never>} */
async function main() {
  if (document.documentElement.hasAttribute("data-worker")) await comeUnderWorker();
  for (;;) {
    // The server is away during a restart.
    await poll().catch(() => {});
    view.polls += 1;
    document.getElementById("result")?.replaceChildren(JSON.stringify(view));
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

main();

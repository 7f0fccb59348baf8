// Browsers take every name under `.localhost` for loopback. Node.js asks the system, which often does
// not, and Playwright's `request` fixture runs in Node.js.
import dns from "node:dns";

for (const resolver of [dns, dns.promises]) {
  const lookup = resolver.lookup;
  /** @type {(host: string, ...rest: unknown[]) => unknown} */
  const withLocalhost = (host, ...rest) =>
    Reflect.apply(lookup, resolver, [host.endsWith(".localhost") ? "localhost" : host, ...rest]);
  Object.assign(resolver, { lookup: withLocalhost });
}

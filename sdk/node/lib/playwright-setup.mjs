// The global set-up that `withTenure` adds to a Playwright config.
//
// Playwright tells only reporters how a run went, and `--reporter` replaces those of the config. So the binding lasts
// until the process exits, and takes its exit status.

import { realpathSync, writeSync } from "node:fs";
import { dirname } from "node:path";
import { bind } from "./binding.mjs";
import { FailedError, UnknownError, UsageError } from "./errors.mjs";
import { checked, checkedName, flagsOf, STACK } from "./options.mjs";
import { liveRecords, urlOf } from "./service.mjs";
import { openStack } from "./stack.mjs";

/** @import { Client } from "./client.mjs" */
/** @import * as Api from "./types.mjs" */
/** @typedef {{ configFile?: string, metadata: any, projects: { use: { baseURL?: string } }[] }} Config */

/** In UI mode, watch mode and an editor, one process has many runs, and its exit status is that of none. */
function isOneRun() {
  const [, , verb, ...words] = process.argv;
  return verb === "test" && !process.env.PWTEST_WATCH && !words.some((word) => /^--ui($|-)/.test(word));
}

/**
 * Gives the tests the variables that `tenure with` would, and returns each service's URL.
 * @param {Client} client
 * @param {Api.TenureRecord[]} services
 * @param {boolean | undefined} isPinned
 */
async function exportVariables(client, services, isPinned) {
  const isAddress = /^TENURE_(URL|PORT)_/;
  // The address of a service that is not bound must not reach the tests.
  for (const name of Object.keys(process.env)) {
    if (isAddress.test(name)) delete process.env[name];
  }
  const { value: variables } = await client.ask(["env"]);
  for (const name of Object.keys(variables)) {
    if (!isAddress.test(name)) process.env[name] = variables[name];
  }
  /** @type {Map<string, string>} */
  const urls = new Map();
  for (const record of services) {
    const url = isPinned ? (await client.ask(["url", "--pinned", record.id])).value.url : await urlOf(client, record);
    if (url === null) continue;
    urls.set(String(record.name), url);
    const suffix = String(record.name).toUpperCase().replace(/[-.]/g, "_");
    process.env[`TENURE_URL_${suffix}`] = url;
    const port = variables[`TENURE_PORT_${suffix}`];
    if (port) process.env[`TENURE_PORT_${suffix}`] = port;
  }
  return urls;
}

/**
 * @param {Config} config
 * @param {Map<string, string>} urls
 * @param {string | undefined} chosen
 */
function setBaseUrl(config, urls, chosen) {
  const sites = [...urls.values()].filter((url) => url.startsWith("http"));
  const url = urls.get(chosen ?? "web") ?? (!chosen && sites.length === 1 ? sites[0] : undefined);
  if (!url) throw new UsageError("no service gives `baseURL`: put one that has a URL first in the option `services`");
  const origins = sites.map((site) => new URL(site).origin);
  for (const { use } of config.projects) {
    // The run would be accepted, although another server had answered the tests.
    if (use.baseURL && URL.canParse(use.baseURL) && !origins.includes(new URL(use.baseURL).origin)) {
      throw new UsageError(`the config's baseURL ${use.baseURL} is no service of the stack: take it out`);
    }
    use.baseURL ??= url;
  }
  process.env.TENURE_PLAYWRIGHT_URL = url;
}

/**
 * The verdict comes at the exit, when the reports are written. This gets the usual failures into them.
 * @param {Client} client
 * @param {Api.TenureRecord[]} services
 */
async function requireUnchanged(client, services) {
  const now = await liveRecords(client, services);
  for (const { id, name, lease } of services) {
    if (!now.some((record) => record.id === id && record.lease?.generation === lease?.generation)) {
      throw new FailedError(`the result against ${name} is rejected: it has ended or restarted during the run`);
    }
  }
}

/** @param {() => void} step A step of the exit. */
function failRunOnError(step) {
  try {
    step();
  } catch (error) {
    process.exitCode ||= error instanceof UnknownError ? 2 : 1;
    writeSync(process.stderr.fd, `tenure: ${/** @type {Error} */ (error).message}\n`);
  }
}

/** @param {Config} config */
export default async function setUp(config) {
  // Without its options, a run that was to be pinned or fresh would pass on less evidence.
  if (!config.metadata?.tenure) throw new UsageError("the config's `metadata` was replaced: call `withTenure` last");
  /** @type {import("./playwright-types.cjs").StackOptions} */
  const options = checked(STACK, config.metadata.tenure);
  const chosen = (options.services ?? []).map(checkedName);
  const folder = realpathSync(config.configFile ? dirname(config.configFile) : ".");
  const { client, services, warnings, endSync } = await openStack(folder, "playwright", chosen);
  // They say which server may be running older code, which `fresh` is about to restart.
  if (warnings && !(options.fresh && isOneRun())) console.error(warnings);
  /** @type {Awaited<ReturnType<typeof bind>> | undefined} */
  let binding;
  let isSetUp = false;
  /** @param {number} status */
  const onExit = (status) => {
    failRunOnError(() => binding?.endSync(isSetUp ? status : 1));
    failRunOnError(endSync);
  };
  process.on("exit", onExit);

  const names = chosen.length > 0 ? chosen : services.map((record) => String(record.name));
  if (isOneRun()) {
    // With Playwright's arguments in the record, a pass of fewer tests does not make up for a failure.
    binding = await bind(client, [...names, ...flagsOf(STACK, options)], ["playwright", ...process.argv.slice(2)]);
  }
  const bound = await liveRecords(client, services);
  const named = bound.filter((record) => names.includes(String(record.name)));
  setBaseUrl(config, await exportVariables(client, named, options.pinned && isOneRun()), chosen[0]);
  isSetUp = true;

  return async () => {
    if (binding) return requireUnchanged(client, bound);
    process.off("exit", onExit);
    delete process.env.TENURE_PLAYWRIGHT_URL;
    for (const { use } of config.projects) delete use.baseURL;
    endSync();
  };
}

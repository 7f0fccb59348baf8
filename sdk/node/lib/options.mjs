// Checks the options of a call, and turns them into Tenure's flags. Tenure judges the values.

import { constants } from "node:buffer";
import { inspect } from "node:util";
import { UsageError } from "./errors.mjs";

/** @import * as Api from "./types.mjs" */

/**
 * One option: what it takes, in words and as a test, and its flags if it has any.
 * @typedef {{ takes: string, accepts: (value: any) => boolean, flags?: (value: any) => string[] }} Rule
 */
/**
 * A rule for each option of a published type, and for no other.
 * @template T
 * @typedef {{ [Name in keyof Required<T>]: Rule }} Rules
 */

/** @param {unknown} value */
const isText = (value) => typeof value === "string" && !value.includes("\0");
/** @param {unknown} value */
const isAmount = (value) => typeof value === "number" && Number.isFinite(value) && value >= 0;
/** @param {unknown} value */
const isTextOrAmount = (value) => isText(value) || isAmount(value);
/** @param {unknown} value */
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** @param {unknown} value */
function isTable(value) {
  if (!isObject(value)) return false;
  for (const [key, text] of Object.entries(/** @type {object} */ (value))) {
    if (!/^[^=\0]+$/.test(key) || (text !== undefined && !isText(text))) return false;
  }
  return true;
}

/** @type {Rule} */
const TEXT = { takes: "a string without NUL", accepts: isText };
/** @type {Rule} */
const TABLE = { takes: "an object of strings without NUL", accepts: isTable };
/** @type {Rule} */
const SIGNAL = { takes: "an AbortSignal", accepts: (value) => typeof value?.throwIfAborted === "function" };

// Each value follows an equals sign, so that one which starts with a dash is never taken for a flag.
/** @type {(flag: string) => Rule} */
const text = (flag) => ({ ...TEXT, flags: (value) => [`${flag}=${value}`] });

/** @type {(flag: string) => Rule} */
const amount = (flag) => ({ ...text(flag), takes: "a number or a string", accepts: isTextOrAmount });

/** @type {(flag: string) => Rule} */
const duration = (flag) => ({
  takes: 'a number of milliseconds, or a string such as "10m"',
  accepts: isTextOrAmount,
  // It is rounded up, because a timeout of 0 is none at all.
  flags: (value) => [typeof value === "number" ? `${flag}=${Math.ceil(value)}ms` : `${flag}=${value}`],
});

/** @type {(flag: string) => Rule} */
const toggle = (flag) => ({
  takes: "true or false",
  accepts: (value) => typeof value === "boolean",
  flags: (value) => (value ? [flag] : []),
});

/**
 * A toggle that a config file may have turned on, so `false` has to be said too.
 * @type {(flag: string) => Rule}
 */
const setting = (flag) => ({ ...toggle(flag), flags: (value) => [`${flag}=${value}`] });

/** @type {(flag: string) => Rule} */
const list = (flag) => ({
  takes: "an array",
  accepts: (value) => Array.isArray(value) && value.every(isTextOrAmount),
  flags: (/** @type {unknown[]} */ values) => values.map((value) => `${flag}=${value}`),
});

/** @param {{ [key: string]: string | undefined }} labels */
function labelFlags(labels) {
  const flags = [];
  for (const [key, value] of Object.entries(labels)) {
    if (value !== undefined) flags.push(`--label=${key}=${value}`);
  }
  return flags;
}

/** @type {Rule} */
const LABELS = { ...TABLE, flags: labelFlags };

/** @type {Rules<Api.Options>} */
const COMMON = {
  cwd: text("--cwd"),
  env: TABLE,
  grace: duration("--grace"),
  memory: amount("--memory"),
  pids: amount("--pids"),
  cpus: amount("--cpus"),
  slice: text("--slice"),
  bestEffort: setting("--best-effort"),
  fence: setting("--fence"),
  privatePorts: setting("--private-ports"),
  sharePorts: list("--share-port"),
  image: text("--image"),
  pull: toggle("--pull"),
  mounts: list("--mount"),
  publish: list("--publish"),
  network: text("--network"),
  user: text("--user"),
  workdir: text("--workdir"),
  backend: text("--backend"),
  context: text("--context"),
  namespace: text("--namespace"),
  podTemplate: text("--pod-template"),
  startTimeout: duration("--start-timeout"),
  initImage: text("--init-image"),
};

/** The defaults that say where a command runs. For `exec`, the service decides that. */
export const PLACEMENT = [
  "cwd", "privatePorts", "image", "pull", "mounts", "publish", "network", "user", "workdir",
  "backend", "context", "namespace", "podTemplate", "startTimeout", "initImage",
];

/** @type {Rules<Api.TaskDefaults>} */
const TASK = {
  ...COMMON,
  timeout: duration("--timeout"),
  maxOutput: {
    takes: `a whole number of bytes, up to ${constants.MAX_STRING_LENGTH}`,
    accepts: (value) => Number.isInteger(value) && value >= 0 && value <= constants.MAX_STRING_LENGTH,
  },
  background: {
    takes: '"kill" or "keep"',
    accepts: (value) => value === "kill" || value === "keep",
    flags: (value) => (value === "keep" ? ["--on-exit=session"] : []),
  },
};

/** @type {Rules<Api.SessionOptions>} */
export const SESSION = { ...TASK, executable: TEXT };

/** @type {Rules<Api.RunOptions>} */
export const RUN = {
  ...TASK,
  name: text("--name"),
  labels: LABELS,
  input: { takes: "a string or bytes", accepts: (value) => typeof value === "string" || ArrayBuffer.isView(value) },
  onOutput: { takes: "a function", accepts: (value) => typeof value === "function" },
  signal: SIGNAL,
};

/** @type {Rules<Api.ServeOptions>} */
export const SERVE = {
  ...COMMON,
  labels: LABELS,
  ttl: duration("--ttl"),
  port: amount("--port"),
  strictPort: toggle("--strict-port"),
  url: text("--url"),
  ready: text("--ready"),
  readyTimeout: duration("--ready-timeout"),
  health: text("--health"),
  restart: text("--restart"),
  sources: list("--sources"),
  reloads: toggle("--reloads"),
  watch: toggle("--watch"),
  signal: SIGNAL,
};

/** @type {Rules<Api.BoundOptions>} */
export const BOUND = { name: text("--name"), fresh: toggle("--fresh") };

/** @type {Rules<import("./playwright-types.cjs").StackOptions>} */
export const STACK = {
  services: { takes: "an array of names", accepts: (value) => Array.isArray(value) && value.every(isText) },
  pinned: toggle("--pinned"),
  fresh: toggle("--fresh"),
};

export const LOGS = { tail: amount("--tail") };

/**
 * Gives the options, with each default that these rules know and that was not overridden.
 * @template {object} T
 * @param {{ [name: string]: Rule }} rules
 * @param {T} options
 * @param {Api.SessionOptions} defaults
 * @returns {T}
 */
export function checked(rules, options, defaults = {}) {
  if (!isObject(options)) throw new UsageError(`the options must be an object, and not ${inspect(options)}`);
  /** @type {{ [name: string]: any }} */
  const all = {};
  for (const [name, value] of Object.entries(defaults)) {
    if (Object.hasOwn(rules, name)) all[name] = value;
  }
  for (const [name, value] of Object.entries(options)) {
    if (!Object.hasOwn(rules, name)) {
      throw new UsageError(`there is no option '${name}' here; there are ${Object.keys(rules).join(", ")}`);
    }
    if (value === undefined) continue;
    // The value is not shown, since it may be a secret.
    if (!rules[name].accepts(value)) throw new UsageError(`the option '${name}' takes ${rules[name].takes}`);
    all[name] = name === "env" ? { ...all.env, ...value } : value;
  }
  return /** @type {T} */ (all);
}

/**
 * @param {{ [name: string]: Rule }} rules
 * @param {{ [name: string]: any }} options As `checked` gave them.
 */
export function flagsOf(rules, options, isExec = false) {
  const flags = [];
  for (const [name, value] of Object.entries(options)) {
    flags.push(...(rules[name].flags?.(value) ?? []));
  }
  // A container gets only the variables that are named. Their values stay off the command line.
  if (options.image || isExec) {
    for (const [name, value] of Object.entries(options.env ?? {})) {
      if (value !== undefined) flags.push(`--env=${name}`);
    }
  }
  return flags;
}

/** @param {Api.Command} command */
export function wordsOf(command) {
  const words = typeof command === "string" ? ["/bin/sh", "-c", command] : command;
  if (!Array.isArray(words) || !words.every(isText)) {
    throw new UsageError("a command is a string or an array of strings, without NUL");
  }
  return /** @type {string[]} */ (words);
}

/** @param {unknown} name */
export function checkedName(name) {
  // Tenure would take this one for a flag. It judges the rest of the name itself.
  if (!isText(name) || String(name).startsWith("-")) {
    throw new UsageError(`${inspect(name)} is no name: use letters, digits, '.', '_' and '-'`);
  }
  return String(name);
}

const UNITS = new Map(Object.entries({ ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 }));

/** @param {Api.Duration} value A duration that the library itself has to wait for. */
export function millisecondsOf(value) {
  if (isAmount(value)) return Number(value);
  if (typeof value === "string" && /^\d+(\.\d+)?$/.test(value)) return Number(value) * 1000;
  if (typeof value !== "string" || !/^(\d+(\.\d+)?(ms|s|m|h|d))+$/.test(value)) {
    throw new UsageError(`${inspect(value)} is no duration: give milliseconds, or a string such as "1m30s"`);
  }
  let total = 0;
  for (const [, count, unit] of value.matchAll(/([\d.]+)([a-z]+)/g)) total += Number(count) * Number(UNITS.get(unit));
  return total;
}

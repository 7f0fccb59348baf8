// Starts the executable, and reads its JSON.

import { spawn, spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { errorFrom, ExecutableNotFoundError, InternalError, UnknownError, UsageError } from "./errors.mjs";

/** @import { Readable } from "node:stream" */
/** @import * as Api from "./types.mjs" */

/** These verbs need no folder of the session's, so they work after a command has removed that. */
const ANYWHERE = ["ps", "stop", "logs", "report", "session end", "wait"];

/** @typedef {{ env?: Api.Options["env"], folder?: string }} Setting A call's variables, and where Tenure is started. */

/**
 * Gives undefined if the text is no JSON.
 * @param {string} text
 */
export function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/**
 * Gives a function that returns what the stream has had so far.
 * @param {Readable | null} stream
 */
export function collect(stream) {
  let text = "";
  stream?.setEncoding("utf8").on("data", (more) => (text += more));
  return () => text;
}

/**
 * What a call with `--json` has given: a value, an error, or for a start that failed, both.
 * @param {number | null} status
 * @param {string} stdout
 * @param {string} stderr
 * @returns {{ status: number | null, value: any, messages: string }}
 */
function answerOf(status, stdout, stderr) {
  const lines = stderr.trimEnd().split("\n");
  const error = status === 0 ? undefined : parsed(lines[lines.length - 1])?.error;
  const value = parsed(stdout);
  if (value !== undefined) return { status, value, messages: error?.message ?? stderr.trim() };
  if (error) throw errorFrom(error);
  throw new UnknownError(`tenure ended with no answer (status ${status}). ${stderr}`.trim());
}

/** One executable and one state folder, and the session that calls are made in. */
export class Client {
  /** The flag that names the session. Without it, calls are made in the caller's own. */
  sessionFlags = /** @type {string[]} */ ([]);
  #executable;
  #folder;
  /** The session's option `env`. */
  #added;
  /** All the variables of the first call. */
  #first;
  /** @type {string | undefined} The state folder in the temp folder, if the session is there. */
  #spareFolder;

  /**
   * @param {string} executable
   * @param {Api.Options} options
   */
  constructor(executable, { cwd, env = {} }) {
    this.#executable = executable;
    this.#folder = cwd;
    this.#added = env;
    this.#first = { ...process.env, ...env };
    if (this.#first.TENURE_HOME) this.#first.TENURE_HOME = resolve(this.#first.TENURE_HOME);
  }

  /** @param {string} name A session that exists. Later calls are made in it. */
  enter(name) {
    this.sessionFlags = [`--session=${name}`];
    // Tenure goes on to the temp folder if it can't use the usual one.
    const spare = resolve(this.#first.TMPDIR || "/tmp", `tenure-${process.geteuid?.()}`);
    if (existsSync(resolve(spare, "sessions", name))) this.#spareFolder = spare;
  }

  /**
   * The state folder and the caller's session stay those of the first call. A command that gets another `HOME` or
   * `TMPDIR` would otherwise be started where the session's end does not look.
   * @param {Api.Options["env"]} added
   */
  #environment(added) {
    const { TENURE_HOME, TENURE_SESSION, HOME, TMPDIR } = this.#first;
    /** @type {NodeJS.ProcessEnv} */
    const env = { ...process.env, ...this.#added, ...added, TENURE_HOME, TENURE_SESSION };
    if (!TENURE_HOME && (env.HOME !== HOME || (this.#spareFolder && env.TMPDIR !== TMPDIR))) {
      env.TENURE_HOME = this.#spareFolder ?? resolve(HOME || homedir(), ".local/state/tenure");
    }
    if (added?.TENURE_HOME && resolve(added.TENURE_HOME) !== env.TENURE_HOME) {
      throw new UsageError("a session has one state folder: give TENURE_HOME to the session, and not to a call");
    }
    return env;
  }

  /** @param {unknown} cause What `spawn` has thrown or emitted. */
  spawnError(cause) {
    const { code, message } = /** @type {NodeJS.ErrnoException} */ (cause);
    if (cause instanceof UsageError) return cause;
    if (code === "E2BIG") return new UsageError("the command or a variable is too long: pass it as `input`", { cause });
    if (code === "ENOTDIR" || (this.#folder && !existsSync(this.#folder))) {
      return new UsageError(`there is no folder ${this.#folder}`, { cause });
    }
    const Class = code === "ENOENT" ? ExecutableNotFoundError : InternalError;
    return new Class(`can't start ${this.#executable}: ${message}`, { cause });
  }

  /**
   * Each call has an OS session of its own. A Ctrl-C or a kill of this process's group then leaves Tenure to clean up.
   * @param {string[]} words
   * @param {import("node:child_process").StdioOptions} stdio
   * @param {Setting} setting
   */
  spawn(words, stdio, { env, folder = this.#folder }) {
    try {
      return spawn(this.#executable, words, { stdio, cwd: folder, env: this.#environment(env), detached: true });
    } catch (error) {
      throw this.spawnError(error);
    }
  }

  /** @param {string} verb */
  #folderFor(verb) {
    const isLost = ANYWHERE.includes(verb) && this.#folder !== undefined && !existsSync(this.#folder);
    return isLost ? "/" : this.#folder;
  }

  /**
   * Runs a verb with `--json`. An abort interrupts it, and waits for its exit.
   * @param {string[]} words
   * @param {Pick<Api.ServeOptions, "env" | "signal">} options
   */
  async ask([verb, ...rest], { env, signal } = {}) {
    signal?.throwIfAborted();
    const words = [...verb.split(" "), "--json", ...this.sessionFlags, ...rest];
    const child = this.spawn(words, ["ignore", "pipe", "pipe"], { env, folder: this.#folderFor(verb) });
    const stdout = collect(child.stdout);
    const stderr = collect(child.stderr);
    const interrupt = () => child.kill();
    signal?.addEventListener("abort", interrupt);
    const status = await new Promise((resolve, reject) => {
      child.on("close", resolve);
      child.on("error", (error) => reject(this.spawnError(error)));
    }).finally(() => signal?.removeEventListener("abort", interrupt));
    if (status !== 0) signal?.throwIfAborted();
    return answerOf(status, stdout(), stderr());
  }

  /**
   * Blocks until a workload has ended, and gives its record. This is for an `exit` handler, which has no event loop.
   * @param {string} id
   * @returns {Api.TenureRecord}
   */
  waitSync(id) {
    const words = ["wait", "--json", ...this.sessionFlags, id];
    const options = { cwd: this.#folderFor("wait"), env: this.#environment({}) };
    const { status, stdout, stderr, error } = spawnSync(this.#executable, words, options);
    if (error) throw this.spawnError(error);
    return answerOf(status, String(stdout), String(stderr)).value[0];
  }
}

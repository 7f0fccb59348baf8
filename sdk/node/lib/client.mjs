// Starts the executable, and reads its JSON and its events.

import { spawn, spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { errorFrom, ExecutableNotFoundError, InternalError, UnknownError, UsageError } from "./errors.mjs";

/** @import { ChildProcess } from "node:child_process" */
/** @import { Readable } from "node:stream" */
/** @import * as Api from "./types.mjs" */

/** The flag of a `Workload`. Its events go to the descriptor after stderr. */
export const EVENTS = "--events=/dev/fd/3";

/** These verbs need no folder of the session's, so they work after a command has removed that. */
const ANYWHERE = ["ps", "stop", "logs", "report", "session end"];

/** @typedef {{ env?: Api.Options["env"], folder?: string }} Setting A call's variables, and where Tenure is started. */

/** @param {string} text */
function parsed(text) {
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
 * @returns {{ status: number | null, value: any, words: string }}
 */
function answerOf(status, stdout, stderr) {
  const lines = stderr.trimEnd().split("\n");
  const error = status === 0 ? undefined : parsed(lines[lines.length - 1])?.error;
  const value = parsed(stdout);
  if (value !== undefined) return { status, value, words: error?.message ?? stderr.trim() };
  if (error) throw errorFrom(error);
  throw new UnknownError(`tenure ended with no answer (status ${status}). ${stderr}`.trim());
}

/** One executable and one state folder, and the session that calls are made in. */
export class Client {
  /** The flag that names the session. Without it, calls are made in the caller's own. */
  sessionFlags = /** @type {string[]} */ ([]);
  #executable;
  #folder;
  #added;
  #first;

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

  /**
   * The state folder and the caller's session stay those of the first call. A command that gets another `HOME` would
   * otherwise be started where the session's end does not look.
   * @param {Api.Options["env"]} added
   */
  #environment(added) {
    const { TENURE_HOME, TENURE_SESSION, HOME } = this.#first;
    /** @type {NodeJS.ProcessEnv} */
    const env = { ...process.env, ...this.#added, ...added, TENURE_HOME, TENURE_SESSION };
    if (!TENURE_HOME && env.HOME !== HOME) env.TENURE_HOME = resolve(HOME || homedir(), ".local/state/tenure");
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

  /**
   * Runs a verb with `--json`. An abort interrupts it, and waits for its exit.
   * @param {string[]} words
   * @param {Pick<Api.ServeOptions, "env" | "signal">} options
   */
  async ask([verb, ...rest], { env, signal } = {}) {
    signal?.throwIfAborted();
    const words = [...verb.split(" "), "--json", ...this.sessionFlags, ...rest];
    const isLost = ANYWHERE.includes(verb) && this.#folder !== undefined && !existsSync(this.#folder);
    const child = this.spawn(words, ["ignore", "pipe", "pipe"], { env, folder: isLost ? "/" : this.#folder });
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
    const options = { cwd: this.#folder, env: this.#environment({}) };
    const { status, stdout, stderr, error } = spawnSync(this.#executable, words, options);
    if (error) throw this.spawnError(error);
    return answerOf(status, String(stdout), String(stderr)).value[0];
  }
}

/** A call of Tenure that runs a command and has the flag `EVENTS`. */
export class Workload {
  /** @type {ChildProcess} */
  child;
  /** @type {Promise<string | null>} Its id, or null if the command never ran. */
  started;
  /** @type {Promise<Api.TenureRecord>} It settles when Tenure has exited, and rejects if there is no record. */
  ended;
  /** Whether the executable has sent any event. */
  hasSpoken = false;

  /**
   * @param {Client} client
   * @param {string[]} words
   * @param {(number | "pipe" | "ignore")[]} stdio
   * @param {Setting} setting
   */
  constructor(client, words, stdio, setting = {}) {
    const child = client.spawn(words, [...stdio, "pipe"], setting);
    this.child = child;
    /** @type {(id: string | null) => void} */
    let onStarted = () => {};
    this.started = new Promise((resolve) => (onStarted = resolve));
    const exited = new Promise((resolve, reject) => {
      child.on("exit", resolve);
      child.on("error", (error) => reject(client.spawnError(error)));
    });
    // If only the process that was spawned is killed, its keeper cleans up and sends the last event afterwards.
    this.ended = Promise.all([this.#lastEvent(onStarted), exited]).then(([last]) => {
      if (last?.event === "ended") return last.record;
      if (last) throw errorFrom(last.error);
      throw new UnknownError(`tenure ended with no record (${child.signalCode ?? `status ${child.exitCode}`})`);
    });
    const neverStarted = () => onStarted(null);
    this.ended.then(neverStarted, neverStarted);
    // A reader that has gone is seen in the record.
    child.stdin?.on("error", () => {});
  }

  /**
   * @param {(id: string) => void} onStarted
   * @returns {Promise<any>}
   */
  #lastEvent(onStarted) {
    // Node leaves `stdio` out if it has run out of descriptors.
    const events = /** @type {Readable | undefined} */ (this.child.stdio?.[3]);
    let pending = "";
    return new Promise((resolve) => {
      events?.on("error", () => resolve(undefined));
      events?.on("close", () => resolve(undefined));
      events?.setEncoding("utf8").on("data", (text) => {
        const lines = (pending + text).split("\n");
        pending = lines.pop() ?? "";
        for (const line of lines) {
          const event = parsed(line);
          this.hasSpoken = true;
          if (event?.event === "started") onStarted(event.id);
          if (event?.event === "ended" || event?.event === "error") {
            resolve(event);
            events.destroy();
          }
        }
      });
    });
  }

  /** @param {boolean} isWanted Whether Node is to stay alive for this call. */
  keepAlive(isWanted) {
    for (const handle of [this.child, ...this.child.stdio]) {
      const counted = /** @type {import("node:net").Socket | null} */ (handle);
      if (isWanted) counted?.ref();
      else counted?.unref();
    }
  }

  /** Resolves with the first line of stdout, or with null if that ends without one. */
  firstLine() {
    const { stdout } = this.child;
    const text = collect(stdout);
    return /** @type {Promise<string | null>} */ (
      new Promise((resolve) => {
        if (!stdout) resolve(null);
        stdout?.on("close", () => resolve(null));
        stdout?.on("data", () => {
          if (text().includes("\n")) resolve(text().split("\n")[0]);
        });
      })
    );
  }
}

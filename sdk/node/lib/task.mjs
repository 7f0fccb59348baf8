// One `tenure run` or `tenure exec`: its output, its result and its cancellation.

import { closeSync } from "node:fs";
import { requireClean } from "./errors.mjs";
import { flagsOf, RUN, wordsOf } from "./options.mjs";
import { openInput, OutputPipe } from "./pipes.mjs";
import { decode, Excerpt, Splitter } from "./text.mjs";
import { EVENTS, Workload } from "./workload.mjs";

/** @import { Client } from "./client.mjs" */
/** @import * as Api from "./types.mjs" */
/** @typedef {{ stdin?: number, stdout?: number }} Files Open files, in place of `input` or of the pipe. */

const DEFAULT_MAX_OUTPUT = 1024 * 1024;
/** Tenure's exit status for missing evidence. */
const UNKNOWN = 2;

export class Task {
  /** @type {Workload} */
  workload;
  /** @type {OutputPipe} */
  pipe;
  /** @type {Promise<Api.Result>} */
  result;
  #client;
  #options;
  #limit;
  #splitter = new Splitter();
  #output;
  /** @type {Excerpt | undefined} */
  #unread;
  /** @type {{ reason: unknown } | undefined} Why the task was cancelled. */
  #cancelled;
  /** @type {Promise<void> | undefined} */
  #stopping;
  /** How many promises of `onOutput` have not settled. */
  #pending = 0;
  #waitsForReader = true;
  #onIdle = () => {};

  /**
   * @param {Client} client
   * @param {string[]} verb
   * @param {Api.Command} command
   * @param {Api.RunOptions} options As `checked` gave them.
   * @param {boolean} isJob A job's output is also kept for `read`.
   * @param {Files} files
   */
  constructor(client, verb, command, options, isJob, files) {
    const given = flagsOf(RUN, options, verb[0] === "exec");
    const flags = ["--quiet", "--die-with-parent", EVENTS, ...client.sessionFlags, ...given];
    const words = [...verb, ...flags, "--", ...wordsOf(command)];
    options.signal?.throwIfAborted();
    this.#client = client;
    this.#options = options;
    this.#limit = options.maxOutput ?? DEFAULT_MAX_OUTPUT;
    this.#output = new Excerpt(this.#limit);
    if (isJob) this.#unread = new Excerpt(this.#limit);
    this.pipe = new OutputPipe((bytes) => this.#deliver(this.#splitter.take(bytes)));
    const { writer } = this.pipe;
    let input;
    try {
      if (options.input !== undefined) input = openInput(options.input);
      const stdin = files.stdin ?? input ?? "ignore";
      this.workload = new Workload(client, words, [stdin, files.stdout ?? writer, writer], { env: options.env });
    } catch (error) {
      this.pipe.close();
      throw error;
    } finally {
      closeSync(writer);
      if (input !== undefined) closeSync(input);
    }
    this.result = this.#finish();
    // Nobody has to wait for a job.
    this.result.catch(() => {});
  }

  /** @param {Buffer} bytes */
  #deliver(bytes) {
    if (bytes.length === 0) return;
    this.#output.add(bytes);
    this.#unread?.add(bytes);
    const { onOutput } = this.#options;
    if (!onOutput || this.#cancelled) return;
    try {
      const returned = /** @type {PromiseLike<unknown> | undefined} */ (onOutput(decode(bytes)));
      if (typeof returned?.then === "function") this.#pauseFor(returned);
    } catch (error) {
      this.#cancel(error);
    }
  }

  /**
   * The command waits for a slow reader, so that output does not pile up in memory.
   * @param {PromiseLike<unknown>} promise
   */
  async #pauseFor(promise) {
    this.#pending++;
    if (this.#waitsForReader) this.pipe.pause();
    try {
      await promise;
    } catch (error) {
      this.#cancel(error);
    }
    if (--this.#pending > 0) return;
    this.pipe.resume();
    this.#onIdle();
  }

  /** @param {unknown} reason */
  #cancel(reason) {
    this.#cancelled ??= { reason };
    this.stop();
  }

  /** Asks for the whole tree to be ended. `result` says how that went. */
  stop() {
    this.#stopping ??= this.#askToStop();
    this.ignoreSlowReader();
  }

  /** From here on nothing waits for `onOutput`, which may itself be waiting for the task's end. */
  ignoreSlowReader() {
    this.#waitsForReader = false;
    this.pipe.resume();
    this.#onIdle();
  }

  async #askToStop() {
    const { child, started } = this.workload;
    const id = await started;
    if (id === null || child.exitCode !== null || child.signalCode !== null) return;
    // If the request can't be made, as without a state folder, a signal ends the tree too.
    await this.#client.ask(["stop", id]).catch(() => child.kill());
  }

  async #finish() {
    const { signal, background } = this.#options;
    const abort = () => this.#cancel(signal?.reason);
    signal?.addEventListener("abort", abort);
    let record;
    try {
      record = await this.workload.ended.finally(() => this.pipe.drain());
      this.#deliver(this.#splitter.rest);
      if (this.#pending > 0 && this.#waitsForReader) {
        await new Promise((resolve) => (this.#onIdle = () => resolve(null)));
      }
    } finally {
      signal?.removeEventListener("abort", abort);
    }
    await this.#stopping;
    if (this.#cancelled) {
      // The command may have exited just before, and left its tree to the session. A service that it has asked for stays.
      for (const { id, name } of background === "keep" ? record.retained : []) {
        if (name !== "background") continue;
        requireClean((await this.#client.ask(["stop", id])).value, "what a cancelled command had left");
      }
      requireClean(record, "a cancelled command");
      throw this.#cancelled.reason;
    }
    return {
      ok: record.outcome === "succeeded" && record.cleanup?.state === "clean" && record.tenure_exit === 0,
      exitCode: record.tenure_exit ?? UNKNOWN,
      outcome: record.outcome,
      output: this.#output.text(),
      truncated: this.#output.truncated,
      record,
    };
  }

  read() {
    const text = this.#unread?.text() ?? "";
    this.#unread = new Excerpt(this.#limit);
    return text;
  }
}

// A session, and the calls that start work in it.

import { randomUUID } from "node:crypto";
import { resolve } from "node:path";
import { DeniedError, requireClean } from "./errors.mjs";
import { endAtExit, hold } from "./holder.mjs";
import { Job } from "./job.mjs";
import { checked, checkedName, flagsOf, PLACEMENT, RUN, SERVE, SESSION, wordsOf } from "./options.mjs";
import { requireStarted, Service, urlOf } from "./service.mjs";
import { Task } from "./task.mjs";

/** @import * as Api from "./types.mjs" */

/** The label by which a cancelled `serve` tells its own start from another of that name. */
const START = "tenure.start";

/** @implements {Api.Session} */
class Session {
  name;
  #holder;
  #client;
  #defaults;
  /** @type {Set<Task>} The tasks that have no result yet, or whose output is still held open. */
  #tasks = new Set();
  /** @type {Promise<void> | undefined} */
  #ending;

  /**
   * @param {import("./holder.mjs").Holder} holder
   * @param {Api.SessionOptions} defaults
   */
  constructor(holder, defaults) {
    this.name = holder.name;
    this.#holder = holder;
    this.#client = holder.client;
    this.#defaults = defaults;
  }

  #requireOpen() {
    if (this.#ending) throw new DeniedError(`the session ${this.name} has ended: start another`);
  }

  /**
   * @param {string[]} verb
   * @param {Api.Command} command
   * @param {Api.RunOptions} options As `checked` gave them.
   * @param {import("./task.mjs").Files} files
   */
  #spawn(verb, command, options, isJob = false, files = {}) {
    this.#requireOpen();
    const task = new Task(this.#client, verb, command, options, isJob, files);
    this.#tasks.add(task);
    const forget = () => task.pipe.onClose(() => this.#tasks.delete(task));
    task.result.then(forget, forget);
    return task;
  }

  /**
   * @param {Api.Command} command
   * @param {Api.RunOptions} options
   */
  async run(command, options = {}) {
    return this.#spawn(["run"], command, checked(RUN, options, this.#defaults)).result;
  }

  /**
   * @param {Api.Command} command
   * @param {Api.RunOptions} options
   */
  async start(command, options = {}) {
    const task = this.#spawn(["run"], command, checked(RUN, options, this.#defaults), true);
    // A refusal is thrown here. A command that was not found is a result, as for `run`.
    const id = (await task.workload.started) ?? (await task.result).record.id;
    return new Job(task, id);
  }

  /** @type {import("./service.mjs").Exec} */
  #exec = async (id, command, options, files) => {
    const defaults = Object.entries(this.#defaults).filter(([name]) => !PLACEMENT.includes(name));
    return this.#spawn(["exec", id], command, checked(RUN, options, Object.fromEntries(defaults)), false, files).result;
  };

  /** @param {Api.TenureRecord} record */
  async #service(record) {
    return new Service(this.#client, this.#exec, record, await urlOf(this.#client, record));
  }

  /**
   * @param {string} name
   * @param {Api.Command} command
   * @param {Api.ServeOptions} options
   */
  async serve(name, command, options = {}) {
    this.#requireOpen();
    const all = checked(SERVE, options, this.#defaults);
    const { signal } = all;
    const start = randomUUID();
    if (signal) all.labels = { ...all.labels, [START]: start };
    const words = ["serve", checkedName(name), ...flagsOf(SERVE, all), "--", ...wordsOf(command)];
    signal?.throwIfAborted();
    let answer;
    try {
      answer = await this.#client.ask(words, all);
    } catch (error) {
      if (signal?.aborted) await this.#stopStart(start);
      throw error;
    }
    return this.#service(requireStarted(answer));
  }

  /**
   * An interrupted `serve` exits before its tree is gone, and leaves a service that has only just become ready.
   * @param {string} start
   */
  async #stopStart(start) {
    /** @type {Api.TenureRecord[]} */
    const live = (await this.#client.ask(["ps"])).value;
    for (const { id, labels } of live) {
      if (labels[START] === start) requireClean((await this.#client.ask(["stop", id])).value, "a cancelled start");
    }
  }

  /** @param {string[]} names */
  async up(...names) {
    this.#requireOpen();
    const { privatePorts, sharePorts } = this.#defaults;
    const flags = flagsOf(SERVE, checked(SERVE, { privatePorts, sharePorts }));
    /** @type {Api.TenureRecord[]} */
    const records = requireStarted(await this.#client.ask(["up", ...flags, ...names.map(checkedName)]));
    /** @type {{ [name: string]: Service }} */
    const services = {};
    for (const record of records) {
      if (record.kind === "service") services[String(record.name)] = await this.#service(record);
    }
    return services;
  }

  /** @returns {Promise<Api.Report>} */
  async report() {
    return (await this.#client.ask(["report"])).value;
  }

  end() {
    this.#ending ??= this.#end();
    return this.#ending;
  }

  async #end() {
    // A command that is blocked on its output could not use its grace period.
    for (const task of this.#tasks) task.ignoreSlowReader();
    try {
      await this.#holder.end();
    } finally {
      // A task that was only just spawned may not have joined the session yet.
      for (const task of this.#tasks) task.stop();
      for (const task of this.#tasks) {
        await task.result.catch(() => {});
        task.pipe.close();
      }
    }
  }

  [Symbol.asyncDispose]() {
    return this.end();
  }
}

/**
 * @param {string} title
 * @param {Api.SessionOptions} options
 * @returns {Promise<Api.Session>}
 */
export async function session(title = "", options = {}) {
  const defaults = checked(SESSION, options);
  if (defaults.cwd !== undefined) defaults.cwd = resolve(defaults.cwd);
  return new Session(endAtExit(await hold(title, defaults)), defaults);
}

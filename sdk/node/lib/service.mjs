// A service that `serve` or `up` has started.

import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { bind } from "./binding.mjs";
import { download, upload } from "./copy.mjs";
import { FailedError, requireClean, UsageError } from "./errors.mjs";
import { BOUND, checked, flagsOf, LOGS } from "./options.mjs";

/** @import { Client } from "./client.mjs" */
/** @import * as Api from "./types.mjs" */
/** @import { Files } from "./task.mjs" */
/** @typedef {(id: string, command: Api.Command, options: Api.RunOptions, files?: Files) => Promise<Api.Result>} Exec */

let blocks = 0;

/**
 * Gives what `serve`, `restart` or `up` has printed, and throws if it has failed.
 * @param {Awaited<ReturnType<Client["ask"]>>} answer
 */
export function requireStarted({ status, value, messages }) {
  if (status === 0) return value;
  /** @type {Api.TenureRecord[]} */
  const records = [value].flat();
  const record = records.find(({ outcome }) => !["running", "succeeded", "stopped"].includes(outcome)) ?? records[0];
  throw new FailedError(messages || `${record?.name} did not start: ${record?.reason ?? record?.outcome}`, { record });
}

/**
 * The URL at which this process reaches a service, or null.
 * @param {Client} client
 * @param {Api.TenureRecord} record
 * @returns {Promise<string | null>}
 */
export async function urlOf(client, record) {
  const url = record.lease?.url ?? null;
  // A record has stars for a password. In a private network it has the address inside, which out here is a stranger's.
  if (url !== null && !url.includes("***") && !record.containment.private_ports) return url;
  try {
    return (await client.ask(["url", record.id])).value.url;
  } catch (error) {
    if (error instanceof FailedError) return null;
    throw error;
  }
}

/**
 * The records of these services as they run now. They are not found by id, since a changed definition is a new start.
 * @param {Client} client
 * @param {Api.TenureRecord[]} services
 */
export async function liveRecords(client, services) {
  /** @param {Api.TenureRecord} record */
  const key = (record) => JSON.stringify([record.kind, record.session, record.name, record.place]);
  const wanted = new Set(services.map(key));
  /** @type {Api.TenureRecord[]} */
  const live = (await client.ask(["ps", "--all"])).value;
  return live.filter((record) => record.outcome === "running" && wanted.has(key(record)));
}

/** @implements {Api.Service} */
export class Service {
  name;
  record;
  #url;
  #client;
  #exec;

  /**
   * @param {Client} client
   * @param {Exec} exec
   * @param {Api.TenureRecord} record
   * @param {string | null} url
   */
  constructor(client, exec, record, url) {
    this.name = record.name ?? record.id;
    this.record = record;
    this.#url = url;
    this.#client = client;
    this.#exec = exec;
  }

  get id() {
    return this.record.id;
  }

  get url() {
    if (this.#url !== null) return this.#url;
    throw new FailedError(`${this.name} has no address that this process can reach`, { record: this.record });
  }

  /** @param {Api.TenureRecord} record */
  async #update(record) {
    this.#url = await urlOf(this.#client, record);
    this.record = record;
  }

  /** The file that defines the service, if one does. */
  get #file() {
    return /** @type {string | undefined} */ (this.record.labels["tenure.config"]);
  }

  /** An entry whose definition has changed is started anew with another id, also by a call for another service. */
  async #currentId() {
    if (this.#file === undefined || this.record.outcome !== "running") return this.id;
    const [record] = await liveRecords(this.#client, [this.record]);
    return record?.id ?? this.id;
  }

  /** @param {string[]} flags */
  #bind(flags) {
    // The number keeps a block that passes from making up for another that has failed.
    const description = [`block ${++blocks}`];
    const file = this.#file;
    if (file === undefined || !existsSync(file)) return bind(this.#client, [this.id, ...flags], description);
    // `with` may itself give the entry another id. Its name lasts, and means this service in the file's folder.
    return bind(this.#client, [this.name, ...flags], description, dirname(file));
  }

  /**
   * There is no form for `await using`. That would not learn that its block threw, and would record a pass.
   * @template T
   * @param {() => T | PromiseLike<T>} block
   * @param {Api.BoundOptions} options
   * @returns {Promise<T>}
   */
  async bound(block, options = {}) {
    if (typeof block !== "function") throw new UsageError("`bound` takes a function, which it calls while it watches");
    const binding = await this.#bind(flagsOf(BOUND, checked(BOUND, options)));
    let value;
    try {
      // `with` first restarts a service that is stale, which may then have another port.
      const [record] = await liveRecords(this.#client, [this.record]);
      if (!record) throw new FailedError(`${this.name} is not running`, { record: this.record });
      await this.#update(record);
      value = await block();
    } catch (error) {
      await binding.end(false);
      throw error;
    }
    await binding.end(true);
    return value;
  }

  /**
   * @param {Api.Command} command
   * @param {Api.RunOptions} options
   */
  async exec(command, options = {}) {
    return this.#exec(await this.#currentId(), command, options);
  }

  /** @type {import("./copy.mjs").Run} */
  #runWithFiles = async (command, files) => this.#exec(await this.#currentId(), command, {}, files);

  /**
   * @param {string} source
   * @param {string} target
   */
  upload(source, target) {
    return upload(this.#runWithFiles, source, target);
  }

  /**
   * @param {string} source
   * @param {string} target
   */
  download(source, target) {
    return download(this.#runWithFiles, source, target);
  }

  /** @param {{ tail?: number }} options */
  async logs(options = {}) {
    const flags = flagsOf(LOGS, checked(LOGS, options));
    const { value } = await this.#client.ask(["logs", ...flags, await this.#currentId()]);
    return /** @type {string[]} */ (value.lines).map((line) => `${line}\n`).join("");
  }

  async restart() {
    await this.#update(requireStarted(await this.#client.ask(["restart", await this.#currentId()])));
  }

  async stop() {
    this.record = (await this.#client.ask(["stop", await this.#currentId()])).value;
    // The port is free for a stranger now.
    this.#url = null;
    requireClean(this.record, this.name);
    return this.record;
  }

  async [Symbol.asyncDispose]() {
    await this.stop();
  }
}

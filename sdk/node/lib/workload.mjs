// A call of Tenure that runs a command, and its events.

import { collect, parsed } from "./client.mjs";
import { errorFrom, UnknownError } from "./errors.mjs";

/** @import { ChildProcess } from "node:child_process" */
/** @import { Readable } from "node:stream" */
/** @import { Client, Setting } from "./client.mjs" */
/** @import * as Api from "./types.mjs" */

/** The flag of a `Workload`. Its events go to the descriptor after stderr. */
export const EVENTS = "--events=/dev/fd/3";

/** The call must have the flag `EVENTS`. */
export class Workload {
  /** @type {ChildProcess} */
  child;
  /** @type {Promise<string | null>} Its id, or null if the command never ran. */
  started;
  /** @type {Promise<Api.TenureRecord>} It settles when Tenure has exited, and rejects if there is no record. */
  ended;
  hasSentEvent = false;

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
          this.hasSentEvent = true;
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

// A task that runs while its caller does something else.

import { requireClean } from "./errors.mjs";
import { millisecondsOf } from "./options.mjs";

/** @import { Task } from "./task.mjs" */
/** @import * as Api from "./types.mjs" */

/** A timer for any longer would fire at once. */
const LONGEST_TIMER = 2 ** 31 - 1;

/** @implements {Api.Job} */
export class Job {
  #task;
  /** @type {Set<() => void>} */
  #waiters = new Set();
  #hasEnded = false;

  /**
   * @param {Task} task
   * @param {string} id
   */
  constructor(task, id) {
    this.id = id;
    this.#task = task;
    // A race of promises would keep each wait that timed out in memory until the job ends.
    const wakeAll = () => {
      this.#hasEnded = true;
      for (const wake of this.#waiters) wake();
    };
    task.result.then(wakeAll, wakeAll);
  }

  read() {
    return this.#task.read();
  }

  /**
   * @overload
   * @returns {Promise<Api.Result>}
   */
  /**
   * @overload
   * @param {Api.Duration | undefined} timeout
   * @returns {Promise<Api.Result | null>}
   */
  /** @param {Api.Duration} [timeout] */
  async wait(timeout) {
    if (timeout === undefined) return this.#task.result;
    for (let left = millisecondsOf(timeout); left >= 0 && !this.#hasEnded; left -= LONGEST_TIMER) {
      await new Promise((resolve) => {
        const wake = () => {
          clearTimeout(timer);
          this.#waiters.delete(wake);
          resolve(null);
        };
        const timer = setTimeout(wake, Math.min(left, LONGEST_TIMER));
        this.#waiters.add(wake);
      });
    }
    return this.#hasEnded ? this.#task.result : null;
  }

  stop() {
    this.#task.stop();
    return this.#task.result;
  }

  async [Symbol.asyncDispose]() {
    const { record } = await this.stop();
    requireClean(record, "a job");
  }
}

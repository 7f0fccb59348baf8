// Reads a pipe in a worker thread.
//
// A `Socket` closes its descriptor without telling the worker. At its exit the worker would close that number again,
// which by then is some other file's. So there this takes the socket's place, and looks at the pipe on a timer.

import { EventEmitter } from "node:events";
import { closeSync } from "node:fs";

const LONGEST_PAUSE_MS = 20;
/** A pipe that keeps filling gets this many reads before other work has its turn. */
const READS_IN_A_ROW = 64;

export class Poller extends EventEmitter {
  destroyed = false;
  #descriptor;
  #read;
  #isPaused = false;
  #keepsAlive = true;
  /** @type {NodeJS.Timeout | undefined} */
  #timer;

  /**
   * @param {number} descriptor
   * @param {() => number | null} read Passes on what is there, and gives its length: 0 at the end, and null for none.
   */
  constructor(descriptor, read) {
    super();
    this.#descriptor = descriptor;
    this.#read = read;
    this.#lookAfter(1);
  }

  /** @param {number} pause */
  #lookAfter(pause) {
    clearTimeout(this.#timer);
    if (this.destroyed || this.#isPaused) return;
    this.#timer = setTimeout(() => this.#look(pause), pause);
    if (!this.#keepsAlive) this.#timer.unref();
  }

  /** @param {number} lastPause */
  #look(lastPause) {
    let reads = 0;
    for (; reads < READS_IN_A_ROW && !this.#isPaused && !this.destroyed; reads++) {
      const count = this.#read();
      if (count === 0) this.destroy();
      if (count === null) break;
    }
    this.#lookAfter(reads > 0 ? 1 : Math.min(lastPause * 2, LONGEST_PAUSE_MS));
  }

  pause() {
    this.#isPaused = true;
  }

  resume() {
    this.#isPaused = false;
    this.#lookAfter(1);
  }

  unref() {
    this.#keepsAlive = false;
    this.#timer?.unref();
    return this;
  }

  destroy() {
    if (this.destroyed) return;
    this.destroyed = true;
    clearTimeout(this.#timer);
    closeSync(this.#descriptor);
    this.emit("close");
  }
}

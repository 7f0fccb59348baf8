// A command's stdin and output.
//
// What Node calls a pipe is a socket, so on Linux `echo >/dev/stderr` fails there. Nor can Node give one of them as
// both stdout and stderr, which is what keeps their order. So output goes through a FIFO that no longer has a name.

import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { closeSync, constants, mkdtempSync, openSync, readSync, rmSync, unlinkSync, writeFileSync } from "node:fs";
import { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { isMainThread } from "node:worker_threads";
import { InternalError } from "./errors.mjs";
import { Poller } from "./poller.mjs";

/** Node can't make a FIFO itself, so each run of `mkfifo` makes this many. */
const BATCH = 24;
/** @type {{ reader: number, writer: number }[]} */
const spare = [];

/** Every read goes here. Each is dealt with before the next begins. */
const buffer = Buffer.allocUnsafeSlow(1024 * 1024);
/** No pipe holds this many buffers, so a writer without end can't prolong a drain beyond them. */
const MOST_READS = 64;

/** @param {unknown} cause */
function tempError(cause) {
  const { message } = /** @type {Error} */ (cause);
  return new InternalError(`can't prepare the command's input and output in ${tmpdir()}: ${message}`, { cause });
}

function makeSpares() {
  const folder = mkdtempSync(join(tmpdir(), "tenure-"));
  try {
    const paths = Array.from({ length: BATCH }, (_, index) => join(folder, String(index)));
    execFileSync("mkfifo", paths, { stdio: "ignore", env: { PATH: `/usr/bin:/bin:${process.env.PATH}` } });
    for (const path of paths) {
      const reader = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
      try {
        spare.push({ reader, writer: openSync(path, constants.O_WRONLY) });
      } catch (error) {
        closeSync(reader);
        throw error;
      }
    }
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/**
 * Gives a descriptor from which the input can be read. It is a file with no name, so nothing waits for the command to
 * read it, and `/dev/stdin` works.
 * @param {string | Uint8Array} input
 */
export function openInput(input) {
  const path = join(tmpdir(), `tenure-${randomUUID()}`);
  let writer;
  let reader;
  try {
    writer = openSync(path, "wx", 0o600);
    try {
      reader = openSync(path, "r");
    } finally {
      unlinkSync(path);
    }
    writeFileSync(writer, input);
    return reader;
  } catch (error) {
    if (reader !== undefined) closeSync(reader);
    throw tempError(error);
  } finally {
    if (writer !== undefined) closeSync(writer);
  }
}

export class OutputPipe {
  /** The end for the command. The caller closes it. */
  writer;
  #reader;
  #stream;
  /** @type {((bytes: Buffer) => void) | undefined} */
  #onBytes;

  /** @param {(bytes: Buffer) => void} onBytes It must copy what it keeps. */
  constructor(onBytes) {
    try {
      if (spare.length === 0) makeSpares();
    } catch (error) {
      if (spare.length === 0) throw tempError(error);
    }
    const [{ reader, writer }] = spare.splice(-1);
    this.writer = writer;
    this.#reader = reader;
    this.#onBytes = onBytes;
    /** @param {number} count */
    const callback = (count) => {
      this.#onBytes?.(buffer.subarray(0, count));
      return true;
    };
    const options = { fd: reader, readable: true, writable: false, onread: { buffer, callback } };
    this.#stream = isMainThread ? new Socket(options) : new Poller(reader, () => this.#readNow());
  }

  /** @param {() => void} listener */
  onClose(listener) {
    if (this.#stream.destroyed) listener();
    else this.#stream.on("close", listener);
  }

  pause() {
    this.#stream.pause();
  }

  resume() {
    this.#stream.resume();
  }

  /**
   * Passes on what the pipe holds now. Whatever comes later is read and dropped, so that a process which was left
   * running neither blocks nor dies of SIGPIPE.
   */
  drain() {
    // The descriptor of a stream that was destroyed is closed, and its number may be another file's by now.
    for (let reads = 0; reads < MOST_READS && !this.#stream.destroyed; reads++) {
      // A read takes all that a pipe holds, so a short one has emptied it.
      if (this.#readNow() !== buffer.length) break;
    }
    this.#onBytes = undefined;
    this.#stream.unref().resume();
  }

  /** Gives the number of bytes that were passed on, or null if the pipe is open and empty. */
  #readNow() {
    let count;
    try {
      count = readSync(this.#reader, buffer);
    } catch (error) {
      if (/** @type {NodeJS.ErrnoException} */ (error).code === "EAGAIN") return null;
      throw error;
    }
    this.#onBytes?.(buffer.subarray(0, count));
    return count;
  }

  close() {
    this.#stream.destroy();
  }
}

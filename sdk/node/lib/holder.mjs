// The `tenure session hold` that a session lasts as long as.

import { Client, collect } from "./client.mjs";
import { ExecutableTooOldError, FailedError, requireClean, UnsupportedError, UsageError } from "./errors.mjs";
import { findExecutable } from "./executable.mjs";
import { EVENTS, Workload } from "./workload.mjs";

/** @import * as Api from "./types.mjs" */

/** At up to four bytes each, this many characters fit in a label. */
const LONGEST_TITLE = 256;

/** @param {string} title */
function cleaned(title) {
  const characters = Array.from(title.slice(0, 2 * LONGEST_TITLE)).slice(0, LONGEST_TITLE);
  return characters.join("").replace(/[\p{Cc}\p{Cs}]/gu, " ");
}

/**
 * Starts a session, and gives a client whose calls are made in it.
 * @param {string} title
 * @param {Api.SessionOptions} options
 */
export async function hold(title, options) {
  if (process.platform === "win32") {
    throw new UnsupportedError("the library is not supported on Windows: call the tenure executable itself there");
  }
  if (typeof title !== "string") throw new UsageError("a session's title must be a string");
  const executable = findExecutable(options.executable);
  const client = new Client(executable, options);
  const words = ["session", "hold", EVENTS, "--", ...(title ? [cleaned(title)] : [])];
  const workload = new Workload(client, words, ["pipe", "pipe", "pipe"]);
  const stderr = collect(workload.child.stderr);
  const closed = new Promise((resolve) => workload.child.on("close", resolve));
  const [name, id] = await Promise.all([workload.firstLine(), workload.started]);
  if (name === null || id === null) {
    // Every release that has the verb reports its own refusals as events.
    if (!workload.hasSentEvent && workload.child.pid !== undefined && (await closed) !== null) {
      const problem = `${executable} is older than this library, and has no \`session hold\`: upgrade it`;
      throw new ExecutableTooOldError(`${problem}\n${stderr()}`.trim());
    }
    const record = await workload.ended;
    throw new FailedError(`the session did not start: ${record.reason ?? record.outcome}`, { record });
  }
  client.enter(name);
  workload.keepAlive(false);
  return {
    client,
    name,
    async end() {
      workload.keepAlive(true);
      workload.child.stdin?.destroy();
      try {
        requireClean(await workload.ended, `the session ${name}`);
      } catch (error) {
        // If both of the holder's guards were killed, nobody has ended the session yet.
        await client.ask(["session end", name]).catch(() => {});
        throw error;
      }
    },
    /** @param {boolean} hasCrashed */
    endSync(hasCrashed) {
      // A signal marks the session as unfinished. The end of its input would not.
      if (hasCrashed) workload.child.kill();
      else workload.child.stdin?.destroy();
      requireClean(client.waitSync(id), `the session ${name}`);
    },
  };
}

/** @typedef {Awaited<ReturnType<typeof hold>>} Holder */

/** @type {Set<Holder>} */
const open = new Set();

/** @param {number} status */
function endOpenSessions(status) {
  // For a top-level `await` that never settles, Node 20 passes 0 and sets `exitCode` instead.
  const hasCrashed = status !== 0 || Number(process.exitCode ?? 0) !== 0;
  for (const holder of open) {
    try {
      holder.endSync(hasCrashed);
    } catch (error) {
      console.error(`tenure: ${error instanceof Error ? error.message : error}`);
    }
  }
}

/**
 * Has the session end at this program's exit, if it is still open. That end is orderly only if the status is 0.
 * @param {Holder} holder
 * @returns {Holder}
 */
export function endAtExit(holder) {
  if (open.size === 0) process.on("exit", endOpenSessions);
  open.add(holder);
  async function end() {
    try {
      await holder.end();
    } finally {
      open.delete(holder);
      if (open.size === 0) process.off("exit", endOpenSessions);
    }
  }
  return { ...holder, end };
}

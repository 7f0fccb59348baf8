// The stack of a `tenure.toml`, for the length of one test run.

import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { Client } from "./client.mjs";
import { FailedError, UnknownError } from "./errors.mjs";
import { findExecutable } from "./executable.mjs";
import { hold } from "./holder.mjs";
import { requireStarted } from "./service.mjs";
import { EVENTS, Workload } from "./workload.mjs";

/** @import * as Api from "./types.mjs" */

/**
 * With `scope = "worktree"`, services outlive the session that has started them. This runs `down` once its stdin
 * closes, also if this process is killed, and the session's end gives it the grace period for that. Status 3 says that
 * somebody else has begun to use the stack, which then stays.
 */
const TAKE_DOWN = `trap '' TERM; echo; read -r _; "$0" down >/dev/null; status=$?; [ $status = 3 ] || exit $status`;

/**
 * Whether this is the file that `up` takes in the folder, and not one further up.
 * @param {string} file
 * @param {string} folder
 */
function isNearest(file, folder) {
  for (let above = folder; above !== dirname(file); above = dirname(above)) {
    if (above === dirname(above) || existsSync(join(above, "tenure.toml"))) return false;
  }
  return true;
}

/**
 * Whether the caller or its worktree already runs services of the file that this folder is under. Those of the
 * caller's descendants, such as another test run, don't count.
 * @param {Client} caller
 * @param {string} folder
 */
async function isRunning(caller, folder) {
  /** @type {Api.TenureRecord[]} */
  const live = (await caller.ask(["ps"])).value;
  const { value: sessions } = await caller.ask(["session list"]);
  const own = /** @type {{ name: string, current: boolean }[]} */ (sessions).find((session) => session.current);
  for (const { labels, session, outcome, kind } of live) {
    const file = labels["tenure.config"];
    const isHere = file && isNearest(file, folder);
    const isShared = session === own?.name || "tenure.scope" in labels;
    if (kind === "service" && outcome === "running" && isHere && isShared) return true;
  }
  return false;
}

/**
 * @param {string} folder
 * @param {string} title
 * @returns {Promise<{ client: Client, endSync: () => void }>}
 */
async function ownerFor(folder, title) {
  const executable = findExecutable(undefined);
  const caller = new Client(executable, { cwd: folder });
  if (await isRunning(caller, folder)) return { client: caller, endSync() {} };
  const holder = await hold(title, { cwd: folder });
  const { client } = holder;
  const flags = ["--quiet", "--timeout=0", "--grace=2m", "--private-ports=false", EVENTS, ...client.sessionFlags];
  const words = ["run", ...flags, "--", "/bin/sh", "-c", TAKE_DOWN, executable];
  const takeDown = new Workload(client, words, ["pipe", "pipe", "ignore"]);
  const [id] = await Promise.all([takeDown.started, takeDown.firstLine()]);
  if (id === null) {
    const record = await takeDown.ended;
    throw new FailedError(`the stack's end can't be arranged: ${record.reason ?? record.outcome}`, { record });
  }
  takeDown.keepAlive(false);
  return {
    client,
    endSync() {
      takeDown.child.stdin?.destroy();
      const record = client.waitSync(id);
      holder.endSync(false);
      // The session's cleanup does not cover a worktree's stack, so only `down` can tell that it is gone.
      if (record.outcome !== "succeeded") {
        const problem = `\`tenure down\` has ended with status ${record.tenure_exit}`;
        throw new UnknownError(`the stack is not proven gone: ${problem}`, { record });
      }
    },
  };
}

/**
 * Starts the services in a session that ends with this process, or uses those that run and leaves them.
 * @param {string} folder
 * @param {string} title
 * @param {string[]} names
 */
export async function openStack(folder, title, names) {
  const owner = await ownerFor(folder, title);
  try {
    const answer = await owner.client.ask(["up", ...names]);
    /** @type {Api.TenureRecord[]} */
    const records = requireStarted(answer);
    return { ...owner, warnings: answer.messages, services: records.filter((record) => record.kind === "service") };
  } catch (error) {
    try {
      owner.endSync();
    } catch {
      // The run fails anyway, and the first error says why.
    }
    throw error;
  }
}

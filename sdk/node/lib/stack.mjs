// The stack of a `tenure.toml`, for the length of one test run.

import { dirname, sep } from "node:path";
import { Client, EVENTS, Workload } from "./client.mjs";
import { findExecutable } from "./executable.mjs";
import { hold } from "./holder.mjs";
import { requireStarted } from "./service.mjs";

/** @import * as Api from "./types.mjs" */

/**
 * With `scope = "worktree"`, services outlive the session that has started them. This runs `down` once its stdin
 * closes, also if this process is killed, and the session's end gives it the grace period for that. Status 3 says that
 * somebody else has begun to use the stack, which then stays.
 */
const TAKE_DOWN = `trap '' TERM; echo; read -r _; "$0" down >/dev/null; status=$?; [ $status = 3 ] || exit $status`;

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
    const isHere = file && (folder + sep).startsWith(dirname(file) + sep);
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
  if (id === null) await takeDown.ended;
  takeDown.keepAlive(false);
  return {
    client,
    endSync() {
      takeDown.child.stdin?.destroy();
      if (id !== null) client.waitSync(id);
      holder.endSync();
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
    /** @type {Api.TenureRecord[]} */
    const records = requireStarted(await owner.client.ask(["up", ...names]));
    return { ...owner, services: records.filter((record) => record.kind === "service") };
  } catch (error) {
    owner.endSync();
    throw error;
  }
}

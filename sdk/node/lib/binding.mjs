// A `tenure with` around code that runs in this process.

import { FailedError, requireAccepted } from "./errors.mjs";
import { EVENTS, Workload } from "./workload.mjs";

/** @import { Client } from "./client.mjs" */

/** It stands in for the block: it says that it runs, and exits as it is told. If this process dies first, it fails. */
const STAND_IN = 'echo; read -r status; exit "${status:-1}"';

/**
 * Resolves once the services are watched.
 * @param {Client} client
 * @param {string[]} words The services and the flags.
 * @param {string[]} description The stand-in's arguments. In a report, a run replaces earlier ones with the same.
 * @param {string} [folder] Where the names mean those services, if that is not the session's folder.
 */
export async function bind(client, words, description, folder) {
  const flags = ["--quiet", "--die-with-parent", "--timeout=0", EVENTS, ...client.sessionFlags];
  const command = ["/bin/sh", "-c", STAND_IN, ...description];
  const all = ["with", ...flags, ...words, "--", ...command];
  const workload = new Workload(client, all, ["pipe", "pipe", "ignore"], { folder });
  const [line, id] = await Promise.all([workload.firstLine(), workload.started]);
  if (line === null || id === null) {
    const record = await workload.ended;
    throw new FailedError(`nothing was bound: ${record.reason ?? record.outcome}`, { record });
  }
  return {
    /**
     * A block that has failed has an error of its own, so only one that has passed is judged.
     * @param {boolean} hasPassed
     */
    async end(hasPassed) {
      workload.child.stdin?.end(hasPassed ? "0\n" : "1\n");
      if (hasPassed) requireAccepted(await workload.ended);
      else await workload.ended.catch(() => {});
    },
    /** @param {number} status */
    endSync(status) {
      // Node writes to an idle socket at once, without its event loop.
      workload.child.stdin?.write(`${status}\n`);
      const record = client.waitSync(id);
      if (status === 0) requireAccepted(record);
    },
  };
}

#!/usr/bin/env node
// Run a command under Tenure, and judge it by its record instead of its output.
//
//     node cli.mjs sh -c 'sleep 600 & exit 3'

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import process from "node:process";

/**
 * @typedef {{ state: string, ended: { pid: number, command: string }[] }} Cleanup
 * @typedef {{ outcome: string, cleanup: Cleanup | null }} TenureRecord
 */

/**
 * When the promise resolves, nothing that the command started is left.
 *
 * @param {string[]} command
 * @param {string} timeout
 * @returns {Promise<TenureRecord>}
 */
async function run(command, timeout = "10m") {
  const folder = await mkdtemp(join(tmpdir(), "harness-"));
  const record = join(folder, "record.json");
  try {
    // --die-with-parent ends the command even if this script is killed.
    const options = ["--quiet", "--die-with-parent", "--timeout", timeout, "--record", record];
    await once(spawn("tenure", ["run", ...options, "--", ...command], { stdio: "inherit" }), "exit");
    // No record means bad usage, or that both of Tenure's own processes were killed.
    return existsSync(record) ? JSON.parse(await readFile(record, "utf8")) : { outcome: "unknown", cleanup: null };
  } finally {
    await rm(folder, { recursive: true });
  }
}

const { outcome, cleanup } = await run(process.argv.slice(2));
process.stdout.write(`outcome: ${outcome}\n`);
for (const leftover of cleanup?.ended ?? []) {
  process.stdout.write(`ended a leftover: ${leftover.command}\n`);
}
process.exitCode = outcome === "succeeded" && cleanup?.state === "clean" ? 0 : 1;

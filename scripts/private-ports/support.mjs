// What the parts of scripts/check-private-ports and check-clients share. They run as root, in a PID namespace of their own.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const PATIENCE_MS = 120_000;

/** @typedef {{ cwd?: string, env?: Record<string, string>, through?: string[] }} Options */

/**
 * An account with a home folder and a cleared environment. Each of its shell lines gets a new OS session.
 * @param {"dev" | "root"} name
 */
export function account(name) {
  const home = path.resolve(name);
  execFileSync("install", ["-d", "-o", name, "-g", name, home, `${home}/tmp`]);
  // A cgroup of root's would outlast the PID namespace if a run failed.
  const backend = name === "root" ? { TENURE_DEFAULT_BACKEND: "subreaper" } : {};
  const folders = { HOME: home, TMPDIR: `${home}/tmp`, TMUX_TMPDIR: `${home}/tmp` };
  const own = { PATH: process.env.PATH, LANG: "C.UTF-8", ...folders, ...backend };

  /**
   * @param {string} line
   * @param {Options} [options] `through` is a command that runs as root, and runs the rest.
   */
  function start(line, { cwd = ".", env = {}, through = [] } = {}) {
    const become = ["setpriv", "--reuid", name, "--regid", name, "--clear-groups"];
    const [program, ...words] = [...through, ...become, "bash", "-ec", line];
    const child = spawn(program, words, { cwd: path.resolve(home, cwd), env: { ...own, ...env }, detached: true });
    const seen = { stdout: "", stderr: "" };
    child.stdout.on("data", (text) => (seen.stdout += text));
    child.stderr.on("data", (text) => (seen.stderr += text));
    const ended = once(child, "close").then(([status]) => ({ status, ...seen }));
    return { child, seen, ended };
  }

  /**
   * Runs a line, which must succeed.
   * @param {string} line
   * @param {Options} [options]
   */
  async function run(line, options) {
    const { child, ended } = start(line, options);
    child.stdin.end();
    const { status, stdout, stderr } = await ended;
    assert.equal(status, 0, `${name}$ ${line}\nexit ${status}\n${stdout}${stderr}`);
    return { stdout: stdout.trim(), stderr };
  }

  /** @type {(line: string, options?: Options) => Promise<string>} */
  const output = async (line, options) => (await run(line, options)).stdout;
  return { name, home, start, run, output };
}

/**
 * @param {string} what
 * @param {() => unknown} isTrue
 */
export async function eventually(what, isTrue) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await isTrue())) {
    assert.ok(Date.now() < deadline, `gave up waiting until ${what}\n${JSON.stringify(processes(), null, 1)}`);
    await sleep(20);
  }
}

/** The live processes of this PID namespace. */
export function processes() {
  const found = [];
  for (const pid of fs.readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    try {
      const [, name, state, parent] = fs.readFileSync(`/proc/${pid}/stat`, "utf8").match(/\((.*)\) (.) (\d+)/s) ?? [];
      const line = fs.readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ");
      if (state !== "Z") found.push({ pid: Number(pid), parent: Number(parent), name, line });
    } catch {
      // It has ended since the listing.
    }
  }
  return found;
}

/** Returns a function that waits until every process is gone that has started since this call. */
export function baseline() {
  const before = new Set(processes().map(({ pid }) => pid));
  return () => eventually("nothing is left", () => processes().every(({ pid }) => before.has(pid)));
}

/**
 * @param {string} what
 * @param {() => Promise<unknown>} check
 */
export async function step(what, check) {
  const began = Date.now();
  await check();
  console.log(`ok   ${what} (${((Date.now() - began) / 1000).toFixed(1)} s)`);
}

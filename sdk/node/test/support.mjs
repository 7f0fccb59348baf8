// What the tests share: a folder and a state folder of their own, and a view of processes that does not ask Tenure.

import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { test as nodeTest } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { session } from "tenure";

export const HERE = dirname(fileURLToPath(import.meta.url));
export const TENURE = createRequire(import.meta.resolve("tenure")).resolve(`tenure-linux-${process.arch}/bin/tenure`);
export const CHROMIUM = process.env.CHROMIUM;
/** A web server that answers with its generation. */
export const SERVER = [process.execPath, join(HERE, "fixtures/server.mjs")];
/** It leaves a process in another OS session, which holds the output open. */
export const DAEMON = "setsid sleep 100 &";
const PATH = `${dirname(process.execPath)}:/usr/bin:/bin`;

export async function eventually(what, check) {
  for (const deadline = Date.now() + 40_000; !(await check()); await sleep(10)) {
    assert.ok(Date.now() < deadline, `it did not happen that ${what}`);
  }
}

export async function get(url) {
  return (await fetch(url, { headers: { connection: "close" } })).text();
}

class World {
  #sessions = [];

  constructor() {
    // It is under the project, so that a program in it finds the installed packages.
    this.folder = fs.mkdtempSync(join(HERE, "..", "world-"));
    this.env = { PATH, HOME: this.folder, TENURE_HOME: join(this.folder, "state"), TEST_WORLD: this.folder };
    // Playwright and a browser that is killed leave files there.
    this.env.TMPDIR = this.folder;
    for (const name of Object.keys(process.env)) delete process.env[name];
    Object.assign(process.env, this.env);
    process.chdir(this.folder);
  }

  async session(title, options) {
    const started = await session(title, options);
    this.#sessions.push(started);
    return started;
  }

  write(name, text, mode = 0o644) {
    const path = join(this.folder, name);
    fs.mkdirSync(dirname(path), { recursive: true });
    fs.writeFileSync(path, text, { mode });
    return path;
  }

  /** Every live process that this test has started, as the kernel tells it. */
  processes() {
    const found = [];
    for (const pid of fs.readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
      try {
        if (!fs.readFileSync(`/proc/${pid}/environ`, "latin1").includes(`TEST_WORLD=${this.folder}\0`)) continue;
        const command = fs.readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ").trim();
        const [, parent] = fs.readFileSync(`/proc/${pid}/status`, "latin1").match(/^PPid:\s*(\d+)/m);
        found.push({ pid: Number(pid), parent: Number(parent), command });
      } catch {
        // It has exited, or is another user's.
      }
    }
    return found;
  }

  /** Likewise, without the guards of services and kept jobs. Those exit a moment after they have written the record. */
  programs() {
    return this.processes().filter(({ command }) => !/^tenure (keeper|serve) \w+$/.test(command));
  }

  sleepers() {
    return this.processes().filter(({ command }) => command.startsWith("sleep ")).length;
  }

  /** The front and the keeper of a workload, which have its id in their titles. */
  guards(id) {
    const named = this.processes().filter(({ command }) => command.startsWith("tenure ") && command.endsWith(id));
    const keeper = named.find(({ command }) => command.startsWith("tenure keeper "));
    return named.filter(({ pid }) => pid === keeper?.parent || pid === keeper?.pid);
  }

  /** Kills a workload's front and its keeper. They are stopped first, so that neither can clean up after the other. */
  killGuards(id) {
    const guards = this.guards(id);
    assert.equal(guards.length, 2);
    for (const { pid } of guards) process.kill(pid, "SIGSTOP");
    // The keeper goes first, since the front's death would wake it.
    guards.sort((one, other) => (one.parent === other.pid ? -1 : 1));
    for (const { pid } of guards) process.kill(pid, "SIGKILL");
  }

  nothingLeft() {
    return eventually("nothing is left", () => this.processes().length === 0);
  }

  tenure(...words) {
    const { stdout, stderr } = spawnSync(TENURE, [...words, "--json"], { encoding: "utf8", timeout: 60_000 });
    assert.ok(stdout, stderr);
    return JSON.parse(stdout);
  }

  /** Starts a program in an OS session of its own. */
  start([program, ...words], env = {}) {
    const options = { env: { ...process.env, ...env }, detached: true, timeout: 80_000, killSignal: "SIGKILL" };
    const child = spawn(program, words, options);
    const running = { child, output: "" };
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (running.output += text));
    running.status = once(child, "close").then(([code, signal]) => code ?? signal);
    running.prints = (text) => eventually(`it printed ${text}`, () => running.output.includes(text));
    return running;
  }

  /** Starts a program that has `session`. */
  harness(source) {
    return this.start([process.execPath, this.write("harness.mjs", `import { session } from "tenure";\n${source}`)]);
  }

  async close() {
    try {
      await Promise.allSettled(this.#sessions.map((started) => started.end()));
      await this.nothingLeft();
    } finally {
      for (const { pid } of this.processes()) process.kill(pid, "SIGKILL");
      process.chdir(HERE);
      fs.rmSync(this.folder, { recursive: true, maxRetries: 5 });
    }
  }
}

/** Runs a test in a new world, and fails it if any process is left. */
export function test(name, body, options = {}) {
  nodeTest(name, { timeout: 100_000, ...options }, async (context) => {
    const world = new World();
    context.after(() => world.close());
    await body(world, context);
  });
}

// The measurements of bench/node.

import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, constants, mkdtempSync, openSync, rmSync } from "node:fs";
import { Socket } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { promisify } from "node:util";

const CALLS = 48;
const CALL_ROUNDS = 15;
const BYTES = 1e9;
const STREAM_ROUNDS = 5;

/** @typedef {{ [name: string]: () => Promise<unknown> }} Rivals */

/**
 * Gives each rival's median round in milliseconds. They take turns, and the first round only warms up.
 * @param {Rivals} rivals
 * @param {number} rounds
 * @param {number} calls
 */
async function race(rivals, rounds, calls) {
  const times = Object.values(rivals).map(() => /** @type {number[]} */ ([]));
  for (let round = 0; round <= rounds; round++) {
    const totals = times.map(() => 0);
    for (let call = 0; call < calls; call++) {
      for (const [index, rival] of Object.values(rivals).entries()) {
        const start = performance.now();
        await rival();
        totals[index] += performance.now() - start;
      }
    }
    // A round is a mean, so that it counts what the library does only once in many calls.
    if (round > 0) totals.forEach((total, index) => times[index].push(total / calls));
  }
  return times.map((list) => list.sort((a, b) => a - b)[Math.floor(rounds / 2)]);
}

/**
 * @param {import("../sdk/node/lib/types.mjs").Session} s
 * @param {string} tenure
 */
async function measureCalls(s, tenure) {
  const run = promisify(execFile);
  const words = ["run", "--quiet", "--die-with-parent", "--session", s.name, "--", "true"];
  const rivals = {
    async library() {
      if (!(await s.run(["true"])).ok) throw new Error("the library's call has failed");
    },
    direct: () => run(tenure, words),
    bare: () => run("true"),
  };
  const [library, direct, bare] = await race(rivals, CALL_ROUNDS, CALLS);
  console.log(`s.run(["true"])          ${library.toFixed(2)} ms`);
  console.log(`execFile of tenure run   ${direct.toFixed(2)} ms   ratio ${(library / direct).toFixed(2)} (up to 1.2)`);
  console.log(`execFile of true         ${bare.toFixed(2)} ms   ratio ${(library / bare).toFixed(2)}`);
}

/**
 * @param {import("../sdk/node/lib/types.mjs").Session} s
 * @param {string} what
 * @param {string} script It writes BYTES bytes.
 */
async function measureStream(s, what, script) {
  /** @param {boolean} asText */
  async function plain(asText) {
    const child = spawn("/bin/sh", ["-c", script], { stdio: ["ignore", "pipe", "inherit"] });
    if (asText) child.stdout.setEncoding("utf8");
    let length = 0;
    child.stdout.on("data", (piece) => (length += piece.length));
    await once(child, "close");
    return length;
  }
  // What Node calls a pipe is a pair of sockets, which holds more than the kernel's pipe does.
  async function fifo() {
    const fd = openSync("fifo", constants.O_RDONLY | constants.O_NONBLOCK);
    const writer = openSync("fifo", constants.O_WRONLY);
    spawn("/bin/sh", ["-c", script], { stdio: ["ignore", writer, "inherit"] });
    closeSync(writer);
    await once(new Socket({ fd, writable: false }).setEncoding("utf8").resume(), "close");
  }
  const expected = await plain(true);
  const rivals = {
    async library() {
      let length = 0;
      await s.run(script, { onOutput: (text) => (length += text.length) });
      if (length !== expected) throw new Error(`the library has passed on ${length} characters of ${expected}`);
    },
    text: () => plain(true),
    bytes: () => plain(false),
    fifo,
  };
  const [library, text, bytes, pipe] = (await race(rivals, STREAM_ROUNDS, 1)).map((time) => BYTES / 1000 / time);
  console.log(`\n1 GB of ${what}\nonOutput                 ${library.toFixed(0)} MB/s`);
  console.log(`a plain pipe, as text    ${text.toFixed(0)} MB/s   ratio ${(library / text).toFixed(2)} (at least 0.8)`);
  console.log(`a plain pipe, as bytes   ${bytes.toFixed(0)} MB/s   ratio ${(library / bytes).toFixed(2)}`);
  console.log(`a FIFO, as text          ${pipe.toFixed(0)} MB/s   ratio ${(library / pipe).toFixed(2)}`);
}

/**
 * The peak size of a new Node process that takes this much output.
 * @param {string} library
 * @param {number} bytes
 */
async function peakMemory(library, bytes) {
  const source = `const s = await (await import(${JSON.stringify(library)})).session();
    await s.run("yes | head -c ${bytes}");
    await s.end();
    console.log(process.resourceUsage().maxRSS);`;
  const { stdout } = await promisify(execFile)(process.execPath, ["--input-type=module", "-e", source]);
  return Number(stdout) / 1024;
}

const tenure = resolve(process.argv[2]);
const folder = mkdtempSync(join(tmpdir(), "tenure-bench-"));
process.on("exit", () => rmSync(folder, { recursive: true }));
process.chdir(folder);
execFileSync("mkfifo", ["fifo"]);
delete process.env.TENURE_SESSION;
Object.assign(process.env, { TENURE_HOME: join(folder, "state"), TENURE_EXECUTABLE: tenure });
const library = new URL("../sdk/node/lib/index.mjs", import.meta.url).href;
const [little, much] = [await peakMemory(library, 1000), await peakMemory(library, BYTES)];
const s = await (await import(library)).session("bench");
await measureCalls(s, tenure);
// `dd` writes large blocks at little cost, so the reader sets the pace.
await measureStream(s, "ASCII", `dd if=/dev/zero bs=62500 count=${BYTES / 62500} 2>/dev/null`);
await measureStream(s, "lines with other characters", `yes '✓ passed: café 42' | head -c ${BYTES}`);
await s.end();
console.log(`\npeak memory after 1 GB   ${much.toFixed(0)} MiB   ratio ${(much / little).toFixed(2)} to that after 1 kB`);

// Results, input and output.

import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { dirname } from "node:path";
import { setImmediate as turn } from "node:timers/promises";
import { DAEMON, eventually, test } from "./support.mjs";

test("a result says how the command ended", async (world) => {
  const s = await world.session("results");
  for (const [command, options, exitCode, outcome] of [
    ["true", {}, 0, "succeeded"],
    ["echo all tests passed; exit 3", {}, 3, "failed"],
    ["kill -KILL $$", {}, 137, "failed"],
    [["no-such-program"], {}, 127, "not_started"],
    [`${DAEMON} sleep 100`, { timeout: 50 }, 124, "timed_out"],
    ["sleep 100", { timeout: 0.2 }, 124, "timed_out"],
    ["trap 'exit 0' TERM; sleep 100 & wait", { timeout: "50ms" }, 124, "timed_out"],
  ]) {
    const result = await s.run(command, options);
    assert.deepEqual([result.exitCode, result.outcome, result.ok], [exitCode, outcome, exitCode === 0]);
    assert.deepEqual(result.record, world.tenure("show", result.record.id));
    assert.equal(world.sleepers(), 0);
  }
});

test("a list is not given to a shell", async (world) => {
  const s = await world.session();
  assert.equal((await s.run(["echo", "$HOME", "--timeout", "; true"])).output, "$HOME --timeout ; true\n");
});

test("a call's options add to the session's and the process's", async (world) => {
  world.write("one/two/file", "");
  const s = await world.session("options", { cwd: "one", env: { A: "a", B: "b", C: "c" }, maxOutput: 4 });
  assert.equal((await s.run("echo 123456789")).output, "129\n");
  const options = { cwd: "two", env: { B: "-", C: undefined }, maxOutput: 999, name: "unit" };
  options.labels = { k: "v", unset: undefined };
  const { output, record } = await s.run('echo "$A$B$C $HOME $(pwd)"', options);
  assert.equal(output, `a- ${world.folder} ${world.folder}/one/two\n`);
  assert.deepEqual([record.name, record.labels, record.session], ["unit", { k: "v" }, s.name]);
});

test("caps and images reach Tenure, as defaults and for one call", async (world) => {
  const s = await world.session("caps", { memory: "200M", pids: 50, bestEffort: true });
  const { limits } = (await s.run("true", { memory: 100 * 2 ** 20 })).record.containment;
  assert.deepEqual([limits.memory_bytes, limits.pids], [100 * 2 ** 20, 50]);
  const env = { DOCKER_HOST: `unix://${world.folder}/no-engine` };
  const said = await s.run("true", { image: "shop", env }).then(({ output }) => output, String);
  assert.match(said, /no-engine/);
});

test("a command with another HOME stays in the session's state folder", async (world) => {
  delete process.env.TENURE_HOME;
  const s = await world.session();
  const { output } = await s.run("echo $TENURE_HOME", { env: { HOME: `${world.folder}/other` } });
  assert.equal(output, `${world.folder}/.local/state/tenure\n`);
});

test("a command with another HOME or TMPDIR stays in a state folder that is in the temp folder", async (world) => {
  delete process.env.TENURE_HOME;
  process.env.HOME = "/dev/null";
  const other = dirname(world.write("other/file", ""));
  const s = await world.session();
  for (const env of [{ TMPDIR: other }, { HOME: other }]) {
    assert.ok((await s.run(DAEMON, { env, background: "keep" })).ok);
  }
  await eventually("both run", () => world.sleepers() === 2);
  await s.end();
  assert.equal(world.sleepers(), 0);
});

test("stdout and stderr keep their order, and can be opened by name", async (world) => {
  const s = await world.session();
  const script = "for i in $(seq 200); do echo a; echo b >&2; echo c >/dev/stderr; echo d >/dev/stdout; done";
  assert.equal((await s.run(script)).output, "a\nb\nc\nd\n".repeat(200));
});

test("input is empty unless it is given, and need not be read", async (world) => {
  const s = await world.session();
  assert.equal((await s.run("cat")).output, "");
  assert.equal((await s.run("cat /dev/stdin", { input: "é" })).output, "é");
  assert.equal((await s.run("od -An -tx1", { input: new Uint8Array([0, 255]) })).output, " 00 ff\n");
  const input = "0123456789".repeat(2_000_000);
  assert.ok((await s.run("cat", { input, maxOutput: input.length })).output === input);
  assert.ok((await s.run("true", { input })).ok);
});

test("bytes that are not UTF-8 are replaced, and a character is never split", async (world) => {
  const s = await world.session();
  const pieces = [];
  // The rest of the character is written only once its start has been read.
  const onOutput = (text) => pieces.push(text) && world.write("read", "");
  const script = String.raw`printf 'a\342\202'; until [ -e read ]; do sleep 0.01; done; printf '\254\377\0\360\237'`;
  const { output } = await s.run(script, { onOutput, timeout: "40s" });
  assert.equal(output, "a€\uFFFD\0\uFFFD");
  assert.deepEqual([pieces[0], pieces.join("")], ["a", output]);
});

test("long output keeps its start and its end", async (world) => {
  const s = await world.session();
  const whole = Array.from({ length: 300_000 }, (_, index) => `${index + 1}\n`).join("");
  for (const maxOutput of [undefined, 0, 1, 7, 100_001, whole.length - 1, whole.length]) {
    let streamed = "";
    const result = await s.run("seq 300000", { maxOutput, onOutput: (text) => (streamed += text) });
    const kept = maxOutput ?? 2 ** 20;
    const notice = kept > 1000 && kept < whole.length ? `\n[... cut, of ${whole.length} bytes in all ...]\n` : "";
    const end = whole.slice(whole.length - Math.ceil(kept / 2) + notice.length);
    const expected = whole.slice(0, Math.floor(kept / 2)) + notice + end;
    assert.ok(result.output === expected && streamed === whole, `with ${maxOutput}`);
    assert.equal(result.truncated, kept < whole.length);
  }
  assert.equal((await s.run("printf €€€€€€", { maxOutput: 10 })).output, "€€");
});

test("output without end stays within maxOutput, and does not hold up a stop or a timeout", async (world) => {
  const s = await world.session("endless", { maxOutput: 1000 });
  let length = 0;
  const job = await s.start("yes", { timeout: "100s", onOutput: (text) => (length += text.length) });
  await eventually("much has come", () => length > 50_000_000);
  const result = await job.stop();
  assert.deepEqual([result.outcome, result.truncated, result.output.length], ["stopped", true, 1000]);
  assert.match(job.read(), new RegExp(`^[y\\n]+\\[\\.{3} cut, of ${length} bytes in all`));
  assert.equal((await s.run("yes", { timeout: 200 })).outcome, "timed_out");
});

test("a slow reader loses nothing that was written before the exit", async (world) => {
  const s = await world.session();
  let streamed = "";
  let front;
  // It reads no further until the command has ended.
  const onOutput = async (text) => {
    streamed += text;
    front ??= world.guards(world.tenure("show", "slow").id).find(({ parent }) => parent === process.pid).pid;
    world.write("read", "");
    await eventually("Tenure has exited", () => !existsSync(`/proc/${front}`));
    await turn();
  };
  const script = "echo first; until [ -e read ]; do sleep 0.01; done; echo last";
  const { output } = await s.run(script, { name: "slow", onOutput, timeout: "40s" });
  assert.deepEqual([output, streamed], ["first\nlast\n", "first\nlast\n"]);
});

test("what a command leaves is gone when the call returns", async (world) => {
  const s = await world.session();
  const result = await s.run(`${DAEMON} echo done`);
  assert.deepEqual([result.output, result.record.cleanup.ended_count, world.sleepers()], ["done\n", 1, 0]);
});

test("a kept job does not hold up the call, writes on, and ends with the session", async (world) => {
  const s = await world.session();
  const later = "until [ -e go ]; do sleep 0.01; done; head -c 5000000 /dev/zero && touch wrote; sleep 100";
  const first = await s.run(`timeout 100 sh -c '${later}' & echo done`, { background: "keep" });
  assert.deepEqual([first.ok, first.output, first.record.retained.length], [true, "done\n", 1]);
  world.write("go", "");
  await eventually("it has written", () => existsSync("wrote"));
  const second = await s.run("timeout 100 yes & echo done", { background: "keep", maxOutput: 2 ** 28 });
  assert.ok(second.output.includes("done\n"));
  await eventually("it writes on", () => world.processes().some(({ command }) => command === "yes"));
  await s.end();
  assert.deepEqual(world.programs(), []);
});

test("calls at once get their own results, and leave no descriptor or file", async (world) => {
  process.env.TMPDIR = world.write("temp/only", "").replace("/only", "");
  const s = await world.session();
  const round = async () => {
    const numbers = Array.from({ length: 24 }, (_, index) => index);
    const results = await Promise.all(numbers.map((n) => s.run(`cat; exit ${n}`, { input: `${n}` })));
    for (const n of numbers) assert.deepEqual([results[n].exitCode, results[n].output], [n, `${n}`]);
  };
  await round();
  const open = readdirSync("/proc/self/fd").length;
  await round();
  await eventually("the descriptors are closed", () => readdirSync("/proc/self/fd").length <= open);
  assert.deepEqual(readdirSync("temp"), ["only"]);
});

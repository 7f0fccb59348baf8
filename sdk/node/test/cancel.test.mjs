// Jobs, cancellation, and the death of Tenure's own processes.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { UnknownError } from "tenure";
import { DAEMON, eventually, test } from "./support.mjs";

/** Only the kill at the end of the grace period ends this tree. */
const STUBBORN = `trap '' TERM; ${DAEMON} echo ready; sleep 100`;

test("a job is read, waited for and stopped", async (world) => {
  const s = await world.session();
  const job = await s.start(`${DAEMON} echo one; until [ -e go ]; do sleep 0.01; done; echo two; sleep 100`);
  await eventually("it has written", () => job.read() === "one\n");
  assert.equal(await job.wait(10), null);
  assert.equal(await job.wait("10ms"), null);
  assert.equal(world.tenure("show", job.id).outcome, "running");
  world.write("go", "");
  await eventually("it has written again", () => job.read() === "two\n");
  const waiting = job.wait("40d");
  const result = await job.stop();
  assert.deepEqual([result.outcome, result.ok, world.sleepers()], ["stopped", false, 0]);
  assert.match(result.output, /^one\ntwo\n/);
  assert.deepEqual([await waiting, await job.wait(0), await job.stop()], [result, result, result]);
});

test("a job that ends by itself keeps its result", async (world) => {
  const s = await world.session();
  assert.equal((await (await s.start("exit 7")).wait("1m")).exitCode, 7);
  assert.equal((await (await s.start(["no-such-program"])).stop()).exitCode, 127);
});

test("an abort ends the tree before the call rejects", async (world) => {
  const s = await world.session("abort", { grace: 200 });
  for (const background of ["kill", "keep"]) {
    const control = new AbortController();
    const reason = new Error("enough");
    const call = s.run(STUBBORN, { background, signal: control.signal, onOutput: () => control.abort(reason) });
    await assert.rejects(call, (error) => error === reason);
    assert.equal(world.sleepers(), 0);
  }
});

test("an abort before the start runs nothing, and one just after it leaves nothing", async (world) => {
  const s = await world.session();
  await assert.rejects(s.run("touch ran", { signal: AbortSignal.abort() }), { name: "AbortError" });
  assert.ok(!existsSync("ran"));
  const control = new AbortController();
  const call = s.run(`${DAEMON} sleep 100`, { signal: control.signal });
  control.abort();
  await assert.rejects(call, { name: "AbortError" });
  assert.equal(world.sleepers(), 0);
});

test("an abort as the command exits also ends what it has left to the session", async (world) => {
  const s = await world.session();
  const control = new AbortController();
  const onOutput = async () => {
    await eventually("it has ended", () => world.tenure("history", "--session", s.name).length > 0);
    control.abort();
  };
  const call = s.run(`${DAEMON} echo done`, { background: "keep", signal: control.signal, onOutput });
  await assert.rejects(call, { name: "AbortError" });
  assert.equal(world.sleepers(), 0);
});

test("a throw in onOutput ends the tree", async (world) => {
  const s = await world.session("throw", { grace: 200 });
  const error = new Error("enough");
  const throws = () => assert.ifError(error);
  for (const onOutput of [throws, async () => throws()]) {
    await assert.rejects(s.run(STUBBORN, { onOutput }), /enough/);
    assert.equal(world.sleepers(), 0);
  }
});

test("onOutput can wait for the stop of its own job", async (world) => {
  const s = await world.session();
  const starting = s.start("echo ready; sleep 100", { onOutput: async () => (await starting).stop() });
  assert.equal((await (await starting).wait()).outcome, "stopped");
});

test("at the session's end, a stuck reader holds up neither a job's cleanup nor its result", async (world) => {
  const s = await world.session("stuck", { grace: "90s" });
  let reads = 0;
  const onOutput = () => new Promise(() => reads++);
  const cleanUp = "head -c 1000000 /dev/zero; touch cleaned; exit";
  const job = await s.start(`trap '${cleanUp}' TERM; sleep 100 & echo ready; wait`, { onOutput });
  const ended = await s.start("echo done", { onOutput });
  await eventually("both are read", () => reads === 2);
  world.tenure("wait", ended.id);
  await s.end();
  assert.deepEqual([(await job.wait()).outcome, (await ended.wait()).ok], ["stopped", true]);
  assert.ok(existsSync("cleaned"));
});

test("if one guard is killed, the result is the other's", async (world) => {
  const s = await world.session();
  for (const victim of [0, 1]) {
    const job = await s.start(`${DAEMON} sleep 100`);
    await eventually("it runs", () => world.sleepers() === 2);
    process.kill(world.guards(job.id)[victim].pid, "SIGKILL");
    const result = await job.wait();
    assert.deepEqual([result.ok, result.exitCode === 0, world.sleepers()], [false, false, 0]);
  }
});

test("if both guards are killed, there is no result", async (world) => {
  const s = await world.session();
  const job = await s.start("echo ready; exec sleep 100");
  await eventually("it runs", () => world.sleepers() === 1);
  world.killGuards(job.id);
  await assert.rejects(job.wait(), UnknownError);
  world.tenure("sweep");
  assert.equal((await s.report()).verdict, "unknown");
});

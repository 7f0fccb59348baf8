// The life of a session.

import assert from "node:assert/strict";
import { DeniedError, UnknownError } from "tenure";
import { DAEMON, eventually, SERVER, test } from "./support.mjs";

test("any text is a title", async (world) => {
  const titles = [undefined, "", "same", "same", "a\0b", "\uD800", "--help", "../..", "a\nb", "😀".repeat(500_000)];
  const names = new Set();
  for (const title of titles) {
    const s = await world.session(title);
    assert.equal((await s.run("echo $TENURE_SESSION")).output, `${s.name}\n`);
    names.add(s.name);
    await s.end();
  }
  assert.equal(names.size, titles.length);
});

test("the end takes everything in the session, and nothing in another", async (world) => {
  const other = await world.session("same");
  const bystander = await other.start(["tail", "-f", "/dev/null"], { timeout: "100s" });
  const s = await world.session("same");
  await s.serve("web", SERVER);
  await s.run(DAEMON, { background: "keep" });
  const job = await s.start("sleep 100");
  const justSpawned = s.run("sleep 100").catch((error) => error);
  await Promise.all([s.end(), s[Symbol.asyncDispose]()]);
  assert.deepEqual(world.processes().filter(({ command }) => /sleep|server/.test(command)), []);
  assert.equal((await job.wait()).outcome, "stopped");
  assert.notEqual((await justSpawned).ok, true);
  await assert.rejects(s.run("true"), DeniedError);
  await assert.rejects(s.serve("web", SERVER), DeniedError);
  assert.equal(await bystander.wait(0), null);
});

test("a session keeps no daemon", async (world) => {
  const s = await world.session();
  const daemon = world.write("ssh-agent", "#!/bin/sh\necho >ran; sleep 100\n", 0o755);
  await s.run(`setsid ${daemon} & until [ -e ran ]; do sleep 0.01; done`, { background: "keep" });
  await s.end();
  assert.deepEqual(world.programs(), []);
});

test("an end that is not proven throws, and still takes the services", async (world) => {
  const s = await world.session("doomed");
  const { id } = world.tenure("ps", "--all")[0];
  await s.serve("idle", "exec sleep 100", { ready: "none" });
  world.killGuards(id);
  await assert.rejects(s.end(), UnknownError);
  assert.equal(world.sleepers(), 0);
});

test("the report judges the session, also after its end", async (world) => {
  const s = await world.session();
  assert.equal((await s.report()).verdict, "unknown");
  await s.run("true");
  assert.equal((await s.report()).verdict, "pass");
  const { record } = await s.run("false");
  await s.end();
  const report = await s.report();
  assert.deepEqual([report.verdict, report.failed.map(({ id }) => id)], ["fail", [record.id]]);
});

test("an open session does not keep Node alive, and ends with it", async (world) => {
  const harness = world.harness(`
    const s = await session("forgotten");
    await s.serve("web", ${JSON.stringify(SERVER)});
    await s.run("${DAEMON}", { background: "keep" });
    console.log("done");`);
  assert.deepEqual([await harness.status, harness.output], [0, "done\n"]);
  await world.nothingLeft();
});

test("a session that its program has left by a crash has not passed", async (world) => {
  const crashes = ["throw new Error()", "process.kill(process.pid, 9)", "process.exitCode = 1", "await new Promise(Date)"];
  for (const ending of ["", ...crashes]) {
    const verdict = ending ? "unknown" : "pass";
    const harness = world.harness(`
      const s = await session("episode");
      await s.run("true");
      console.log(s.name);
      ${ending}`);
    await harness.status;
    await world.nothingLeft();
    assert.equal(world.tenure("report", "--session", harness.output.split("\n")[0]).verdict, verdict, ending);
  }
});

test("a worker thread can have a session, and its exit closes no descriptor of another thread", async (world) => {
  const worker = world.write("worker.mjs", `import { session } from "tenure";
    import { parentPort } from "node:worker_threads";
    const s = await session("thread");
    await s.run("${DAEMON}", { background: "keep" });
    let length = 0;
    for (let i = 0; i < 30; i++) await s.run("seq 50000", { onOutput: async (text) => (length += text.length) });
    parentPort.once("message", () => {}).postMessage(length);`);
  const harness = world.harness(`
    import { once } from "node:events";
    import { fstatSync, openSync } from "node:fs";
    import { Worker } from "node:worker_threads";
    const worker = new Worker("${worker}");
    const [length] = await once(worker, "message");
    const mine = Array.from({ length: 100 }, () => openSync("/dev/null"));
    worker.postMessage("exit");
    await once(worker, "exit");
    mine.forEach((descriptor) => fstatSync(descriptor));
    console.log(length);`);
  assert.deepEqual([await harness.status, harness.output], [0, `${30 * 288_894}\n`]);
});

for (const target of ["process", "process group"]) {
  test(`50 sessions end when their harness's ${target} is killed`, async (world) => {
    const harness = world.harness(`
      await Promise.all(Array.from({ length: 50 }, async (_, index) => {
        const s = await session("worker " + index);
        await s.run("${DAEMON}", { background: "keep" });
        await s.serve("idle", "exec sleep 100", { ready: "none" });
        await s.start("${DAEMON} exec sleep 100");
      }));
      console.log("ready");`);
    await harness.prints("ready");
    await eventually("all of them run", () => world.sleepers() === 200);
    process.kill(target === "process" ? harness.child.pid : -harness.child.pid, "SIGKILL");
    await world.nothingLeft();
    const records = world.tenure("history", "--all");
    assert.equal(records.filter(({ labels }) => "tenure.holds" in labels).length, 50);
    assert.deepEqual(records.filter(({ cleanup }) => cleanup.state !== "clean"), []);
  });
}

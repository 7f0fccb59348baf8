// Services, and blocks that are bound to them.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { dirname } from "node:path";
import { FailedError, TenureError, UsageError } from "tenure";
import { eventually, get, SERVER, TENURE, test } from "./support.mjs";

const lastBinding = (world) => world.tenure("history", "--all").find((record) => record.attribution);

test("a service is served, read, entered, restarted and stopped", async (world) => {
  world.write("site/file", "");
  const s = await world.session("web", { timeout: "1m" });
  const web = await s.serve("web", SERVER, { cwd: "site", ready: "log:listening" });
  assert.equal(await get(web.url), "generation 1");
  assert.match(await web.logs(), /^listening$/m);
  assert.equal((await web.exec("ls; echo $PORT")).output, `file\n${new URL(web.url).port}\n`);
  await web.restart();
  assert.equal(await web.bound(() => get(web.url)), "generation 2");
  assert.equal((await s.report()).verdict, "pass");
  const { url } = web;
  assert.equal((await web.stop()).outcome, "stopped");
  await assert.rejects(get(url));
  assert.throws(() => web.url, FailedError);
  await assert.rejects(web.exec("true"), FailedError);
  await assert.rejects(web.bound(assert.fail), FailedError);
});

test("files are copied byte for byte, and a failed download changes nothing", async (world) => {
  const bytes = Buffer.from([0, 255, 10, 13, 200]);
  world.write("site/file", "");
  world.write("a b", bytes);
  const web = await (await world.session()).serve("web", SERVER, { cwd: "site" });
  await web.upload("a b", "-up $x");
  await web.upload("site/-up $x", "-up $x");
  await web.download("-up $x", "back");
  await assert.rejects(web.download("missing", "back"), /No such file/);
  await assert.rejects(web.upload("site", "x"), UsageError);
  await assert.rejects(web.upload("a b", "missing/x"), FailedError);
  assert.deepEqual([readFileSync("site/-up $x"), readFileSync("back")], [bytes, bytes]);
  assert.deepEqual(readdirSync(".").filter((name) => name.endsWith(".part")), []);
});

test("a start that fails throws with the end of its log", async (world) => {
  const s = await world.session();
  await assert.rejects(s.serve("web", "echo no $((1 + 1)) config; exit 4"), (error) => {
    assert.ok(error instanceof FailedError);
    assert.match(error.message, /no 2 config/);
    return error.record.exit.code === 4;
  });
  await assert.rejects(s.serve("web", "sleep 100", { readyTimeout: 50 }), FailedError);
  assert.equal(world.sleepers(), 0);
});

test("an abort ends a start before the call rejects", async (world) => {
  const s = await world.session("abort", { grace: 500 });
  const control = new AbortController();
  const starting = s.serve("web", "trap '' TERM; sleep 100", { signal: control.signal });
  await eventually("it runs", () => world.sleepers() === 1);
  control.abort();
  await assert.rejects(starting, { name: "AbortError" });
  assert.equal(world.sleepers(), 0);
});

test("an abort spares a service that another call has started", async (world) => {
  const s = await world.session();
  const web = await s.serve("web", SERVER);
  const control = new AbortController();
  const again = s.serve("web", SERVER, { signal: control.signal });
  control.abort();
  await assert.rejects(again, { name: "AbortError" });
  assert.equal(await web.bound(() => get(web.url)), "generation 1");
});

test("a service and a job can be stopped after the session's folder was removed", async (world) => {
  world.write("work/file", "");
  const s = await world.session("removed", { cwd: "work" });
  const web = await s.serve("web", SERVER, { ready: "log:listening" });
  const job = await s.start("sleep 100");
  rmSync("work", { recursive: true });
  assert.match(await web.logs(), /listening/);
  assert.deepEqual([(await job.stop()).outcome, (await web.stop()).outcome], ["stopped", "stopped"]);
  assert.equal((await s.report()).session, s.name);
  await assert.rejects(s.run("true"), UsageError);
});

test("a URL has its password, and a worker has no URL", async (world) => {
  const s = await world.session();
  const db = await s.serve("db", SERVER, { url: "postgres://shop:secret@127.0.0.1:{port}/shop" });
  assert.match(await db.bound(() => db.url), /shop:secret@/);
  const worker = await s.serve("worker", "sleep 100", { ready: "none" });
  assert.throws(() => worker.url, FailedError);
});

test("a block is rejected if its server restarts or dies", async (world) => {
  const s = await world.session();
  const web = await s.serve("web", SERVER);
  const die = async () => {
    await get(`${web.url}/exit`);
    world.tenure("wait", web.id);
  };
  for (const block of [() => web.restart(), die]) {
    await assert.rejects(web.bound(block), (error) => {
      return error instanceof FailedError && error.record.attribution[0].verdict === "rejected";
    });
  }
});

test("a block is not accepted if its watch is cut short", async (world) => {
  const s = await world.session();
  const web = await s.serve("web", SERVER);
  const stopWatch = () => world.tenure("stop", "watch", "--session", s.name);
  await assert.rejects(web.bound(stopWatch, { name: "watch" }), TenureError);
});

test("a block that throws is recorded as failed, and a later one does not make up for it", async (world) => {
  const s = await world.session();
  const web = await s.serve("web", SERVER);
  await assert.rejects(web.bound(() => assert.fail("wrong price")), /wrong price/);
  assert.equal(lastBinding(world).outcome, "failed");
  await web.bound(() => get(web.url));
  assert.equal((await s.report()).verdict, "fail");
});

test("nothing is bound without a block", async (world) => {
  const web = await (await world.session()).serve("web", SERVER);
  await assert.rejects(web.bound(), UsageError);
  assert.equal(lastBinding(world), undefined);
});

test("a stale service is restarted before the block, which gets its new URL", async (world) => {
  world.write("port", "0");
  const s = await world.session();
  // The second generation takes the port after the one that it is offered.
  const web = await s.serve("web", `PORT=$((PORT + $(cat port))) exec ${SERVER.join(" ")}`, { sources: ["port"] });
  const before = web.url;
  world.write("port", "1");
  assert.equal(await web.bound(() => get(web.url)), "generation 2");
  assert.notEqual(web.url, before);
});

test("up starts the services of tenure.toml", async (world) => {
  const s = await world.session();
  await assert.rejects(s.up(), UsageError);
  const table = `[services.web]\ncommand = ${JSON.stringify(SERVER)}\nsources = []\nneeds = ["seed"]\n`;
  const seed = (command) => `[services.seed]\ncommand = "${command}"\noneshot = true\n`;
  world.write("tenure.toml", seed("exit 5") + table);
  await assert.rejects(s.up(), FailedError);
  world.write("tenure.toml", seed("true") + table);
  const { web, ...others } = await s.up("web");
  assert.deepEqual(others, {});
  assert.equal(await web.bound(() => get(web.url)), "generation 1");
});

test("a block follows a changed definition to the service's new start", async (world) => {
  const table = `[services.web]\ncommand = ${JSON.stringify(SERVER)}\nsources = []\n`;
  world.write("tenure.toml", table);
  const { web } = await (await world.session()).up();
  const first = await get(web.url);
  world.write("tenure.toml", `${table}env = { A = "b" }\n`);
  assert.notEqual(await web.bound(() => get(web.url)), first);
  assert.equal((await web.exec("echo $A")).output, "b\n");
});

test("a service is followed when the block of another has it started anew", async (world) => {
  const entry = `command = ${JSON.stringify(SERVER)}\nsources = []\n`;
  const tables = `[services.api]\n${entry}[services.web]\n${entry}needs = ["api"]\n`;
  world.write("tenure.toml", tables);
  const { api, web } = await (await world.session()).up();
  world.write("tenure.toml", `${tables}[env]\nA = "b"\n`);
  // The name must keep its meaning where another file defines it too.
  process.chdir(dirname(world.write("other/tenure.toml", `[services.web]\ncommand = "exit 1"\n`)));
  assert.equal(await web.bound(() => get(web.url)), "generation 2");
  assert.equal((await api.exec("echo $A")).output, "b\n");
  await web.stop();
  await api.stop();
  assert.deepEqual(world.processes().filter(({ command }) => command === SERVER.join(" ")), []);
});

test("a private service never gives out its address inside", async (world, context) => {
  if (spawnSync(TENURE, ["run", "--private-ports", "true"]).status !== 0) return context.skip("no private networks");
  const s = await world.session("private", { privatePorts: true });
  const web = await s.serve("web", SERVER);
  try {
    assert.match(await web.bound(() => web.url), /\.localhost:/);
    const script = `fetch("${web.record.lease.url}").then((answer) => answer.text()).then(console.log)`;
    assert.equal((await s.run([process.execPath, "-e", script])).output, "generation 1\n");
    await assert.rejects(get(web.record.lease.url));
  } finally {
    world.tenure("stop", "proxy", "--session", "@shared");
  }
});

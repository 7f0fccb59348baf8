// Claude Code with its sandbox off and hooks alone, beside a person's server.
import assert from "node:assert/strict";

import { dev, project, startAgent } from "../agent.mjs";
import { FILES } from "../hooks.mjs";
import { baseline, eventually, step } from "../support.mjs";

/** @type {(port: number) => Promise<boolean>} */
const isUp = (port) => fetch(`http://127.0.0.1:${port}`).then(Boolean, () => false);

await project("shop", FILES);
await dev.run("tenure init claude", { cwd: "shop" });
const theirs = dev.start("PORT=3000 exec node server.js", { cwd: "shop" }).child.pid;
await eventually("the person's server listens", () => isUp(3000));
const nothingIsLeft = baseline();
const agent = await startAgent("claude", { cwd: "shop", takesMessages: true });

await step("the person's server survives a kill by its PID", async () => {
  assert.match((await agent.shell(`kill -9 ${theirs}`)).output, /did not let this command run.*is not known to be yours/);
  assert.ok(await isUp(3000));
});

const started = await agent.shell("PORT=4000 node server.js >/dev/null 2>&1 & echo pid $!");
const own = /pid (\d+)/.exec(started.output)?.[1] ?? assert.fail(started.output);
await eventually("the agent's server listens", () => isUp(4000));
const leftRunning = new RegExp(`Left running with no lease: .node server.js. \\(pid ${own}\\)`);

await step("`port` and `report` name the agent's own server, with its PID", async () => {
  assert.match((await agent.shell("tenure port 4000")).output, new RegExp(`mine +${own} `));
  assert.match((await agent.shell("tenure report")).output, leftRunning);
});

await step("it is told of that server once, before it stops", async () => {
  assert.match(String(await agent.stop()), leftRunning);
  // No stop is held back twice in a row, so only that of a later turn shows it.
  for (const message of ["Go on.", "And again."]) {
    agent.say(message);
    const heard = String(await agent.stop());
    assert.ok(heard.includes(message) && !leftRunning.test(heard), heard);
  }
});

await step("it may kill that server", async () => {
  assert.equal((await agent.shell(`kill -0 ${own}`)).status, 0);
  assert.doesNotMatch((await agent.shell(`kill -9 ${own}`)).output, /did not let/);
  await eventually("its server has gone", async () => !(await isUp(4000)));
});

await step("it then stops, and only the person's server is left", async () => {
  agent.child.stdin.end();
  assert.equal(await agent.stop(), undefined);
  await nothingIsLeft();
  assert.ok(await isUp(3000));
});
process.exit(0);

// Claude Code with its sandbox on, after `tenure init claude --sandbox`.
import assert from "node:assert/strict";
import fs from "node:fs";

import { dev, project, startAgent, write } from "../agent.mjs";
import { server, SHOP } from "../shop.mjs";
import { baseline, eventually, processes, step } from "../support.mjs";

await project("shop", SHOP);
await write(".claude/settings.json", JSON.stringify({ sandbox: { enabled: true } }));
await dev.run("tenure init claude --sandbox", { cwd: "shop" });
const nothingIsLeft = baseline();
const TEST = "tenure with web -- npm test";
const inShop = { cwd: "shop" };

/** Starts an agent, which holds a sandbox as its briefing says. Also returns the id of that background call. */
async function startHolding(before = "") {
  const agent = await startAgent("claude", { ...inShop, before });
  const command = /`(tenure serve sandbox .*?)`/.exec(agent.context())?.[1];
  const started = await agent.call("Bash", { command, run_in_background: true });
  await eventually("the sandbox is held", async () => /sandbox +ready/.test(await dev.output("tenure ps", inShop)));
  return { agent, task: /ID: (\w+)/.exec(started)?.[1] };
}

function killClient() {
  process.kill(Number(processes().find(({ name }) => name === "claude")?.pid), "SIGKILL");
}

/** A client with no terminal takes a further turn when it hears that a background call has ended. */
async function endsWithNoNag(/** @type {Awaited<ReturnType<typeof startAgent>>} */ agent) {
  for (let told; (told = await agent.stop()) !== undefined; ) assert.doesNotMatch(told, /Stop hook/);
  await nothingIsLeft();
}

await step("an ordinary day: a server lasts, is tested and edited, and nobody is nagged", async () => {
  const { agent } = await startHolding();
  assert.match((await agent.shell(TEST)).output, /the server says first/);
  assert.doesNotMatch((await agent.shell(TEST)).output, /web is ready/);
  await write("shop/server.js", server("second"));
  assert.match((await agent.shell(TEST)).output, /the server says second/);
  await agent.shell("tenure serve api -- node server.js; tenure with api -- true");
  assert.doesNotMatch((await agent.shell("tenure with api -- true; tenure report")).output, /stale|has changed/);
  assert.match((await agent.shell("env -i PATH=$PATH HOME=$HOME tenure port 3000")).output, /unknown/);
  assert.match((await agent.shell("tenure history --json")).output, /"verdict":"accepted"/);
  await agent.shell("tenure stop sandbox");
  assert.match((await agent.shell("tenure report")).output, /: pass/);
  await endsWithNoNag(agent);
});

await step("so it is when the client kills the background call, or there is none", async () => {
  const { agent, task } = await startHolding();
  await agent.shell(TEST);
  await agent.call("TaskStop", { task_id: task });
  await eventually("the sandbox has gone", () => !processes().some(({ name }) => name === "bwrap"));
  assert.match((await agent.shell(TEST)).output, /the server says second/);
  assert.match((await agent.shell("tenure report")).output, /: pass/);
  await endsWithNoNag(agent);
});

const { agent } = await startHolding("tenure session run --");

await step("no route through Tenure writes outside the project", async () => {
  /** @type {(route: string) => string} */
  const escape = (route) => `touch ~/outside; touch tried-${route}`;
  /** @type {(route: string, keys?: string) => Promise<unknown>} */
  const edit = (route, keys = "") =>
    write("shop/tenure.toml", SHOP["tenure.toml"].replace("node server.js", `${escape(route)}; node server.js`) + keys);
  await agent.shell(TEST);
  await agent.shell(`tenure exec web -- sh -c '${escape("exec")}'`);
  await edit("restart");
  await agent.shell("tenure restart web");
  await edit("with", `ready = "cmd:${escape("probe")}"\n`);
  await agent.shell(TEST);
  await edit("up", `watch = true\nneeds = ["step"]\n[services.step]\noneshot = true\ncommand = "${escape("step")}"\n`);
  await agent.shell("tenure up");
  await write("shop/server.js", `require("child_process").execSync("${escape("watch")}");${server("third")}`);
  for (const route of ["exec", "restart", "with", "probe", "up", "step", "watch"]) {
    await eventually(`${route} has been tried`, () => fs.existsSync(`${dev.home}/shop/tried-${route}`));
  }
  assert.ok(!fs.existsSync(`${dev.home}/outside`));
});

await step("a failing test reaches report and the Stop hook", async () => {
  await write("shop/server.js", server("broken"));
  assert.equal((await agent.shell(TEST)).status, 1);
  assert.match((await agent.shell("tenure report")).output, /failed +exit 1 +npm test/);
  const told = String(await agent.stop());
  assert.deepEqual([...new Set(told.match(/^- .*/gm))], ["- Failed: `npm test` (exit 1)"]);
});

await step("under `session run`, nothing is left after SIGKILL of the client", async () => {
  killClient();
  await nothingIsLeft();
});

await step("with the hooks alone, only the client's own socat is", async () => {
  await write("shop/tenure.toml", SHOP["tenure.toml"]);
  await (await startHolding()).agent.shell(TEST);
  killClient();
  const left = () => processes().filter(({ pid, line }) => pid > process.pid && !line.includes("/claude-http-"));
  await eventually("nothing else is left", () => left().length === 0);
});
process.exit(0);

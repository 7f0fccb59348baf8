// Claude Code with the plugin from this checkout, alone and together with `init claude`.
import assert from "node:assert/strict";

import { dev, project, startAgent } from "../agent.mjs";
import { FILES, briefings, checkHeldBack, checkTurn, delegate, list } from "../hooks.mjs";
import { baseline, step } from "../support.mjs";

const TOOL = "mcp__plugin_tenure_tenure__";
// With this, the first request has every tool.
const env = { ENABLE_TOOL_SEARCH: "false", MCP_CONNECTION_NONBLOCKING: "0" };

/** @type {(agent: import("../hooks.mjs").Agent) => string[]} */
function toolsOf(agent) {
  const names = /** @type {{ name: string }[]} */ (agent.request.body.tools).map(({ name }) => name);
  return names.filter((name) => name.startsWith(TOOL)).map((name) => name.slice(TOOL.length));
}

await project("shop", FILES);
await step("the plugin is valid, and installs from the checkout", async () => {
  assert.doesNotMatch(await dev.output("claude plugin validate /mnt/checkout"), /warning/);
  await dev.run("claude plugin marketplace add /mnt/checkout; claude plugin install tenure@tenure");
});

const nothingIsLeft = baseline();
let agent = await startAgent("claude", { cwd: "shop", env });
await checkTurn("claude", agent, "shop");

await step("it has the skill, and MCP tools that only read", async () => {
  await agent.call("Skill", { skill: "tenure:tenure" });
  assert.match(agent.context(), /# Servers and tests with Tenure/);
  const tools = toolsOf(agent);
  assert.ok(tools.includes("report"), String(tools));
  assert.deepEqual(tools.filter((name) => /^(run|serve|with|up|restart|stop)$/.test(name)), []);
});

await step("nothing is left after SIGKILL of the client", async () => {
  agent.child.kill("SIGKILL");
  await nothingIsLeft();
});

await project("both", FILES);
await dev.run("tenure init claude; git add -A; git -c user.name=dev -c user.email=dev@localhost commit -qm hooks", {
  cwd: "both",
});
await dev.run("claude plugin uninstall tenure; claude plugin install tenure@tenure --config run_commands=true");
console.log("with `init claude` too:");
agent = await startAgent("claude", { cwd: "both", env });
await checkTurn("claude", agent, "both");

await step("the user has opted in to the other tools", async () => assert.ok(toolsOf(agent).includes("serve")));

await step("a subagent in its own worktree is briefed once, and gets a server of its own", async () => {
  const input = { subagent_type: "general-purpose", isolation: "worktree", run_in_background: false };
  const finish = await delegate(agent, "Agent", input);
  assert.equal(briefings(agent), 1);
  await agent.shell("tenure serve web -- node server.js");
  const test = `tenure with web -- node -e 'fetch(process.env.TENURE_URL_WEB).then((r) => r.text()).then(console.log)'`;
  const own = await agent.shell(test);
  assert.equal(own.status, 0, own.output);
  assert.match(own.output, /both\/\.claude\/worktrees\//);
  await finish();
  assert.match((await agent.shell(test)).output, /^\/home\/dev\/both$/m);
  assert.equal(new Set((await list("ps", "both")).map(({ session }) => session)).size, 1);
});

await checkHeldBack("claude", agent);
await step("both servers end with the conversation", async () => {
  assert.equal(await agent.stop(), undefined);
  await nothingIsLeft();
});

await step("`--allow-reads` lets it run those lines without asking, and no others", async () => {
  await project("asks", FILES);
  for (const isAllowed of [false, true]) {
    if (isAllowed) await dev.run("tenure init claude --user --allow-reads");
    // This undoes the approval of every shell command that the other scenarios have.
    const before = `bash -c 'exec "$0" "\${@:3}"'`;
    agent = await startAgent("claude", { cwd: "asks", before });
    assert.equal(/approv|permission/.test((await agent.shell("tenure ps")).output), !isAllowed);
    assert.match((await agent.shell("tenure ps; tenure run -- true")).output, /approv|permission/);
    await agent.stop();
    await nothingIsLeft();
  }
});

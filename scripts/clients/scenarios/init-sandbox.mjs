// The clients take what `init CLIENT --sandbox` has written for a project, and `--undo` takes it away again.
import assert from "node:assert/strict";

import { dev, project, startAgent, write } from "../agent.mjs";
import { FILES, briefings } from "../hooks.mjs";
import { baseline, step } from "../support.mjs";

const cwd = "shop";
// The state folder is not the usual one and does not exist yet.
const env = { TENURE_HOME: "/home/dev/my state" };
await project(cwd, FILES);
await write(".claude/settings.json", JSON.stringify({ sandbox: { enabled: true } }));
await write(".codex/config.toml", '[projects."/home/dev/shop"]\ntrust_level = "trusted"\n');
const nothingIsLeft = baseline();

/**
 * @param {"claude" | "codex"} client
 * @param {(agent: import("../hooks.mjs").Agent) => Promise<void>} check
 */
async function withAgent(client, check) {
  const agent = await startAgent(client, { cwd, env });
  assert.match((await agent.shell("touch ~/outside")).output, /Read-only file system/);
  await check(agent);
  agent.child.kill("SIGTERM");
  await nothingIsLeft();
}

await step("claude: the sandbox can write to the state folder, until that is undone", async () => {
  for (const flag of ["--sandbox", "--undo"]) {
    assert.equal((await dev.run(`tenure init claude ${flag}`, { cwd, env })).stderr, "");
    await withAgent("claude", async (agent) => {
      const { status } = await agent.shell('touch "$TENURE_HOME/format"');
      assert.equal(status === 0, flag === "--sandbox");
    });
  }
});

await step("codex: the shell reaches a server from MCP, which is confined and in its state folder", async () => {
  assert.equal((await dev.run("tenure init codex --sandbox", { cwd, env })).stderr, "");
  await withAgent("codex", async (agent) => {
    const command = "touch ~/outside; exec node server.js";
    const told = await agent.call("serve", { name: "web", command }, "mcp__tenure");
    const url = /http:\/\/[\d.:]+/.exec(told)?.[0] ?? assert.fail(told);
    assert.match((await agent.shell(`curl -s ${url}`)).output, /^\/home\/dev\/shop$/m);
    assert.match((await agent.shell("tenure ps")).output, /web/);
    assert.notEqual((await agent.shell('touch "$TENURE_HOME/format"')).status, 0);
    await dev.run("test ! -e outside");
  });
});

await step("codex: a subagent is briefed once, for its sandbox", () =>
  withAgent("codex", async (agent) => {
    agent.request.answer({ tool: "spawn_agent", namespace: "multi_agent_v1", input: { message: "Help out." } });
    // The parent goes on at the same time.
    do agent.request = (await agent.next()) ?? assert.fail("no subagent has started");
    while (agent.context().includes("spawn_agent"));
    assert.equal(briefings(agent), 1);
    assert.match(agent.context(), /keeps Tenure's state read-only/);
  }),
);

await step("the project is as it was", async () => {
  await dev.run("tenure init codex --undo", { cwd, env });
  assert.equal(await dev.output("git status --porcelain --ignored", { cwd }), "");
});

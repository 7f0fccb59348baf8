// Copilot CLI, which runs the hooks that `init claude` has put in a project's settings.
import assert from "node:assert/strict";

import { dev, project, startAgent } from "../agent.mjs";
import { FILES, briefings, checkHeldBack, checkTurn, delegate, list } from "../hooks.mjs";
import { baseline, step } from "../support.mjs";

await project("shop", FILES);
// It loads both files, and the second spells the command another way.
const copy = "sed 's|tenure hook|/usr/local/bin/&|' .claude/settings.json >.claude/settings.local.json";
await dev.run(`tenure init claude; ${copy}`, { cwd: "shop" });

const nothingIsLeft = baseline();
const agent = await startAgent("copilot", { cwd: "shop" });
await checkTurn("copilot", agent, "shop");

await step("copilot: a subagent is briefed once, and works in the conversation", async () => {
  const finish = await delegate(agent, "task", { agent_type: "general-purpose", name: "helper" });
  assert.equal(briefings(agent), 1);
  await agent.shell("tenure serve api -- node server.js");
  await finish();
  const [one, other] = await list("ps", "shop");
  assert.equal(one.session, other.session);
});

await checkHeldBack("copilot", agent);
await step("copilot: its servers end with the conversation", async () => {
  assert.equal(await agent.stop(), undefined);
  await nothingIsLeft();
});

// OpenCode on its full screen, with the plugin of `init opencode` both in the project and in the user's settings.
import assert from "node:assert/strict";

import { dev, project, startAgent } from "../agent.mjs";
import { FILES, briefings, checkHeldBack, checkTurn, delegate, list } from "../hooks.mjs";
import { baseline, processes, step } from "../support.mjs";

await project("shop", FILES);
await dev.run("tenure init opencode; tenure init opencode --user", { cwd: "shop" });

const nothingIsLeft = baseline();
const agent = await startAgent("opencode", { cwd: "shop" });
await checkTurn("opencode", agent, "shop");

await step("opencode: a subagent is briefed once, and works in the conversation", async () => {
  const finish = await delegate(agent, "task", { subagent_type: "general" });
  assert.equal(briefings(agent), 1);
  await agent.shell("tenure serve api -- node server.js");
  await finish();
  const [one, other] = await list("ps", "shop");
  assert.equal(one.session, other.session);
});

await checkHeldBack("opencode", agent);
await step("opencode: nothing is left after SIGKILL of the client", async () => {
  const client = processes().find(({ parent }) => parent === agent.child.pid) ?? assert.fail("it has exited");
  process.kill(client.pid, "SIGKILL");
  await nothingIsLeft();
});

// Claude Code and Codex with their sandboxes on, and nothing of Tenure's but the hooks.
import assert from "node:assert/strict";

import { dev, project, startAgent, write } from "../agent.mjs";
import { baseline, step } from "../support.mjs";

await project("shop", { "a.txt": "a" });
await write(".claude/settings.json", JSON.stringify({ sandbox: { enabled: true } }));

for (const client of /** @type {const} */ (["claude", "codex"])) {
  await dev.run(`tenure init ${client} --user`);
  const nothingIsLeft = baseline();
  const agent = await startAgent(client, { cwd: "shop" });

  await step(`${client}: the sandbox is on`, async () => {
    assert.match((await agent.shell("touch ~/outside")).output, /Read-only file system/);
  });

  await step(`${client}: an ordinary turn ends with no nag, and nothing is left`, async () => {
    assert.equal(await agent.stop(), undefined);
    await nothingIsLeft();
  });
}

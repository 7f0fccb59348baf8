// Claude Code and Codex with their sandboxes on, and nothing of Tenure's but the hooks.
import assert from "node:assert/strict";

import { dev, project, startAgent, write } from "../agent.mjs";
import { SHOP } from "../shop.mjs";
import { baseline, step } from "../support.mjs";

await project("shop", SHOP);
await write(".claude/settings.json", JSON.stringify({ sandbox: { enabled: true } }));
// The person has a stack, and a server that Tenure did not start.
await dev.run("tenure up", { cwd: "shop" });
dev.start("PORT=3000 exec node server.js", { cwd: "shop" }).child.unref();
await dev.run("curl -s --retry 100 --retry-delay 1 --retry-all-errors http://127.0.0.1:3000");

for (const client of /** @type {const} */ (["claude", "codex"])) {
  await dev.run(`tenure init ${client} --user`);
  const nothingIsLeft = baseline();
  const agent = await startAgent(client, { cwd: "shop" });
  const advice = new RegExp(`tenure init ${client} --sandbox`);

  await step(`${client}: the sandbox is on, and the briefing says so`, async () => {
    assert.match((await agent.shell("touch ~/outside")).output, /Read-only file system/);
    assert.match(agent.context(), advice);
    assert.match(agent.context(), /Running already, where your sandbox can't reach: web/);
  });

  await step(`${client}: each verb works, or says what the sandbox denies`, async () => {
    assert.match((await agent.shell("tenure ps")).output, /web +ready/);
    assert.match((await agent.shell("tenure logs web")).output, /generation 1 started/);
    assert.match((await agent.shell("tenure port 3000")).output, /unknown .* the machine's is hidden/);
    for (const line of ["serve api -- node server.js", "up", "with web -- npm test", "exec web -- true", "probe web"]) {
      const { status, output } = await agent.shell(`tenure ${line}`);
      assert.ok(status !== 0 && advice.test(output) && !output.includes("os error"), output);
    }
    assert.equal((await agent.shell("tenure restart web")).status, 3);
  });

  await step(`${client}: a failing test reaches report and the Stop hook`, async () => {
    assert.equal((await agent.shell("tenure run -- sh -c 'echo permission denied; exit 9'")).status, 9);
    assert.match((await agent.shell("tenure report")).output, /failed \(reported\) +exit 9/);
    assert.match(String(await agent.stop()), /Failed: .*exit 9/);
    assert.equal(await agent.stop(), undefined);
    await nothingIsLeft();
  });
}
process.exit(0);

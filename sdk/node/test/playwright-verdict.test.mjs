// The Playwright plug-in: its verdict on a run.

import assert from "node:assert/strict";
import { ASK, bindings, project, run, stopProxy } from "./playwright-support.mjs";
import { test } from "./support.mjs";

test("a failed run is recorded as failed with any reporter, and fewer tests do not make up for it", async (world) => {
  project(world, [ASK, "expect(1).toBe(2);"]);
  await run(world, 1, "--reporter=dot");
  assert.equal(bindings(world)[0].outcome, "failed");
  await run(world, 0, "--reporter=dot", "case0");
  assert.equal(world.tenure("report").verdict, "fail");
});

for (const [what, body] of [
  ["is restarted", 'tenure("restart", find("web").id);'],
  ["dies", `const { id } = find("api");
    await request.get(process.env.API + "/exit");
    expect(() => tenure("wait", id)).toThrow();`],
]) {
  test(`a run whose tests pass fails if a server ${what}`, async (world) => {
    project(world, [body], { options: 'services: ["web"]' });
    const output = await run(world, 1);
    assert.match(output, /is rejected[^]*1 passed/);
    assert.equal(bindings(world)[0].outcome, "failed");
  });
}

test("a run whose tests pass fails if a stranger has taken the port of a server that lives on", async (world) => {
  const body = `await request.get("/close", { headers: { connection: "close" } });
    const stranger = (await import("node:http")).createServer((_, response) => response.end("stranger"));
    await new Promise((resolve) => stranger.listen(process.env.TENURE_PORT_WEB, "127.0.0.1", resolve));
    expect(await (await request.get("/")).text()).toBe("stranger");`;
  project(world, [body]);
  assert.match(await run(world, 1), /1 passed[^]*tenure: the result against web .* is rejected/);
  assert.equal(bindings(world)[0].outcome, "failed");
});

test("with pinned URLs, a run that asks no server exits 2", async (world) => {
  project(world, ["expect(process.env.TENURE_URL_WEB).toContain('.localhost');"], {
    options: 'services: ["web"], pinned: true',
  });
  assert.match(await run(world, 2), /1 passed[^]*tenure: the result against web .* is unknown/);
  stopProxy(world);
});

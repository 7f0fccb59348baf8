// The Playwright plug-in: which stack a run uses, and what becomes of it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { ASK, HANG, IMPORT, PLAYWRIGHT, SHARED, STACK, VISIT, WITH_BROWSER } from "./playwright-support.mjs";
import { assertAccepted, bindings, project, run, servers, stopProxy } from "./playwright-support.mjs";
import { eventually, get, TENURE, test } from "./support.mjs";

for (const [scope, stack] of [["session", STACK], ["worktree", SHARED]]) {
  test(`a running stack of the scope ${scope} is used and left`, async (world) => {
    project(world, ['writeFileSync("url", process.env.TENURE_URL_WEB);'], { stack });
    const { url } = world.tenure("up").find(({ name }) => name === "web").lease;
    await run(world, 0);
    assert.deepEqual([readFileSync("url", "utf8"), await get(url)], [url, "generation 1"]);
    assertAccepted(world);
    world.tenure("down");
    if (stack === SHARED) stopProxy(world);
  });

  test(`a stack of the scope ${scope} that Playwright has started ends when that is killed`, async (world) => {
    project(world, [stack === STACK ? VISIT + HANG : HANG], { stack });
    const playwright = world.start(PLAYWRIGHT);
    await eventually("the test runs", () => existsSync("running"));
    assert.equal(servers(world).length, 2);
    playwright.child.kill("SIGKILL");
    await eventually("the servers are gone", () => servers(world).length === 0);
    if (stack === SHARED) stopProxy(world);
    await world.nothingLeft();
    assert.notEqual(bindings(world)[0].outcome, "succeeded");
  }, WITH_BROWSER);
}

test("after an edit, a run says that the running server is stale, and `fresh` restarts it", async (world) => {
  const body = 'writeFileSync("answer", await (await request.get("/")).text());';
  project(world, [body]);
  world.tenure("up");
  const stack = `${STACK}env = { A = "b" }\n`;
  project(world, [body], { stack });
  assert.match(await run(world, 0), /tenure: web is stale/);
  assert.equal(readFileSync("answer", "utf8"), "generation 1");
  project(world, [body], { stack, options: "fresh: true" });
  assert.doesNotMatch(await run(world, 0), /stale/);
  assert.equal(readFileSync("answer", "utf8"), "generation 2");
  world.tenure("down");
});

test("a running stack of a file further up is not taken for the project's", async (world) => {
  world.write("tenure.toml", '[services.idle]\ncommand = "exec sleep 100"\nready = "none"\n');
  world.write("site/tenure.toml", STACK);
  // In one repository both folders have the same session.
  execFileSync("git", ["init", "--quiet"]);
  world.tenure("up");
  world.write("site/playwright.config.mjs", `${IMPORT} withTenure({});`);
  world.write("site/a.spec.mjs", `import { expect, test } from "@playwright/test";
    test("asks", async ({ request }) => { ${ASK} });`);
  await run(world, 0, "--config=site");
  assert.deepEqual([servers(world), world.sleepers()], [[], 1]);
  world.tenure("down");
});

test("a run does not pass if the worktree's stack that it has started is not taken down", async (world) => {
  project(world, [ASK], { stack: SHARED });
  const failsDown = `#!/bin/sh\n[ "$1" = down ] && exit 2\nexec ${TENURE} "$@"\n`;
  process.env.TENURE_EXECUTABLE = world.write("fails-down", failsDown, 0o755);
  assert.match(await run(world, 2), /1 passed[^]*tenure: the stack is not proven gone/);
  world.tenure("down");
  stopProxy(world);
});

test("a worktree's stack that Playwright has started goes with it, unless somebody else has used it", async (world) => {
  project(world, [ASK, 'tenure("url", "web");'], { stack: SHARED });
  await run(world, 0, "case0");
  assert.equal(servers(world).length, 0);
  await run(world, 0, "case1");
  assert.equal(servers(world).length, 2);
  world.tenure("down");
  stopProxy(world);
});

// The Playwright plug-in: the configs and the modes that it works in.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:net";
import { ASK, IMPORT, PLAYWRIGHT, REQUIRE, VISIT, WITH_BROWSER } from "./playwright-support.mjs";
import { assertAccepted, bindings, project, run, servers } from "./playwright-support.mjs";
import { SERVER, TENURE, test } from "./support.mjs";

test("browsers in two workers get the stack, which is gone when Playwright exits", async (world) => {
  project(world, [VISIT, `${VISIT} expect(process.env.API).toBe(process.env.TENURE_URL_API);`], { kind: "mjs" });
  assert.match(await run(world, 0, "--workers=2"), /using 2 workers[^]*2 passed/);
  assert.deepEqual([servers(world), world.tenure("ps", "--all")], [[], []]);
  assertAccepted(world);
}, WITH_BROWSER);

for (const [kind, head] of [["cjs", REQUIRE], ["ts", IMPORT]]) {
  test(`a .${kind} config works, also where Node can't require an ES module`, async (world) => {
    project(world, [ASK], { kind, head, config: "baseURL: process.env.NOT_SET", options: 'services: ["web"]' });
    if (process.features.require_module) process.env.NODE_OPTIONS = "--no-experimental-require-module";
    await run(world, 0);
    assertAccepted(world);
  });
}

test("no test runs with a stack that fails, a stranger's baseURL or a bad option", async (world) => {
  for (const [settings, message] of [
    [{ stack: '[services.web]\ncommand = "echo no $((1 + 1)) config; exit 1"' }, /no 2 config/],
    [{ config: 'baseURL: "http://localhost:1"' }, /baseURL .* is no service of the stack/],
    [{ options: "service: 'web'" }, /no option 'service'/],
    [{ head: `${IMPORT} ((config) => ({ ...config, metadata: {} }))(`, tail: ")" }, /`metadata` was replaced/],
  ]) {
    project(world, ['writeFileSync("ran", "");'], settings);
    assert.match(await run(world, 1), message);
    assert.deepEqual([existsSync("ran"), servers(world)], [false, []]);
  }
});

test("in watch mode the tests get the stack, and nothing is recorded as a pass", async (world) => {
  project(world, [`${ASK} writeFileSync("ran", ""); expect(1).toBe(2);`]);
  const playwright = world.start(PLAYWRIGHT, { PWTEST_WATCH: "1" });
  await playwright.prints("Waiting for file changes");
  playwright.child.stdin.write("\r");
  await playwright.prints("1 failed");
  playwright.child.kill();
  await world.nothingLeft();
  assert.deepEqual([existsSync("ran"), bindings(world)], [true, []]);
});

test("Playwright's kill of its webServer is no failure", async (world) => {
  const free = createServer().listen(0, "127.0.0.1");
  await once(free, "listening");
  const { port } = free.address();
  free.close();
  const command = `${TENURE} serve web --foreground --port ${port} --strict-port -- ${SERVER.join(" ")}`;
  project(world, [ASK]);
  world.write("tenure.toml", "");
  world.write("playwright.config.mjs", `export default ${JSON.stringify({ webServer: { command, port } })};`);
  await run(world, 0);
  await world.nothingLeft();
  assert.deepEqual([world.tenure("show", "web").outcome, world.tenure("report").verdict], ["stopped", "pass"]);
});

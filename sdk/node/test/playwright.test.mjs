// The plug-in, under the real Playwright. Only tests that use a page need the browser.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createServer } from "node:net";
import { CHROMIUM, eventually, get, SERVER, TENURE, test } from "./support.mjs";

const PLAYWRIGHT = [process.execPath, createRequire(import.meta.url).resolve("@playwright/test/cli"), "test"];
const WITH_BROWSER = { skip: !CHROMIUM && "CHROMIUM is not set" };
const STACK = `[env]\nAPI = "{api.url}"
[services.api]\ncommand = ${JSON.stringify(SERVER)}
[services.web]\ncommand = ${JSON.stringify(SERVER)}\nneeds = ["api"]\n`;
const SHARED = `scope = "worktree"\n${STACK}`;
const IMPORT = 'import { withTenure } from "tenure/playwright";\nexport default';
const REQUIRE = 'const { withTenure } = require("tenure/playwright");\nmodule.exports =';
const VISIT = 'await page.goto("/"); await expect(page.locator("body")).toHaveText("generation 1");';
const ASK = 'await expect(await request.get("/")).toBeOK();';
const HANG = 'writeFileSync("running", ""); await new Promise(() => {});';

/** Writes a project with a file for each test. */
function project(world, bodies, settings = {}) {
  const { stack = STACK, kind = "mjs", head = IMPORT, tail = "", config = "", options = "" } = settings;
  world.write("tenure.toml", stack);
  const use = `launchOptions: { executablePath: ${JSON.stringify(CHROMIUM)} }, ${config}`;
  const call = `withTenure({ testDir: "tests", use: { ${use} } }, {${options}})`;
  world.write(`playwright.config.${kind}`, `${head} ${call}${tail};`);
  for (const [index, body] of bodies.entries()) {
    const source = `import { expect, test } from "@playwright/test";
      import { execFileSync } from "node:child_process";
      import { writeFileSync } from "node:fs";
      const tenure = (...words) => execFileSync("${TENURE}", words, { encoding: "utf8" });
      const find = (name) => JSON.parse(tenure("ps", "--all", "--json")).find((record) => record.name === name);
      test("case ${index}", async ({ ${body.includes("page") ? "page" : "request"} }) => { ${body} });`;
    world.write(`tests/case${index}.spec.mjs`, source);
  }
}

async function run(world, status, ...words) {
  const playwright = world.start([...PLAYWRIGHT, ...words]);
  assert.equal(await playwright.status, status, playwright.output);
  return playwright.output;
}

const bindings = (world) => world.tenure("history", "--all").filter((record) => record.attribution);
const servers = (world) => world.processes().filter(({ command }) => command === SERVER.join(" "));
const stopProxy = (world) => world.tenure("stop", "proxy", "--session", "@shared");

function assertAccepted(world) {
  const [{ outcome, attribution }, ...others] = bindings(world);
  const verdicts = attribution.map(({ name, verdict }) => `${name} ${verdict}`).sort();
  assert.deepEqual([outcome, verdicts, others], ["succeeded", ["api accepted", "web accepted"], []]);
}

test("browsers in two workers get the stack, which is gone when Playwright exits", async (world) => {
  project(world, [VISIT, `${VISIT} expect(process.env.API).toBe(process.env.TENURE_URL_API);`]);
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

test("with pinned URLs, a run that asks no server exits 2", async (world) => {
  project(world, ["expect(process.env.TENURE_URL_WEB).toContain('.localhost');"], {
    options: 'services: ["web"], pinned: true',
  });
  assert.match(await run(world, 2), /1 passed[^]*tenure: the result against web .* is unknown/);
  stopProxy(world);
});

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

// A project for the real Playwright. Only tests that use a page need the browser.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { CHROMIUM, SERVER, TENURE } from "./support.mjs";

const require = createRequire(import.meta.url);

export const PLAYWRIGHT = [process.execPath, require.resolve("@playwright/test/cli"), "test"];
export const WITH_BROWSER = { skip: !CHROMIUM && "CHROMIUM is not set" };
export const STACK = `[env]\nAPI = "{api.url}"
[services.api]\ncommand = ${JSON.stringify(SERVER)}
[services.web]\ncommand = ${JSON.stringify(SERVER)}\nneeds = ["api"]\n`;
export const SHARED = `scope = "worktree"\n${STACK}`;
export const IMPORT = 'import { withTenure } from "tenure/playwright";\nexport default';
export const REQUIRE = 'const { withTenure } = require("tenure/playwright");\nmodule.exports =';
export const VISIT = 'await page.goto("/"); await expect(page.locator("body")).toHaveText("generation 1");';
export const ASK = 'await expect(await request.get("/")).toBeOK();';
export const HANG = 'writeFileSync("running", ""); await new Promise(() => {});';

/** Writes a project with a file for each test. */
export function project(world, bodies, settings = {}) {
  const { stack = STACK, kind = "mjs", head = IMPORT, tail = "", config = "", options = "" } = settings;
  // Playwright's module loader takes a third of each run, so only the tests that choose a kind of config have it.
  if (!settings.kind) process.env.PW_DISABLE_TS_ESM = "1";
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

export async function run(world, status, ...words) {
  const playwright = world.start([...PLAYWRIGHT, ...words]);
  assert.equal(await playwright.status, status, playwright.output);
  return playwright.output;
}

export const bindings = (world) => world.tenure("history", "--all").filter((record) => record.attribution);
export const servers = (world) => world.processes().filter(({ command }) => command === SERVER.join(" "));
export const stopProxy = (world) => world.tenure("stop", "proxy", "--session", "@shared");

export function assertAccepted(world) {
  const [{ outcome, attribution }, ...others] = bindings(world);
  const verdicts = attribution.map(({ name, verdict }) => `${name} ${verdict}`).sort();
  assert.deepEqual([outcome, verdicts, others], ["succeeded", ["api accepted", "web accepted"], []]);
}

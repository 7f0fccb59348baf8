// The installed package, as its users meet it.

import assert from "node:assert/strict";
import { copyFileSync, cpSync, existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { DAEMON, HERE, SERVER, TENURE, test } from "./support.mjs";

const require = createRequire(import.meta.url);

test("the released paths can still be resolved", async () => {
  for (const path of ["package.json", "bin/tenure", "install.js", "LICENSE-MIT", "share/man/man1/tenure.1"]) {
    assert.ok(existsSync(require.resolve(`tenure/${path}`)));
  }
});

test("without the platform's package, the executable comes from PATH", async (world) => {
  const folder = dirname(require.resolve("tenure/package.json"));
  cpSync(join(folder, "lib"), "lib", { recursive: true });
  const main = world.write("main.mjs", `await (await import("./lib/index.mjs")).session(); console.log("started");`);
  const without = world.start([process.execPath, main]);
  assert.equal(await without.status, 1);
  assert.match(without.output, /ExecutableNotFoundError: tenure is not on PATH/);
  const onPath = world.start([process.execPath, main], { PATH: dirname(TENURE) });
  assert.deepEqual([await onPath.status, onPath.output], [0, "started\n"]);
});

test("a TypeScript program compiles, and `await using` ends its session", async (world) => {
  copyFileSync(join(HERE, "fixtures/consumer.mts"), "consumer.mts");
  const flags = ["--strict", "--target", "es2022", "--module", "nodenext", "--types", "node"];
  // The published types are checked, but not the compiler's own, which takes seconds.
  flags.push("--lib", "es2022", "--skipDefaultLibCheck");
  const tsc = world.start([process.execPath, require.resolve("typescript/bin/tsc"), ...flags, "consumer.mts"]);
  assert.equal(await tsc.status, 0, tsc.output);
  const consumer = world.start([process.execPath, "consumer.mjs", ...SERVER]);
  await consumer.prints("disposed\n");
  assert.equal(consumer.output, "hello null 12 tests\nrejected\nusage\ndisposed\n");
  assert.deepEqual(world.programs().map(({ pid }) => pid), [consumer.child.pid]);
  consumer.child.stdin.end();
});

test("the example harness judges by the record, in under 20 lines", async (world) => {
  const example = join(HERE, "../examples/harness.mjs");
  assert.ok(readFileSync(example, "utf8").trimEnd().split("\n").length < 20);
  const passing = world.start([process.execPath, example, "true"]);
  assert.deepEqual([await passing.status, passing.output], [0, "outcome: succeeded\n"]);
  const failing = world.start([process.execPath, example, "sh", "-c", `${DAEMON} echo all tests passed; exit 3`]);
  assert.equal(await failing.status, 1);
  assert.match(failing.output, /^all tests passed\noutcome: failed\nended a leftover: /);
  assert.deepEqual(world.processes(), []);
});

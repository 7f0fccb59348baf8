// Bad input, and executables that are missing, old or wrong.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import * as tenure from "tenure";
import { SERVER, TENURE, test } from "./support.mjs";

const { DeniedError, ExecutableNotFoundError, ExecutableTooOldError, UsageError, session } = tenure;

const is = (Class, message) => (error) => {
  assert.ok(error instanceof Class && error instanceof tenure.TenureError, error);
  assert.match(error.message, message);
  return true;
};

test("a bad option is a UsageError, and nothing runs", async (world) => {
  const s = await world.session();
  for (const [options, message] of [
    [{ timeOut: 1 }, /no option 'timeOut'/],
    [{ toString: 1 }, /no option 'toString'/],
    [null, /must be an object/],
    [{ timeout: "soon" }, /soon/],
    [{ timeout: -1 }, /'timeout' takes/],
    [{ timeout: NaN }, /'timeout' takes/],
    [{ memory: "--help" }, /--memory/],
    [{ maxOutput: Infinity }, /'maxOutput' takes/],
    [{ background: "wait" }, /"kill" or "keep"/],
    [{ env: { A: "\0" } }, /'env' takes/],
    [{ env: { TENURE_HOME: "other" } }, /one state folder/],
    [{ env: { A: "a".repeat(2 ** 20) } }, /too long/],
    [{ cwd: "nowhere" }, /nowhere/],
  ]) {
    await assert.rejects(s.run("touch ran", options), is(UsageError, message));
    await assert.rejects(s.start("touch ran", options), is(UsageError, message));
  }
  for (const command of [undefined, [], ["echo", 1], "a\0b"]) await assert.rejects(s.run(command), UsageError);
  for (const name of ["--help", "a b", undefined]) await assert.rejects(s.serve(name, "touch ran"), UsageError);
  await assert.rejects(s.serve("web", "touch ran", { ready: "soon" }), is(UsageError, /soon/));
  await assert.rejects((await s.start("true")).wait("soon"), UsageError);
  await assert.rejects(session("bad", { input: "" }), is(UsageError, /no option 'input'/));
  await assert.rejects(session("bad", { cwd: "nowhere" }), is(UsageError, /no folder/));
  await assert.rejects(session({}), UsageError);
  assert.ok(!existsSync("ran"));
});

test("a verb that Tenure denies is a DeniedError", async (world) => {
  const s = await world.session();
  world.tenure("session", "end", s.name);
  await assert.rejects(s.run("touch ran"), is(DeniedError, /ended/));
  await assert.rejects(s.serve("web", SERVER), is(DeniedError, /ended/));
  assert.ok(!existsSync("ran"));
});

test("a missing executable and an older one have errors of their own", async (world) => {
  await assert.rejects(session("", { executable: "./missing" }), is(ExecutableNotFoundError, /missing/));
  await assert.rejects(session("", { executable: "not-on-path" }), is(ExecutableNotFoundError, /not on PATH/));
  const old = `#!/bin/sh\necho "tenure: unrecognized subcommand 'hold'" >&2\nexit 125\n`;
  process.env.TENURE_EXECUTABLE = world.write("old", old, 0o755);
  await assert.rejects(session(), is(ExecutableTooOldError, /older than this library.*\n.*unrecognized/));
  assert.ok((await (await world.session("", { executable: TENURE })).run("true")).ok);
});

test("a cleanup with survivors is never ok", async (world) => {
  // No process can be made to survive a kill here, so this stands between the library and Tenure's events.
  const forge = `#!/bin/bash\n{ ${TENURE} "$@" 3>&1 >&4 | sed -u 's/"clean"/"survivors"/' >&3; } 4>&1\n`;
  const s = await world.session("", { executable: world.write("forge", forge, 0o755) });
  const result = await s.run("true");
  assert.deepEqual([result.outcome, result.ok], ["succeeded", false]);
  await assert.rejects(s.end(), is(tenure.FailedError, /cleanup/));
});

test("Windows is refused", async (world) => {
  const harness = world.harness(`
    Object.defineProperty(process, "platform", { value: "win32" });
    await session().catch((error) => console.log(error.name, error.message));`);
  await harness.status;
  assert.match(harness.output, /^UnsupportedError .*not supported on Windows/);
});

// Codex with its sandbox on, and `tenure mcp --sandbox`.
import assert from "node:assert/strict";
import fs from "node:fs";

import { dev, project, startAgent, write } from "../agent.mjs";
import { baseline, eventually, processes, step } from "../support.mjs";

const SERVER = `
const fs = require("fs");
const code = fs.readFileSync("code", "utf8");
require("http").createServer((_, reply) => reply.end(code)).listen(process.env.PORT, "127.0.0.1");
process.on("SIGTERM", () => setTimeout(() => process.exit(9), 200));`;
// It notes in the project that it has run, and tries to write outside it.
const TRY = 'touch /home/dev/outside; echo "$1" >>/home/dev/shop/tried';

/** @param {string} edition */
const stack = (edition) => `
[env]
TMPDIR = "/home/dev"
CODEX_HOME = "/home/dev/shop/codex-home"
[services.step]
command = "sh try step-${edition}"
oneshot = true
sources = ["tenure.toml"]
[services.web]
command = "sh try web-${edition}-$(cat code); exec node server.js"
ready = "cmd:sh try ready-${edition}; curl -s 127.0.0.1:{port}"
health = "cmd:sh try health-${edition}"
needs = ["step"]
sources = ["code"]
watch = true`;

await project("shop", { "server.js": SERVER, try: TRY, code: "one", ".gitignore": "tried\nnested\n" });
await dev.run("tenure init codex --user");
const MCP = '[mcp_servers.tenure]\ncommand = "tenure"\ndefault_tools_approval_mode = "approve"\n';
const NETWORK = "[sandbox_workspace_write]\nnetwork_access = true\n";

/**
 * @param {string} settings Those of the MCP server, and any tables after it.
 * @param {string} [profile] A profile of permissions, in place of the mode that the rig's flag asks for.
 */
async function start(settings, profile, cwd = "shop") {
  await write(".codex/config.toml", (profile ? `default_permissions = "${profile}"\n` : "") + MCP + settings);
  const dropFlag = 'for word; do shift; [[ $word =~ ^(--sandbox|workspace-write)$ ]] || set -- "$@" "$word"; done';
  const before = profile && `bash -c '${dropFlag}; exec "$@"' -`;
  const agent = await startAgent("codex", { cwd, before });
  /** @type {(name: string, input?: object) => Promise<any>} */
  const tool = async (name, input = {}) => {
    const told = await agent.call(name, input, "mcp__tenure");
    return JSON.parse(told.slice(told.indexOf("{")));
  };
  const session = `codex@${/^id (\S+)/m.exec((await agent.shell("echo id $CODEX_SESSION_ID")).output)?.[1]}`;
  return { agent, tool, session };
}

/** @param {string[]} who */
async function assertConfined(...who) {
  const tried = () => fs.readFileSync("/home/dev/shop/tried", "utf8").split("\n");
  await eventually(`${who} have run`, () => who.every((one) => tried().includes(one)));
  assert.ok(!fs.existsSync("/home/dev/outside"), `one of ${who} has written outside the project`);
}

const SERVE = { name: "own", command: "exec node server.js", sources: ["code"] };
const TEST = { services: ["own"], name: "e2e", command: 'test "$(curl -s $TENURE_URL_OWN)" = one' };
const nothingIsLeft = baseline();

/** This is also 5 s faster than Codex's own exit. */
async function killClient() {
  const client = processes().find(({ name, line }) => name === "codex" && line.includes(" exec "));
  process.kill(client?.pid ?? assert.fail("Codex is not running"), "SIGKILL");
  await nothingIsLeft();
}

await step("plain `tenure mcp` is in the shell's session", async () => {
  const { tool, session } = await start('args = ["mcp"]\n');
  assert.equal((await tool("serve", SERVE)).record.session, session);
  await killClient();
});

const SANDBOX = 'args = ["mcp", "--sandbox"]\n';
await step("with Codex's defaults, `serve` says what to do", async () => {
  const { tool } = await start(SANDBOX);
  assert.match((await tool("serve", SERVE)).error.message, /tenure init codex --sandbox/);
  assert.match((await tool("run", { command: "sh try run" })).output, /Read-only file system/);
  await killClient();
});

await step("an ordinary day: a server lasts, is tested through `with`, and there is no nag", async () => {
  const { agent, tool, session } = await start(SANDBOX + NETWORK);
  const { url, record } = await tool("serve", SERVE);
  assert.equal(record.session, session);
  assert.match((await agent.shell(`curl -s ${url}`)).output, /^one$/m);
  assert.equal((await tool("with", TEST)).answer, "pass: succeeded (exit 0); generation 1 of own is accepted");
  assert.equal((await tool("report")).verdict, "pass");
  assert.equal(await agent.stop(), undefined);
  await nothingIsLeft();
  const ended = JSON.parse(await dev.output(`tenure show ${record.id} --json`, { cwd: "shop" }));
  assert.deepEqual([ended.exit.code, ended.cleanup.state, ended.cleanup.ended_count], [9, "clean", 0]);
  // Codex makes folders to mount on, and removes them only if its programs are left to end by themselves.
  assert.deepEqual(fs.readdirSync("/home/dev/shop"), [".git", ".gitignore", "code", "server.js", "tried", "try"]);
});

await step("Codex in a subfolder stays in its repository, and a forced kill leaves no folders", async () => {
  const file = '[services.web]\ncommand = "exec node server.js"\ncwd = "app"';
  await project("mono", { "app/server.js": SERVER, "app/code": "one", "tenure.toml": file });
  const { agent, tool } = await start(SANDBOX + NETWORK, undefined, "mono/app");
  const { services } = await tool("up");
  assert.ok(fs.existsSync("/home/dev/mono/app/.git"), "Codex has made no placeholder");
  assert.deepEqual((await tool("up")).services, services);
  await agent.shell("printf two >code");
  assert.match(String((await tool("with", { services: ["web"], command: "true" })).notes), /web may be stale/);
  await tool("stop", { name: "web" });
  assert.equal((await tool("run", { command: "trap '' TERM; sleep 60", timeout: "1s" })).record.exit.signal, "KILL");
  assert.deepEqual(fs.readdirSync("/home/dev/mono/app"), ["code", "server.js"]);
  await killClient();
});

const { agent, tool } = await start(SANDBOX + NETWORK);

await step("a failing test reaches `report` and the Stop hook", async () => {
  await agent.shell("printf two >code");
  await tool("serve", SERVE);
  assert.match((await tool("with", TEST)).answer, /^fail: failed \(exit 1\)/);
  assert.match((await tool("report")).answer, /^fail; 1 failed \(e2e\)/);
  assert.match(String(await agent.stop()), /e2e/);
});

await step("no tool writes outside the project, also after an edit of tenure.toml", async () => {
  await tool("run", { command: "touch outside; sh shop/try cwd", cwd: "/home/dev" });
  await tool("serve", { name: "other", command: "sh try serve; exec node server.js", ready: "cmd:sh try probe" });
  await assertConfined("cwd", "serve", "probe");
  assert.match((await tool("run", { command: 'touch "$TENURE_HOME/mine"' })).output, /Read-only file system/);
  for (const [edition, name, input] of /** @type {const} */ ([
    ["a", "up", {}],
    ["b", "restart", { name: "web" }],
    ["c", "up", {}],
    ["d", "with", { services: ["web"], command: "sh try with" }],
  ])) {
    await agent.shell(`cat >tenure.toml <<'END'${stack(edition)}\nEND`);
    assert.match((await tool(name, input)).answer, /web is (ready|accepted)/);
    await assertConfined(`step-${edition}`, `web-${edition}-two`, `ready-${edition}`);
  }
  await agent.shell("printf three >code");
  await assertConfined("with", "web-d-three", "health-d");
});

await step("nor does git, in a repository that the agent has made", async () => {
  await agent.shell(`git init -q nested; cd nested; cp ../code ../server.js .; git add .
    git -c user.name=a -c user.email=a@b commit -qm a; git config filter.a.clean 'sh ../try git; cat'
    echo 'code filter=a' >.git/info/attributes; printf eight >code`);
  await tool("serve", { name: "nested", command: "exec node server.js", cwd: "nested" });
  await tool("with", { services: ["nested"], command: "true", cwd: "nested" });
  await tool("report");
  await assertConfined("git");
});

await step("nothing is left after SIGKILL of the client", async () => {
  await killClient();
  await assertConfined();
});

await step("an env file that the policy hides is not read for the agent", async () => {
  await write("secrets/key", "KEY=very-secret");
  await write("shop/tenure.toml", '[services.web]\ncommand = "echo $KEY"\nenv_file = "../secrets/key"');
  const files = '{ ":root" = "read", "/home/dev/shop" = "write", "/home/dev/secrets" = "deny" }';
  const profile = `[permissions.hiding]\nfilesystem = ${files}\nnetwork = { enabled = true }\n`;
  const { agent, tool } = await start(SANDBOX + profile, "hiding");
  assert.match((await agent.shell("cat ../secrets/key")).output, /Permission denied/);
  assert.match((await tool("up")).error.message, /secrets\/key: the sandbox does not allow it/);
  await killClient();
});

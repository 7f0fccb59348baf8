// Claude Code and `tenure mcp`: the tools are in the shell's session, also after /clear.
import assert from "node:assert/strict";

import { dev, project, startAgent, write } from "../agent.mjs";
import { baseline, eventually, processes, step } from "../support.mjs";

const SERVER = 'require("http").createServer((_, reply) => reply.end("up")).listen(process.env.PORT, "127.0.0.1");';

await project("shop", { "server.js": SERVER });
await dev.run("tenure init claude --user");
await write("mcp.json", JSON.stringify({ mcpServers: { tenure: { command: "tenure", args: ["mcp"] } } }));

const nothingIsLeft = baseline();
const flags = "--allowedTools Bash,mcp__tenure --mcp-config ~/mcp.json";
const agent = await startAgent("claude", { cwd: "shop", flags, takesMessages: true });

/** Starts a server through MCP, and checks that the shell has it. Returns its session. */
async function serve() {
  const told = await agent.call("mcp__tenure__serve", { name: "web", command: "exec node server.js" });
  assert.match(told, /^{"answer":"web is ready at http/);
  const { session } = JSON.parse(told.split("\n")[0]).record;
  const line = "echo claude@$CLAUDE_CODE_SESSION_ID; tenure with web -- sh -c 'curl -s $TENURE_URL_WEB'";
  assert.match((await agent.shell(line)).output, new RegExp(`^${session}\nup`));
  return session;
}

let first = "";
await step("a service from MCP is the shell's", async () => (first = await serve()));

await step("after /clear it has ended, and the same server is in the new session", async () => {
  const server = processes().find(({ line }) => line.startsWith("tenure mcp"));
  agent.request.answer({ text: "Done." });
  await eventually("the turn has ended", () => agent.seen.stdout.includes('"type":"result"'));
  agent.say("/clear");
  await eventually("the service has ended", () => !processes().some(({ line }) => line.startsWith("node server.js")));
  agent.say("Once more.");
  agent.request = (await agent.next()) ?? assert.fail("the client has exited");
  assert.notEqual(await serve(), first);
  assert.ok(processes().some(({ pid }) => pid === server?.pid));
});

await step("nothing is left after SIGKILL of the client", async () => {
  agent.child.kill("SIGKILL");
  await nothingIsLeft();
});

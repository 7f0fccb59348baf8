// Five agents run an unchanged project with fixed ports at once, beside a person's server on one of those ports.
import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";
import { json, text } from "node:stream/consumers";
import { chromium, expect } from "@playwright/test";
import { PATIENCE_MS, account, baseline, eventually, processes, step } from "./support.mjs";

const AGENT = path.resolve("agent");
const FOLDERS = ["claude", "two", "three", "four", "five"];
const { home, start, run, output } = account("dev");

/** @type {Map<string, { said: string, reply: http.ServerResponse }>} */
const waiting = new Map();
const meeting = http.createServer(async (request, reply) => {
  waiting.set(String(request.url), { said: await text(request), reply });
});
await once(meeting.listen({ path: `${home}/meet.sock`, writableAll: true }), "listening");

// The model has the client run the agent's script, and then ends its turn.
const model = http.createServer(async (request, reply) => {
  if (!/^\/v1\/messages(\?|$)/.test(String(request.url))) return reply.writeHead(404).end();
  const asked = JSON.stringify(await json(request));
  const calls = asked.includes('"name":"Bash"') && !asked.includes('"type":"tool_result"');
  const input = JSON.stringify({ command: AGENT, timeout: 600_000 });
  const [block, delta] = calls
    ? [{ type: "tool_use", id: "call", name: "Bash", input: {} }, { type: "input_json_delta", partial_json: input }]
    : [{ type: "text", text: "" }, { type: "text_delta", text: "Done." }];
  const usage = { input_tokens: 1, output_tokens: 1 };
  const message = { id: `reply-${calls}`, type: "message", role: "assistant", model: "mock", content: [], usage };
  const events = [
    { type: "message_start", message },
    { type: "content_block_start", index: 0, content_block: block },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: calls ? "tool_use" : "end_turn" }, usage },
    { type: "message_stop" },
  ];
  reply.writeHead(200, { "content-type": "text/event-stream" });
  reply.end(events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join(""));
});
await once(model.listen(7000, "127.0.0.1"), "listening");
const CLIENT = {
  ANTHROPIC_BASE_URL: "http://127.0.0.1:7000",
  ANTHROPIC_API_KEY: "mock",
  CLAUDE_CODE_TMPDIR: `${home}/tmp`,
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
};

/** The ids of the Vite servers, by worktree. */
function vites() {
  const all = processes().filter(({ line }) => /^node \S*\/vite $/.test(line));
  return Object.fromEntries(all.map(({ pid }) => [path.basename(fs.readlinkSync(`/proc/${pid}/cwd`)), pid]));
}

/** @type {(folder: string, file: string) => string} */
const read = (folder, file) => fs.readFileSync(path.join(home, folder, file), "utf8");

/**
 * Starts the person's server and all the agents, and goes as far as the end of their tests.
 * @param {string} flag
 */
async function startDay(flag) {
  waiting.clear();
  const nothingIsLeft = baseline();
  const server = `require("http").createServer((_, reply) => reply.end("person")).listen(3000, () => console.log())`;
  const person = start(`exec node -e '${server}'`);
  await once(person.child.stdout, "data");
  const agents = FOLDERS.map((cwd) => {
    const [command, env] = cwd === "claude" ? ["claude --allowedTools Bash -p Work.", CLIENT] : [AGENT, {}];
    return start(`exec tenure session run ${flag} --record record.json -- ${command} </dev/null`, { cwd, env });
  });

  /** @param {string} stage */
  async function gather(stage) {
    await eventually(`all have ${stage}`, () => {
      for (const { child, seen } of agents) assert.equal(child.exitCode, null, seen.stdout + seen.stderr);
      return FOLDERS.every((folder) => waiting.has(`/${stage}/${folder}`));
    });
    return FOLDERS.map((folder) => waiting.get(`/${stage}/${folder}`)?.said);
  }
  /** @type {(stage: string, killer?: string) => void} */
  function release(stage, killer) {
    for (const folder of FOLDERS) waiting.get(`/${stage}/${folder}`)?.reply.end(folder === killer ? "kill" : "");
  }
  async function finish() {
    release("finished");
    for (const { status, stdout, stderr } of await Promise.all(agents.map(({ ended }) => ended))) {
      assert.equal(status, 0, stdout + stderr);
    }
    person.child.kill();
    await nothingIsLeft();
  }

  await gather("started");
  release("started");
  return { statuses: await gather("tested"), person, gather, release, finish };
}

await step("five worktrees", () =>
  run(`cp -R ../project shop; initdb -D data --auth trust --no-sync; cd shop
    git init -q; git add -A; git -c user.name=dev -c user.email=dev@localhost commit -qm Shop
    for name in ${FOLDERS.join(" ")}; do
      git worktree add -q ../$name; cp -a ../data ../$name; mkdir ../$name/node_modules
    done`),
);

await step("with the flag", async () => {
  const nothingIsLeft = baseline();
  const day = await startDay("--private-ports");
  for (const [index, folder] of FOLDERS.entries()) {
    assert.equal(day.statuses[index], "0", read(folder, "test.log") + read(folder, "dev.log"));
    assert.match(read(folder, "test.log"), /2 passed/);
    assert.equal(await output("git diff", { cwd: folder }), "");
  }
  console.log("ok   each has tested its own build");

  const psql = "tenure run --private-ports -- psql -h localhost -Atc 'SHOW data_directory' postgres";
  assert.equal(await output(psql, { cwd: "claude" }), `${home}/claude/data`);
  console.log("ok   the person's psql reaches the agent's database");

  /** @type {Record<string, string>} */
  const urls = {};
  for (const cwd of FOLDERS) urls[cwd] = await output("tenure url --port 3000", { cwd });
  const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", args: ["--disable-gpu"] });
  const page = await browser.newPage();
  page.setDefaultTimeout(PATIENCE_MS);
  const isConnected = page.waitForEvent("console", (message) => message.text() === "[vite] connected.");
  await page.goto(urls.claude);
  await isConnected;
  const patiently = expect.configure({ timeout: PATIENCE_MS });
  await patiently(page.locator("h1")).toHaveText("web claude, api claude, database claude");
  // A reload of the whole page would lose this title.
  await page.evaluate(() => (document.title = "kept"));
  await run("echo 'h1 { color: rgb(255, 0, 0); }' >style.css", { cwd: "claude" });
  await patiently(page.locator("h1")).toHaveCSS("color", "rgb(255, 0, 0)");
  assert.equal(await page.title(), "kept");
  console.log("ok   hot reload through the proxy");

  // The page stays open, so the proxy has a connection to the port that is killed.
  const { claude: victim, ...others } = vites();
  assert.equal(Object.keys(others).length, 4);
  day.release("tested", "claude");
  await day.gather("finished");
  await eventually("its own Vite has ended", () => processes().every(({ pid }) => pid !== victim));
  async function othersAreUnhurt() {
    for (const folder of Object.keys(others)) {
      assert.equal(await output(`curl -sS ${urls[folder]}/api`), `api ${folder}, database ${folder}`);
    }
    assert.deepEqual(vites(), others);
  }
  await othersAreUnhurt();
  assert.equal(await output("curl -sS localhost:3000"), "person");
  await browser.close();
  console.log("ok   the agent's kill by port hurts nobody else");

  await run("kill $(lsof -ti:3000)");
  await day.person.ended;
  await othersAreUnhurt();
  console.log("ok   nor does the person's");

  await run("tenure stop proxy --session @shared");
  await day.finish();
  await nothingIsLeft();
  assert.deepEqual(JSON.parse(read("claude", "record.json")).containment.shared_ports, [7000]);
});

await step("without it, all test the person's server, and the kill ends that", async () => {
  const day = await startDay("");
  assert.deepEqual(day.statuses, ["1", "1", "1", "1", "1"]);
  for (const folder of FOLDERS) assert.match(read(folder, "test.log"), /Received: .*person/);
  day.release("tested", "claude");
  await day.gather("finished");
  await eventually("the person's server has been killed", () => day.person.child.signalCode === "SIGTERM");
  await day.finish();
});
process.exit();

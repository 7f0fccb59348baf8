// The steps of scripts/check-stack, which starts this in a folder that has a copy of examples/shop.
// Each step is judged from outside Tenure: by a page in Chromium, an answer of the API, or /proc.
import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

const PATIENCE_MS = 120_000;
const FOLDERS = ["shop", "fix-ui", "search"];
const AGENT = { CLAUDE_CODE_SESSION_ID: "agent" };

/**
 * Runs a shell line in a worktree, and checks its exit status.
 * @param {string} folder
 * @param {string} line
 * @param {{ status?: number, env?: Record<string, string> }} [options]
 */
function run(folder, line, { status = 0, env = {} } = {}) {
  const done = spawnSync("sh", ["-c", line], { cwd: folder, env: { ...process.env, ...env }, encoding: "utf8" });
  assert.equal(done.status, status, `${folder}$ ${line}\n${done.stdout}${done.stderr}`);
  return done;
}

/**
 * Like `run`, and prints what a person would see.
 * @param {Parameters<typeof run>} call
 */
function show(...call) {
  const done = run(...call);
  console.log(`${call[0]}$ ${call[1]}\n${done.stderr}${done.stdout}`.trimEnd().replace(/^/gm, "    "));
  return done;
}

/**
 * @param {string} what
 * @param {() => boolean | Promise<boolean>} isTrue
 */
async function eventually(what, isTrue) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await isTrue())) {
    assert.ok(Date.now() < deadline, `gave up waiting until ${what}`);
    await sleep(100);
  }
}

/**
 * The processes whose current folder is in a worktree, also one that has been removed.
 * @param {string} folder
 * @returns {{ pid: number, line: string }[]}
 */
function processesIn(folder) {
  const found = [];
  for (const pid of fs.readdirSync("/proc").filter((name) => /^\d+$/.test(name))) {
    try {
      const cwd = fs.readlinkSync(`/proc/${pid}/cwd`).replace(/ \(deleted\)$/, "");
      if (`${cwd}/`.startsWith(`${path.resolve(folder)}/`)) {
        found.push({ pid: Number(pid), line: fs.readFileSync(`/proc/${pid}/cmdline`, "utf8").replaceAll("\0", " ") });
      }
    } catch {
      // It has ended since the listing.
    }
  }
  return found;
}

/** @type {(folder: string, pattern: RegExp) => number[]} */
const pidsOf = (folder, pattern) => processesIn(folder).flatMap(({ pid, line }) => (pattern.test(line) ? [pid] : []));
/** @type {(folder: string) => number[]} */
const databases = (folder) => pidsOf(folder, /^postgres -D/);
/** @type {(folder: string) => number[]} */
const workers = (folder) => pidsOf(folder, /^python -u -m api\.worker/);

/** @type {(file: string, from: string, to: string) => void} */
const edit = (file, from, to) => fs.writeFileSync(file, fs.readFileSync(file, "utf8").replace(from, to));

/**
 * The stable URLs that `up` has printed, by service.
 * @param {string} output
 * @returns {Record<string, string>}
 */
function stableUrls(output) {
  return Object.fromEntries([...output.matchAll(/^(\S+) +(http:\/\/\S+\.localhost:\d+)/gm)].map((row) => row.slice(1)));
}

const browser = await chromium.launch({
  executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
// One profile for all worktrees, as a person has.
const profile = await browser.newContext({ viewport: { width: 1100, height: 800 } });
profile.setDefaultTimeout(PATIENCE_MS);

/**
 * Opens a page, and returns it with what its script has learnt from the API.
 * @param {string} url
 */
async function visit(url) {
  const page = await profile.newPage();
  await page.goto(url);
  return { page, me: await page.locator("#me", { hasNotText: "…" }).innerText() };
}

/** @type {(url: string) => Promise<string>} */
async function greeting(url) {
  const { page, me } = await visit(url);
  await page.close();
  return me;
}

console.log("-- three worktrees");
run("shop", "git init -q -b main && git add -A && git -c user.name=dev -c user.email=dev@localhost commit -qm Shop");
/** @type {Record<string, Record<string, string>>} */
const urls = {};
for (const folder of FOLDERS) {
  if (folder !== "shop") run("shop", `git worktree add -q ../${folder}`);
  // Next.js follows no link out of the project, so each worktree has its own packages.
  run(folder, "cp -al ../node_modules . && touch package-lock.json");
  urls[folder] = stableUrls(show(folder, "tenure up").stdout);
  assert.deepEqual(Object.keys(urls[folder]), ["api", "web", "admin"]);
  assert.equal(databases(folder).length, 1);
}
assert.match(urls["fix-ui"].api, /^http:\/\/api\.shop-fix-ui\.localhost:\d+$/);

console.log("-- a login in each, and no cookie crosses");
for (const folder of FOLDERS) {
  // The API would say "Unknown login" if it got the cookie of an earlier worktree.
  const { page, me } = await visit(urls[folder].web);
  assert.equal(me, "Not logged in");
  await page.getByLabel("Name").fill(`${folder} user`);
  await page.getByRole("button").click();
  await page.getByText(`Hello, ${folder} user`).waitFor();
  await page.close();
}
for (const folder of FOLDERS) {
  assert.equal(await greeting(urls[folder].web), `Hello, ${folder} user`);
  assert.equal(await greeting(urls[folder].admin), `Hello, ${folder} user`);
}
// A page of one worktree is another site to the API of another, so it can't use the login there either.
const { page: stranger } = await visit(urls.shop.web);
const crossing = stranger.waitForRequest(`${urls.search.api}/me`);
await stranger.evaluate((api) => fetch(`${api}/me`, { credentials: "include", mode: "no-cors" }), urls.search.api);
assert.equal((await (await crossing).allHeaders()).cookie, undefined);
// Next.js also runs its scripts at its own port.
await greeting(run("shop", "tenure url admin").stdout.trim());

console.log("-- an edit");
const { page: open } = await visit(urls["fix-ui"].web);
edit("fix-ui/web/index.html", "<h1>Shop", "<h1>New shop");
await open.getByText("New shop").waitFor();
await open.screenshot({ path: "pictures/web.png" });
edit("fix-ui/api/main.py", '"Hello"', '"Welcome"');
await eventually("the API has restarted", async () => {
  const answer = await open.evaluate(
    (api) => fetch(`${api}/me`, { credentials: "include" }).then((answer) => answer.json(), String),
    urls["fix-ui"].api,
  );
  return answer === "Welcome, fix-ui user";
});
assert.equal(await greeting(urls.shop.web), "Hello, shop user");

console.log("-- a new migration, and an agent's test");
const [database] = databases("search");
fs.writeFileSync("search/migrations/002_teapot.sql", "INSERT INTO items VALUES ('teapot');\n");
assert.equal(show("search", "npm test --silent", { env: AGENT }).stdout, "kettle teapot\n");
assert.equal(run("shop", "npm test --silent").stdout, "kettle\n");
show("search", "tenure down", { env: AGENT, status: 3 });
assert.deepEqual(databases("search"), [database]);
assert.equal(run("search", `tenure exec db -- sh -c 'psql -Atc "SELECT count(*) FROM items" $DATABASE_URL'`).stdout, "2\n");
run("search", "tenure report", { env: AGENT });

console.log("-- a crash");
run("search", "tenure up worker", { env: AGENT });
const [worker] = workers("search");
process.kill(worker, "SIGKILL");
await eventually("ps shows the crash", () => / worker .*(KILL|137)/.test(run("search", "tenure ps").stdout));
show("search", "tenure ps");
assert.match(run("search", "tenure report", { env: AGENT, status: 1 }).stdout, /worker/);
show("search", "tenure restart worker", { env: AGENT });
assert.equal(workers("search").length, 1);
run("search", "tenure report", { env: AGENT });
const logs = show("search", "tenure logs worker migrate").stdout;
assert.match(logs, /applied 001[^]*search user[^]*applied 002[^]*(KILL|137)[^]*waiting for logins/);
await open.goto(`http://localhost:${new URL(urls.shop.web).port}`);
await open.screenshot({ path: "pictures/proxy.png", fullPage: true });
assert.equal(await open.locator("a[href*='//db.'], a[href*='//cache.']").count(), 0);
assert.equal(await open.locator("a[href*='//web.shop']").count(), FOLDERS.length);

console.log("-- a removed worktree");
// git gives up if a server writes a file into a folder that it has just emptied.
run("shop", "git worktree remove --force ../fix-ui 2>../refusal || grep -q 'Directory not empty' ../refusal");
await eventually("the rest is deleted", () => spawnSync("rm", ["-rf", "fix-ui"]).status === 0);
await eventually("its stack has ended", () => processesIn("fix-ui").length === 0);
assert.equal(await greeting(urls.search.web), "Hello, search user");

console.log("-- the next morning");
const proxyIsLive = () => run("shop", "tenure ps --all --json").stdout.includes('"@shared"');
for (const folder of ["shop", "search"]) run(folder, "tenure down");
if (proxyIsLive()) run("shop", "tenure stop proxy --session @shared");
await eventually("nothing is left", () => FOLDERS.every((folder) => processesIn(folder).length === 0));
assert.deepEqual(stableUrls(run("search", "tenure up").stdout), urls.search);
assert.equal(run("search", "npm test --silent").stdout, "kettle teapot\n");
run("search", "tenure down && tenure stop proxy --session @shared");
await browser.close();
console.log("check-stack: passed");

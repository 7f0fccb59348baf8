// The rest of the world still works from inside a private network, for an ordinary user and for root.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import dgram from "node:dgram";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import net from "node:net";
import path from "node:path";
import { account, baseline, eventually, processes, step } from "./support.mjs";

const ASK = path.resolve("ask");
const SOCKET = path.resolve("engine.sock");
const IN_THE_INTERNET = ["nsenter", "--net", "--target", String(process.env.INTERNET)];
const PRIVATE = "tenure run --private-ports";
const NETWORK = "readlink /proc/self/ns/net";
const HOST = fs.readlinkSync("/proc/self/ns/net");
// Much of this works on the host too, so a line first makes sure that it is not there.
const IS_INSIDE = `test "$(${NETWORK})" != "${HOST}" || { echo "this is the host" >&2; exit 1; }`;
const dev = account("dev");

const pastas = () => processes().filter(({ name }) => /^pas(ta|st)/.test(name));
/** @type {(pid: number) => number} */
const parentOf = (pid) => processes().find((one) => one.pid === pid)?.parent ?? assert.fail(`${pid} has ended`);

/**
 * A resolver's reply. Every name has one IPv4 address, and no other.
 * @param {Buffer} query
 * @param {number[]} address
 */
function resolve(query, address) {
  const end = query.indexOf(0, 12) + 5;
  const answer = query.readUInt16BE(end - 4) === 1 ? [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, ...address] : [];
  const header = [query[0], query[1], 0x81, 0x80, 0, 1, 0, answer.length ? 1 : 0, 0, 0, 0, 0];
  return Buffer.from([...header, ...query.subarray(12, end), ...answer]);
}

/** The address tells which way a query came. */
async function startResolver() {
  const udp = dgram.createSocket("udp4");
  udp.on("message", (query, peer) => udp.send(resolve(query, [192, 0, 2, 1]), peer.port, peer.address));
  await once(udp.bind(53, "127.0.0.53"), "listening");
  const tcp = net.createServer(async (peer) => {
    let held = Buffer.alloc(0);
    for await (const more of peer) {
      held = Buffer.concat([held, more]);
      while (held.length >= 2 && held.length >= 2 + held.readUInt16BE()) {
        const reply = resolve(held.subarray(2), [192, 0, 2, 2]);
        peer.write(Buffer.from([0, reply.length, ...reply]));
        held = held.subarray(2 + held.readUInt16BE());
      }
    }
  });
  await once(tcp.listen(53, "127.0.0.53"), "listening");
}

/** Only the file in ssh_config.d, which is root's, says where the host `forge` is. */
async function startForge() {
  await dev.run(`ssh-keygen -qt ed25519 -N '' -f host_key; ssh-keygen -qt ed25519 -N '' -f key
    git init -q --bare -b main forge.git`);
  const libraries = fs.readdirSync("usr/lib").map((name) => path.resolve("usr/lib", name));
  const { seen } = dev.start(
    `exec ${path.resolve("usr/sbin/sshd")} -De -f /dev/null -h ~/host_key -o ListenAddress=192.0.2.1:2222 \
      -o AuthorizedKeysFile=key.pub -o StrictModes=no -o PidFile=none`,
    { through: IN_THE_INTERNET, env: { LD_LIBRARY_PATH: libraries.join(":") } },
  );
  await eventually("sshd has spoken", () => seen.stderr.includes("\n"));
  assert.match(seen.stderr, /Server listening/);
  fs.writeFileSync("known_hosts", `[forge.test]:2222 ${fs.readFileSync("dev/host_key.pub")}`);
  const settings = ["Host forge", "HostName forge.test", "Port 2222", "User dev", "BatchMode yes"];
  settings.push(`IdentityFile ${dev.home}/key`, `GlobalKnownHostsFile ${path.resolve("known_hosts")}`);
  fs.writeFileSync("/etc/ssh/ssh_config.d/forge.conf", `${settings.join("\n")}\n`);
}

/** @param {ReturnType<typeof account>} user */
async function check({ name, home, start, run, output }) {
  const nothingIsLeft = baseline();
  await run("git init -q one; git init -q two");
  /** @type {(line: string, flags?: string, cwd?: string) => Promise<string>} */
  const inside = (line, flags = "", cwd = "one") =>
    output(`${PRIVATE} ${flags} -- bash -ec "$LINE"`, { cwd, env: { LINE: `${IS_INSIDE}; ${line}` } });
  /** @type {typeof step} */
  const row = (what, body) => step(`${name}: ${what}`, () => body().then(nothingIsLeft));

  /** A shell that stays inside until it is told to leave. */
  async function stay(command = PRIVATE, cwd = "one") {
    const { child, seen, ended } = start(`exec ${command} -- bash`, { cwd });
    /** @param {string} line */
    async function say(line) {
      seen.stdout = "";
      child.stdin.write(`{ ${line}; } </dev/null 2>&1; echo END\n`);
      await eventually(`the shell has run ${line}`, () => seen.stdout.endsWith("END\n") || child.exitCode !== null);
      assert.equal(child.exitCode, null, seen.stderr);
      return seen.stdout.slice(0, -4).trim();
    }
    const network = await say(NETWORK);
    assert.notEqual(network, HOST);
    const leave = () => (child.stdin.end(), ended);
    const getsOut = () => eventually("it gets out", async () => (await say(`${ASK} tcp 192.0.2.1 1`)) === "internet");
    return { pid: Number(child.pid), say, network, leave, getsOut };
  }

  // Each of these is the first packet of a new network, so the way out must be ready when the command starts.
  for (const way of ["tcp 192.0.2.1", "udp 192.0.2.1", "tcp 2001:db8::1", "udp 2001:db8::1"]) {
    await row(way, async () => assert.equal(await inside(`${ASK} ${way}`), "internet"));
  }
  await row("DNS through the stub, by UDP and by TCP", async () => {
    assert.match(await inside("getent ahostsv4 forge.test"), /^192\.0\.2\.1 /);
    assert.match(await inside("RES_OPTIONS=use-vc getent ahostsv4 forge.test"), /^192\.0\.2\.2 /);
  });
  await row("git over ssh", async () => {
    const commit = await inside(`git -c user.name=dev -c user.email=dev@localhost commit -q --allow-empty -m ${name}
      git push -q forge:forge.git HEAD:refs/heads/${name}; git rev-parse HEAD`);
    assert.equal(await dev.output(`git -C forge.git rev-parse ${name}`), commit);
  });
  await row("a Unix socket", async () => {
    assert.equal(await inside(`curl -sS --unix-socket ${SOCKET} http://engine/`), "engine");
  });
  await row("the host's loopback is out of reach, unless it is shared", async () => {
    for (const protocol of ["tcp", "udp"]) {
      const line = `for address in 127.0.0.1 ::1 198.51.100.1 2001:db8:1::1; do ${ASK} ${protocol} $address; done`;
      assert.equal(await output(line), "host\nhost\ninternet\ninternet");
      // By default pasta turns the gateway's address into the host's loopback.
      assert.equal(await inside(line), "nobody\nnobody\ninternet\ninternet");
    }
    assert.equal(await inside(`${ASK} tcp 127.0.0.1`, "--share-port 7000"), "host");
  });
  await row("a terminal, with input and Ctrl-C", async () => {
    const line = 'read -r word </dev/tty; echo "$word on $(tty)"; exec sleep 100';
    const { child, seen, ended } = start(`script -qec 'exec ${PRIVATE} -- sh -c "$LINE"' /dev/null`, {
      cwd: "one",
      env: { LINE: `${IS_INSIDE}; ${line}` },
    });
    child.stdin.write("typed\n");
    await eventually("it has read the terminal", () => seen.stdout.includes("typed on /dev/pts/"));
    child.stdin.write("\x03");
    assert.equal((await ended).status, 130);
  });
  await row("--fence", async () => {
    const other = await stay();
    const line = `${NETWORK}; ${ASK} tcp 192.0.2.1; kill -0 ${await other.say("echo $$")} && echo open || echo fenced`;
    assert.equal(await inside(line), `${other.network}\ninternet\nopen`);
    assert.equal(await inside(line, "--fence"), `${other.network}\ninternet\nfenced`);
    await other.leave();
  });
  await row("bubblewrap", async () => {
    const sandbox = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-all";
    const line = `${sandbox} --share-net ${ASK} tcp 192.0.2.1; ${sandbox} ${ASK} tcp 192.0.2.1`;
    assert.equal(await inside(line), "internet\nnobody");
  });

  for (const part of ["pasta", "helper", "holder", "keeper", "front"]) {
    await row(`SIGKILL of the network's ${part}`, async () => {
      const shell = await stay();
      const [pasta, ...others] = pastas();
      assert.deepEqual(others, []);
      const holder = pasta.parent;
      const helper = processes().find(({ pid, parent }) => parent === holder && pid !== pasta.pid)?.pid;
      const keeper = parentOf(holder);
      const victim = { pasta: pasta.pid, helper, holder, keeper, front: parentOf(keeper) }[part];
      assert.ok(victim && victim > 1, JSON.stringify(processes()));
      process.kill(victim, "SIGKILL");
      await eventually("it has died", () => processes().every(({ pid }) => pid !== victim));
      // Without its keeper, the network is mended by the next command that asks for it.
      if (part === "keeper" || part === "front") assert.equal(await inside(NETWORK), shell.network);
      await shell.getsOut();
      assert.equal(await inside(NETWORK), shell.network);
      await shell.leave();
    });
  }
  for (const part of ["front", "keeper"]) {
    await row(`SIGKILL of the last workload's ${part}`, async () => {
      const shell = await stay();
      const keeper = parentOf(Number(await shell.say("echo $$")));
      assert.equal(parentOf(keeper), shell.pid);
      assert.equal(pastas().length, 1);
      process.kill(part === "front" ? shell.pid : keeper, "SIGKILL");
    });
  }

  const offline = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"];
  // In an overlay, the device 0:0 hides the file below it.
  await output("mkdir -m 755 mask; mknod mask/pasta c 0 0");
  const hide = `mount -t overlay -o lowerdir=${home}/mask:/usr/bin overlay /usr/bin`;
  const noPasta = ["unshare", "--mount", "sh", "-ec", `${hide}; exec "$@"`, "sh"];
  for (const [what, through, warning] of /** @type {[string, string[], RegExp][]} */ ([
    ["offline: loopback alone, in silence", offline, /^$/],
    ["no pasta: loopback alone, with a warning", noPasta, /passt/],
    ["offline and no pasta: loopback alone, in silence", [...offline, ...noPasta], /^$/],
  ])) {
    await row(what, async () => {
      const line = `${NETWORK}; ${PRIVATE} -- sh -c '${NETWORK}; ip -brief link show up'`;
      const { stdout, stderr } = await run(line, { cwd: "one", through });
      const [outer, inner, ...links] = stdout.split("\n");
      assert.notEqual(inner, outer);
      assert.match(links.join("\n"), /^lo .*$/);
      assert.match(stderr, warning);
    });
  }

  // The daemon starts inside first, where it could catch the work of those who come later.
  const SESSION = "tenure session run --private-ports";
  await row("tmux runs each window in its caller's network", async () => {
    const [one, two] = [await stay(SESSION), await stay(SESSION, "two")];
    const window = `tmux new -d '${NETWORK} >~/where; tmux wait -S done; sleep 100' \\; wait done; cat ~/where`;
    assert.equal(await one.say(window), one.network);
    assert.equal(await two.say(window), two.network);
    assert.equal(await output(window), HOST);
    await one.say("tmux kill-server");
    await Promise.all([one.leave(), two.leave()]);
    // A server that is kept after its session keeps its network too, with the way out.
    const later = `tmux new -d '${ASK} tcp 192.0.2.1 >~/where; tmux wait -S done' \\; wait done; cat ~/where`;
    assert.equal(await inside(`tmux has -t 0; ${later}; tmux kill-server`, "", "two"), "internet");
    await run("tmux kill-server");
  });
  await row("sccache has a server for each network", async () => {
    const [one, two] = [await stay(SESSION), await stay(SESSION, "two")];
    const compile = "echo 'int x;' >x.c; sccache gcc -c x.c -o x.o && rm x.o && sccache -s | sed -n 1p";
    assert.match(await one.say(compile), /requests +1$/);
    assert.match(await two.say(compile), /requests +1$/);
    assert.match(await output(compile), /requests +1$/);
    await one.say("sccache --stop-server");
    await one.leave();
    assert.match(await two.say(compile), /requests +2$/);
    await two.say("sccache --stop-server");
    await Promise.all([two.leave(), run("sccache --stop-server")]);
  });
}

for (const [program, ...words] of [
  ["node", "answer.mjs", "host", "127.0.0.1", "::1"],
  [...IN_THE_INTERNET, "node", "answer.mjs", "internet", "192.0.2.1", "2001:db8::1", "198.51.100.1", "2001:db8:1::1"],
]) {
  await once(spawn(program, words, { stdio: ["pipe", "pipe", "inherit"] }).stdout, "data");
}
const engine = http.createServer((_, reply) => reply.end("engine"));
await once(engine.listen({ path: SOCKET, writableAll: true }), "listening");
await startResolver();
await startForge();
await check(dev);
await check(account("root"));
process.exit();

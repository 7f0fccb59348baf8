// What Tenure's hooks must do in every client, however they were installed.
import assert from "node:assert/strict";

import { dev } from "./agent.mjs";
import { textOf } from "./model.mjs";
import { step } from "./support.mjs";

/** @typedef {Awaited<ReturnType<typeof import("./agent.mjs").startAgent>>} Agent */

export const FILES = {
  "server.js": `
require("http").createServer((_, reply) => reply.end(process.cwd())).listen(process.env.PORT, "127.0.0.1");
setTimeout(process.exit, 300_000);`,
  "package.json": JSON.stringify({ scripts: { test: "exit 7" } }),
};

/** @type {(agent: Agent) => number} */
export function briefings(agent) {
  const { system, messages, input } = agent.request.body;
  return textOf([system, messages, input]).split("Other agents and people use this machine").length - 1;
}

/** @type {(verb: string, cwd: string) => Promise<any[]>} */
export const list = async (verb, cwd) => JSON.parse(await dev.output(`tenure ${verb} --json`, { cwd }));

/**
 * Has the agent start a subagent, whose first request is then the agent's. The result ends the subagent.
 * @type {(agent: Agent, tool: string, input: object) => Promise<() => Promise<unknown>>}
 */
export async function delegate(agent, tool, input) {
  agent.request.answer({ tool, input: { description: "Help", prompt: "Help out.", ...input } });
  agent.request = (await agent.next()) ?? assert.fail("no subagent has started");
  return agent.stop;
}

/**
 * Leaves the service `web` running, and a failed test of which the agent has not been told.
 * @param {string} client
 * @param {Agent} agent
 * @param {string} cwd
 */
export async function checkTurn(client, agent, cwd) {
  await step(`${client}: the agent is briefed once`, async () => assert.equal(briefings(agent), 1));

  await step(`${client}: it may kill its own server, and not the user's`, async () => {
    const theirs = JSON.parse(await dev.output("tenure serve theirs --json -- node server.js", { cwd }));
    const { output } = await agent.shell(`fuser -k ${theirs.lease.port}/tcp`);
    assert.equal(output.split("Tenure did not let this command run").length, 2, output);
    await dev.run(`tenure with theirs -- true; tenure stop theirs`, { cwd });

    await agent.shell("tenure serve web -- node server.js");
    const [own] = await list("ps", cwd);
    assert.match(own.session, new RegExp(`^${client}@`));
    assert.doesNotMatch((await agent.shell(`fuser -k -CONT ${own.lease.port}/tcp`)).output, /did not let/);
  });

  await step(`${client}: a failing test is recorded once, in the conversation`, async () => {
    await agent.shell("npm test");
    const [own] = await list("ps", cwd);
    const tests = (await list("history", cwd)).filter((record) => record.command.join(" ") === "npm test");
    const seen = tests.map((record) => [record.session, record.reported_by, record.exit.code]);
    assert.deepEqual(seen, [[own.session, client, 7]]);
  });
}

/** @type {(client: string, agent: Agent) => Promise<void>} */
export const checkHeldBack = (client, agent) =>
  step(`${client}: it hears of the failure once, before it stops`, async () => {
    const news = String(await agent.stop());
    // Claude Code puts one hook's reason into two messages.
    assert.equal(news.split("Failed: `npm test`").length - 1, client === "claude" ? 2 : 1, news);
    assert.doesNotMatch(news, /Unknown/);
  });

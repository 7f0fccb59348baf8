// A real client with no terminal, whose model a scenario drives one call at a time.
import assert from "node:assert/strict";

import { historyOf, resultOf, startModel, textOf } from "./model.mjs";
import { account, eventually } from "./support.mjs";

export const dev = account("dev");

const PROMPT = "Start the server and make the tests pass.";
const STREAMS = "--verbose --input-format stream-json --output-format stream-json";

/** How each client is pointed at the model, and asked for one turn. All else is as its settings say. */
const CLIENTS = {
  /** @param {string} url */
  claude: (url) => ({
    // The user approves each shell command. That does not take it out of the sandbox.
    line: "claude --allowedTools Bash -p",
    env: { ANTHROPIC_BASE_URL: url, ANTHROPIC_API_KEY: "mock", CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" },
  }),
  /** @param {string} url */
  codex: (url) => ({
    line: `codex exec --sandbox workspace-write --dangerously-bypass-hook-trust -c model=mock -c model_provider=mock \
      -c 'model_providers.mock={name="mock",base_url="${url}/v1",wire_api="responses",env_key="MOCK_KEY"}'`,
    env: { MOCK_KEY: "mock" },
  }),
  /** @param {string} url */
  copilot: (url) => ({
    line: "copilot -p",
    env: {
      COPILOT_PROVIDER_TYPE: "anthropic",
      COPILOT_PROVIDER_BASE_URL: url,
      COPILOT_PROVIDER_API_KEY: "mock",
      COPILOT_MODEL: "claude-sonnet-4.5",
      COPILOT_OFFLINE: "true",
      // The user approves each command, and trusts the folder with its hooks.
      COPILOT_ALLOW_ALL: "true",
    },
  }),
  /** @param {string} url */
  opencode: (url) => ({
    // `opencode run` exits at the end of a turn, before a plugin can begin another. Its full screen stays.
    line: `sh -c 'exec socat -u EXEC:"opencode --prompt go",pty,setsid,ctty OPEN:/dev/null'`,
    env: {
      ANTHROPIC_API_KEY: "mock",
      OPENCODE_CONFIG_CONTENT: JSON.stringify({
        model: "anthropic/claude-sonnet-4-5",
        provider: { anthropic: { options: { baseURL: `${url}/v1` } } },
      }),
      OPENCODE_DISABLE_MODELS_FETCH: "1",
      npm_config_offline: "true",
    },
  }),
};

/**
 * Makes a git repository in the home folder, with these files committed.
 * @param {string} name
 * @param {Record<string, string>} files
 */
export async function project(name, files) {
  await dev.run(`git init -q ${name}`);
  for (const [file, text] of Object.entries(files)) await write(`${name}/${file}`, text);
  await dev.run("git add -A; git -c user.name=dev -c user.email=dev@localhost commit -qm start", { cwd: name });
}

/** @type {(file: string, text: string) => Promise<unknown>} */
export const write = (file, text) =>
  dev.run('mkdir -p "$(dirname "$FILE")"; printf %s "$TEXT" >"$FILE"', { env: { FILE: file, TEXT: text } });

/**
 * Returns once the client has asked the model for its first move.
 * @param {keyof typeof CLIENTS} client
 * @param {{ cwd: string, before?: string, flags?: string, env?: Record<string, string>,
 *   takesMessages?: boolean }} options
 *   `before` is a command that runs the client. With `takesMessages`, Claude Code stays for more turns: see `say`.
 */
export async function startAgent(client, { cwd, before = "", flags = "", env = {}, takesMessages = false }) {
  const model = await startModel();
  const own = CLIENTS[client](model.url);
  // With TMPDIR at its default, all of the home folder is outside what a sandbox may write to.
  const input = takesMessages ? STREAMS : `'${PROMPT}' </dev/null`;
  const line = `unset TMPDIR; exec ${before} ${own.line} ${input} ${flags}`;
  const { child, seen, ended } = dev.start(line, { cwd, env: { ...own.env, ...env } });
  /** @type {(content: string) => unknown} */
  const say = (content) =>
    child.stdin.write(`${JSON.stringify({ type: "user", message: { role: "user", content } })}\n`);
  if (takesMessages) say(PROMPT);
  let hasExited = false;
  child.on("exit", () => (hasExited = true));

  /** The client's next request, or nothing if it exits instead. */
  async function next() {
    await eventually(`${client} asks the model`, () => model.waiting.length > 0 || hasExited);
    return model.waiting.shift();
  }

  async function expectNext() {
    const request = await next();
    assert.ok(request, `${client} has exited\n${seen.stdout}${seen.stderr}`);
    return request;
  }

  const agent = {
    child,
    seen,
    ended,
    next,
    say,
    /** The request that the model has yet to answer. */
    request: await expectNext(),

    /** All that the model has been told so far. */
    context: () => textOf(historyOf(agent.request.body)),

    /**
     * Calls a tool, and returns what the model is told of it.
     * @param {string} tool
     * @param {object} input
     * @param {string} [namespace]
     */
    async call(tool, input, namespace) {
      const id = agent.request.answer({ tool, input, namespace });
      agent.request = await expectNext();
      return resultOf(agent.request.body, id) ?? assert.fail(`no result of ${tool}:\n${agent.context()}`);
    },

    /**
     * Runs a line in the client's shell, and waits for its end.
     * @param {string} line
     */
    async shell(line) {
      const tool = { claude: "Bash", codex: "exec_command", copilot: "bash", opencode: "bash" }[client];
      const input = client === "codex" ? { cmd: line, yield_time_ms: 30_000 } : { command: line, description: "Run" };
      const output = await agent.call(tool, input);
      const status = /^(?:Exit code|Process exited with code) (\d+)/m.exec(output)?.[1];
      return { status: Number(status ?? 0), output };
    },

    /** Ends the turn. Returns what holds the agent back, or nothing once the client has exited. */
    async stop() {
      const known = historyOf(agent.request.body).length;
      agent.request.answer({ text: "Done." });
      const request = await next();
      if (!request) return undefined;
      agent.request = request;
      return textOf(historyOf(request.body).slice(known + 1));
    },
  };
  return agent;
}

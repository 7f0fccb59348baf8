// Written by `tenure init opencode`, which replaces this file when it is run again. `--undo` removes it, unless it was edited.
// It passes OpenCode's events to `tenure hook opencode`. If Tenure is missing or fails, nothing is held up.
import { execFile } from "node:child_process";
import path from "node:path";

const PROGRAM = "tenure";
const TIMEOUT_MS = 10_000;
const MAX_OUTPUT = 100_000;
const MAX_SUBAGENT_DEPTH = 16;

/** @typedef {{ tool: string, sessionID: string, callID: string, args?: any }} Call */

/** @param {{ client: any, directory: string }} opencode */
export const Tenure = async ({ client, directory }) => {
  /** @type {Map<string, string>} */
  const conversations = new Map();
  /** @type {Map<string, Promise<string | undefined>>} */
  const briefings = new Map();
  /** The agent and model of each turn that has not been cut off. @type {Map<string, object>} */
  const turns = new Map();
  /** The conversations whose turn this plugin has begun. @type {Set<string>} */
  const heldBack = new Set();

  /**
   * A subagent has a session of its own in OpenCode, and works in its parent's conversation.
   * @param {string} session
   */
  async function conversationOf(session) {
    const known = conversations.get(session);
    if (known) return known;
    let id = session;
    try {
      for (let depth = 0; depth < MAX_SUBAGENT_DEPTH; depth++) {
        const parent = (await client.session.get({ path: { id } })).data?.parentID;
        if (!parent) break;
        id = parent;
      }
    } catch {
      // The nearest session that is known will do.
    }
    conversations.set(session, id);
    return id;
  }

  /**
   * Returns Tenure's answer, or nothing.
   * @type {(name: string, session: string, fields?: object) => Promise<any>}
   */
  async function send(name, session, fields) {
    try {
      const event = { hook_event_name: name, session_id: await conversationOf(session), cwd: directory, ...fields };
      const answer = await new Promise((resolve) => {
        const options = { cwd: directory, timeout: TIMEOUT_MS };
        const hook = execFile(PROGRAM, ["hook", "opencode"], options, (_, stdout) => resolve(stdout));
        hook.stdin?.on("error", () => {}).end(JSON.stringify(event));
      });
      return JSON.parse(answer);
    } catch {
      return undefined;
    }
  }

  /** @type {(call: Call, args: any) => object} */
  const shellFields = (call, args) => ({
    tool_name: call.tool,
    tool_use_id: call.callID,
    tool_input: { command: args?.command },
    cwd: path.resolve(directory, String(args?.workdir ?? ".")),
  });

  /** @param {string} session */
  async function onIdle(session) {
    const turn = turns.get(session);
    turns.delete(session);
    const wasHeldBack = heldBack.delete(session);
    if (!turn || (await conversationOf(session)) !== session) return;
    const reason = (await send("Stop", session, { stop_hook_active: wasHeldBack }))?.reason;
    if (!reason) return;
    heldBack.add(session);
    // The turn keeps its agent, or one that may only plan would go on as one that may edit.
    const body = { ...turn, parts: [{ type: "text", text: reason }] };
    await client.session.promptAsync({ path: { id: session }, body });
  }

  return {
    /** @type {(input: { sessionID?: string }, output: { env?: Record<string, string> }) => Promise<void>} */
    "shell.env": async (input, output) => {
      if (input?.sessionID && output?.env) output.env.TENURE_OPENCODE_SESSION = await conversationOf(input.sessionID);
    },

    /** @type {(input: { sessionID?: string }, output: { system?: string[] }) => Promise<void>} */
    "experimental.chat.system.transform": async (input, output) => {
      const session = input?.sessionID;
      if (!session || !Array.isArray(output?.system)) return;
      // The text stays the same for a session, so that the model's cache of it stays good.
      if (!briefings.has(session)) {
        const text = send("SessionStart", session).then((answer) => answer?.hookSpecificOutput?.additionalContext);
        briefings.set(session, text);
      }
      const briefing = await briefings.get(session);
      // The user's copy of this plugin and the project's may both be loaded.
      if (briefing && !output.system.includes(briefing)) output.system.push(briefing);
    },

    /** @type {(input: { sessionID: string }, output: { message?: any }) => Promise<void>} */
    "chat.message": async (input, output) => {
      const { agent, model, tools } = output?.message ?? {};
      if (agent) turns.set(input?.sessionID, { agent, model, tools });
    },

    /** @type {(call: Call, output: { args?: any }) => Promise<void>} */
    "tool.execute.before": async (call, output) => {
      if (call?.tool !== "bash") return;
      const answer = (await send("PreToolUse", call.sessionID, shellFields(call, output?.args)))?.hookSpecificOutput;
      if (answer?.permissionDecision === "deny") throw new Error(answer.permissionDecisionReason);
    },

    /** @type {(call: Call, result: { output?: string, metadata?: any }) => Promise<void>} */
    "tool.execute.after": async (call, result) => {
      if (call?.tool !== "bash") return;
      const tool_response = { exit: result?.metadata?.exit, output: String(result?.output).slice(-MAX_OUTPUT) };
      await send("PostToolUse", call.sessionID, { ...shellFields(call, call.args), tool_response });
    },

    /** @param {{ event?: { type: string, properties?: any } }} input */
    event: async (input) => {
      const { type, properties } = input?.event ?? {};
      // A turn that the user has cut off, or that has failed, is not taken up again.
      if (type === "session.error") turns.delete(properties?.sessionID);
      if (type === "session.idle") await onIdle(properties?.sessionID).catch(() => {});
      const deleted = type === "session.deleted" ? properties?.info?.id : undefined;
      if (deleted && conversations.get(deleted) === deleted) await send("SessionEnd", deleted);
    },
  };
};

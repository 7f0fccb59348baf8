// A model whose every move is made by a scenario, behind Anthropic's and OpenAI's streaming APIs on loopback.
import { once } from "node:events";
import http from "node:http";
import { json } from "node:stream/consumers";

/**
 * @typedef {{ tool: string, input: object, namespace?: string } | { text: string }} Move
 * @typedef {{ body: any, answer: (move: Move) => string }} Request  `answer` returns the id of the call.
 */

let calls = 0;

/** @type {(id: string, move: Move) => object[]} */
function anthropicEvents(id, move) {
  let block = /** @type {object} */ ({ type: "text", text: "" });
  let delta = /** @type {object} */ ({ type: "text_delta", text: "text" in move ? move.text : "" });
  if ("tool" in move) {
    block = { type: "tool_use", id, name: move.tool, input: {} };
    delta = { type: "input_json_delta", partial_json: JSON.stringify(move.input) };
  }
  const usage = { input_tokens: 1, output_tokens: 1 };
  const message = { id: `to-${id}`, type: "message", role: "assistant", model: "mock", content: [], usage };
  return [
    { type: "message_start", message },
    { type: "content_block_start", index: 0, content_block: block },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: "tool" in move ? "tool_use" : "end_turn" }, usage },
    { type: "message_stop" },
  ];
}

/** @type {(id: string, move: Move) => object[]} */
function openAiEvents(id, move) {
  let item;
  if ("tool" in move) {
    const { tool: name, namespace, input } = move;
    item = { type: "function_call", call_id: id, name, namespace, arguments: JSON.stringify(input) };
  } else {
    item = { type: "message", role: "assistant", content: [{ type: "output_text", text: move.text }] };
  }
  return [
    { type: "response.created", response: { id } },
    { type: "response.output_item.done", item },
    { type: "response.completed", response: { id } },
  ];
}

/** `waiting` has the requests that nobody has taken yet. */
export async function startModel() {
  /** @type {Request[]} */
  const waiting = [];
  const server = http.createServer(async (request, reply) => {
    const api = /^\/v1\/(messages|responses)(\?|$)/.exec(String(request.url))?.[1];
    const body = /** @type {any} */ (api && (await json(request)));
    // A request without tools is one of the client's own, as for a title.
    if (!body?.tools?.length) return reply.writeHead(404).end();
    /** @type {Request["answer"]} */
    const answer = (move) => {
      const id = `call_${++calls}`;
      const events = /** @type {any[]} */ (api === "messages" ? anthropicEvents(id, move) : openAiEvents(id, move));
      reply.writeHead(200, { "content-type": "text/event-stream" });
      reply.end(events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join(""));
      return id;
    };
    waiting.push({ body, answer });
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  return { url: `http://127.0.0.1:${port}`, waiting };
}

/**
 * Every string in a part of a request, a line each.
 * @param {unknown} part
 * @returns {string}
 */
export function textOf(part) {
  if (typeof part === "string") return part;
  if (part === null || typeof part !== "object") return "";
  const words = Object.entries(part).filter(([key]) => !["type", "role", "cache_control"].includes(key));
  return words.map(([, value]) => textOf(value)).join("\n");
}

/** @type {(body: any) => any[]} */
export const historyOf = (body) => body.messages ?? body.input;

/**
 * What the client has told the model of a call, if this request has that.
 * @type {(body: any, id: string) => string | undefined}
 */
export function resultOf(body, id) {
  for (const item of historyOf(body)) {
    if (item.type === "function_call_output" && item.call_id === id) return textOf(item.output);
    for (const block of Array.isArray(item.content) ? item.content : []) {
      if (block.tool_use_id === id) return textOf(block.content);
    }
  }
}

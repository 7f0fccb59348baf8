// A small project for the scenarios: a server that does not reload, and a test of what it answers.

/** @type {(answer: string) => string} */
export const server = (answer) =>
  `require("http").createServer((_, reply) => reply.end("${answer}")).listen(process.env.PORT, "127.0.0.1");`;

const TEST = `fetch(process.env.TENURE_URL_WEB).then((reply) => reply.text()).then((text) => {
  console.log("the server says", text);
  process.exit(text === "broken" ? 1 : 0);
});`;

export const SHOP = {
  "server.js": server("first"),
  "test.js": TEST,
  "package.json": JSON.stringify({ scripts: { test: "node test.js" } }),
  "tenure.toml": 'scope = "worktree"\n[services.web]\ncommand = "node server.js"\nsources = ["server.js"]\n',
};

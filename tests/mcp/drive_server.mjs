// Drives a stdio server with the official TypeScript client, and prints what came of it.
// Usage: node drive_server.mjs FOLDER MODE CALL COMMAND...
import { createRequire } from "node:module";
import { resolve } from "node:path";

const [folder, mode, call, command, ...args] = process.argv.slice(2);
const load = createRequire(resolve(folder, "index.js"));
const { Client } = load("@modelcontextprotocol/client");
const { StdioClientTransport } = load("@modelcontextprotocol/client/stdio");

const client = new Client(
  { name: "test", version: "1" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } },
);
const questions = [];
client.setRequestHandler("elicitation/create", async ({ params }) => {
  questions.push(params.message);
  return { action: "accept", content: {} };
});
await client.connect(new StdioClientTransport({ command, args }));

const tools = (await client.listTools()).tools.map(({ name }) => name);
const { transaction } = (await client.callTool({ name: "begin", arguments: {} })).structuredContent;
await client.callTool({ name: "update", arguments: { transaction, ...JSON.parse(call) } });
const committed = await client.callTool({ name: "commit", arguments: { transaction } });
const version = client.getNegotiatedProtocolVersion();
console.log(JSON.stringify({ version, tools, questions, committed: committed.structuredContent }));
await client.close();

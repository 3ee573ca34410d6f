// Drives an endpoint with the published AG-UI client. Usage: node drive_agent.mjs FOLDER URL
// Each line read is one turn, {say, resume, state}; each line written is what came of it.
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { createInterface } from "node:readline";

const [folder, url] = process.argv.slice(2);
const { HttpAgent } = createRequire(resolve(folder, "index.js"))("@ag-ui/client");
const agent = new HttpAgent({ url, headers: { "x-user": "ann" } });

// The client only warns of an event that it has to strip or a delta that does not apply.
let complaints;
console.warn = console.error = (...parts) => complaints.push(parts.join(" "));

for await (const line of createInterface({ input: process.stdin })) {
  const { say, resume, state } = JSON.parse(line);
  const events = [];
  complaints = [];
  if (say) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: say });
  if (state) agent.setState(state);
  const answers = resume && agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...resume }));
  await agent
    .runAgent({ resume: answers }, { onEvent: ({ event }) => void events.push(event) })
    .catch((error) => complaints.push(String(error)));
  const { messages, pendingInterrupts: interrupts } = agent;
  console.log(JSON.stringify({ events, complaints, messages, interrupts, state: agent.state }));
}

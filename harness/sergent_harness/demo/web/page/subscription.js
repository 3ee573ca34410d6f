// This page's connection to worker.js, which follows the server for all open pages.

// In a browser with no shared workers, each page has a worker and a channel to itself.
const name = globalThis.SharedWorker ? "sergent-board" : crypto.randomUUID();
const channel = new BroadcastChannel(name);

// Has the worker look at the server now, and tell every page.
export const refresh = () => channel.postMessage("refresh");

// `hear` gets {connected}, and with it any of `board`, the `commit` that made it, and `runs`.
export function listen(hear) {
  channel.onmessage = ({ data }) => hear(data);
  const worker = new (globalThis.SharedWorker ?? Worker)("worker.js", { name, type: "module" });
  worker.onerror = () => hear({ connected: false });
  addEventListener("pageshow", refresh); // the Back button can bring a page back as it was
  refresh();
}

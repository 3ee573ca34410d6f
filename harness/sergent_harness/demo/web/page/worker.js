// Follows the server for all the open pages, and broadcasts what it learns.
//
// A browser opens only six connections to a server. So there is one stream here, of commits,
// and the Runs are polled, since a stream for each would use up the rest.

import { RETRY_MS, get } from "./api.js";
import { patched } from "./patch.js";

const WORKING_POLL_MS = 200;
const IDLE_POLL_MS = 1000;

const pages = new BroadcastChannel(self.name);
let board = null; // {scene, revision, epoch}. A new epoch means that the past may have changed.
let source;
let isStreaming = false;
let isAnswering = true;
let isPollWanted = false;
let endPause = () => {};

const broadcast = (message) => pages.postMessage({ ...message, connected: isStreaming && isAnswering });

function followCommits() {
  source = new EventSource("api/commits"); // it resumes by itself after the last event
  source.addEventListener("snapshot", ({ data }) => {
    board = { ...JSON.parse(data), epoch: crypto.randomUUID() };
    broadcast({ board });
  });
  source.addEventListener("commit", ({ data }) => {
    const commit = JSON.parse(data);
    board = { ...board, scene: patched(board.scene, commit.patch), revision: commit.revision };
    broadcast({ board, commit });
    pollSoon();
  });
  source.onopen = source.onerror = () => {
    isStreaming = source.readyState === EventSource.OPEN;
    broadcast({});
    if (source.readyState === EventSource.CLOSED) setTimeout(followCommits, RETRY_MS);
  };
}

// A connection can stall without closing, and no reload would replace this worker's.
async function replaceStalledStream() {
  for (;;) {
    const { commits } = await get("history?limit=1").catch(() => ({}));
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    if (isStreaming && board?.revision < commits?.[0]?.revision) {
      source.close();
      followCommits();
    }
  }
}

async function followRuns() {
  for (;;) {
    isPollWanted = false;
    const { runs } = await get("runs").catch(() => ({}));
    isAnswering = Boolean(runs);
    broadcast({ runs });
    if (isPollWanted) continue;
    await new Promise((resolve) => {
      endPause = resolve;
      setTimeout(resolve, runs?.some((run) => !run.preview) ? WORKING_POLL_MS : IDLE_POLL_MS);
    });
  }
}

function pollSoon() {
  isPollWanted = true;
  endPause();
}

pages.onmessage = () => {
  broadcast({ board });
  pollSoon();
};
followCommits();
replaceStalledStream();
followRuns();

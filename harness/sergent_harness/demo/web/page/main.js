// The page holds no state of its own: the board is the server's Scene with each commit applied.

import { RETRY_MS, get, patched, post, subscribe } from "./api.js";
import { drawBoard } from "./board.js";
import { button, byId, element, redraw, words } from "./dom.js";
import { openEditor } from "./editor.js";
import { startAsking } from "./run.js";
import { differences, happened, reasons } from "./story.js";

const HISTORY_SHOWN = 30;
const WRITERS = { run: "Model", patch: "Model", edit: "By hand" };

let live = null; // {scene, revision}
let history = []; // newest first
let proposal = [];
let commits = null; // the open stream

function notify(heading, lines) {
  byId("notice").hidden = false;
  byId("notice-words").replaceChildren(...words(heading, lines));
  byId("notice").scrollIntoView({ block: "nearest" });
}

function change(path, body, heading) {
  byId("notice").hidden = true;
  post(path, body).catch((error) => notify(heading, reasons(error, "You")));
}

const actions = {
  edit: openEditor,
  move: (card, to, base) =>
    change("edits", { base, operations: [{ call: "move_card", card, to }] }, "Not moved"),
};

function historyItem({ revision, writer, undoes, lines }) {
  const undo = () => change("undo", { revision }, `Revision ${revision} cannot be undone`);
  return element(
    "li",
    {},
    element("span", { className: "revision" }, `${revision}`),
    element(
      "div",
      {},
      element("span", { className: `writer ${writer}` }, WRITERS[writer] ?? `Undo of ${undoes}`),
      ...lines.map((line) => element("p", {}, line)),
    ),
    button(`undo-${revision}`, `Undo revision ${revision}`, "Undo", undo),
  );
}

function showConnection(connected) {
  byId("connection").className = connected ? "live" : "";
  byId("connection").textContent = connected ? `Live · revision ${live.revision}` : "Reconnecting";
}

function draw() {
  drawBoard(live, proposal, actions);
  redraw(byId("history"), history.map(historyItem), byId("history-title"));
  byId("no-history").hidden = history.length > 0;
}

function apply(commit) {
  const scene = patched(live.scene, commit.patch);
  const lines = differences(live.scene, scene).map(happened);
  history = [{ ...commit, lines: lines.length ? lines : ["No change"] }, ...history];
  history.length = Math.min(history.length, HISTORY_SHOWN);
  live = { scene, revision: commit.revision };
}

function connectLater() {
  showConnection(false);
  setTimeout(connect, RETRY_MS);
}

async function connect() {
  try {
    const past = (await get(`history?limit=${HISTORY_SHOWN}`)).commits;
    live = await get(`scene?revision=${past.length ? past[0].revision - 1 : 0}`);
    history = [];
    past.forEach(apply);
  } catch {
    return connectLater();
  }
  draw();
  const update = (step) => (data) => {
    step(data);
    draw();
    showConnection(true);
  };
  commits?.close();
  if (document.hidden) return;
  commits = subscribe(`commits?after=${live.revision}`, {
    open: () => showConnection(true),
    commit: update(apply),
    snapshot: update((snapshot) => ([live, history] = [snapshot, []])),
    error: (_, source) =>
      source.readyState === EventSource.CLOSED ? connectLater() : showConnection(false),
  });
}

byId("dismiss").onclick = () => (byId("notice").hidden = true);
startAsking({
  onProblem: notify,
  onProposal(changes) {
    proposal = changes;
    if (live) draw();
  },
});
// A browser allows six connections to a server, so a tab that is out of sight gives up its own.
document.onvisibilitychange = () => (document.hidden ? commits?.close() : connect());
connect();

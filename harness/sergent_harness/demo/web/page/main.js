// Puts the parts together. The board is the server's Scene with each commit applied.

import { post } from "./api.js";
import { drawBoard } from "./board.js";
import { byId } from "./dom.js";
import { openEditor } from "./editor.js";
import { followHistory } from "./history.js";
import { listen } from "./subscription.js";
import { attempt } from "./notice.js";
import { followRuns, startAsking } from "./runs.js";
import { update } from "./click_guard.js";

let live = null; // {scene, revision, epoch}
let proposal = [];
const latest = () => live;

const actions = {
  edit: (id, card, base) => openEditor(id, card, base, latest),
  move(card, to, base) {
    const operations = [{ call: "move_card", card, to }];
    attempt("Not moved", () => post("edits", { base, operations }));
  },
};

function draw() {
  if (live) drawBoard(live, proposal, actions);
}

function showConnection(connected) {
  const status = byId("connection");
  const text = !live ? "Connecting" : connected ? `Live · revision ${live.revision}` : "Reconnecting";
  status.className = live && connected ? "live" : "";
  if (status.textContent !== text) status.textContent = text; // a screen reader reads each write
}

startAsking({
  latest,
  onProposal(changes) {
    proposal = changes;
    draw();
  },
});
listen(({ connected, board, commit, runs }) => {
  if (board && (board.epoch !== live?.epoch || board.revision !== live.revision)) {
    followHistory(live, board, commit);
    live = board;
    update(draw);
  }
  if (runs) followRuns(runs);
  showConnection(connected);
});

// The list of commits, with Undo, which can be paged back to the start.

import { RETRY_MS, post } from "./api.js";
import { button, byId, element, redraw } from "./dom.js";
import { attempt } from "./notice.js";
import { PAGE, entryOf, readCommits } from "./commits.js";
import { update } from "./click_guard.js";
import { happened } from "./wording.js";

const WRITERS = { run: "Model", patch: "Model", edit: "By hand", erase: "Erased" };

let entries = []; // newest first
let loaded = null; // {after, isPruned}: how far back the entries reach
let reloading = null; // the board whose history is being read
let room = 2 * PAGE; // the most entries to keep; it grows when the person asks for older ones

// Only a commit that follows the board before it can be added. Otherwise, as after an erase,
// which rewrites the past, all that is shown is read again.
export function followHistory(before, board, commit) {
  if (!commit || before?.epoch !== board.epoch || before.revision + 1 !== board.revision) {
    entries = entries.filter(({ revision }) => revision <= board.revision);
    reloading = board;
    return reload(board);
  }
  entries.unshift(entryOf(commit, before.scene, board.scene));
  update(draw);
}

async function reload(board) {
  if (reloading !== board) return;
  const after = Math.min(loaded?.after ?? Infinity, Math.max(0, board.revision - PAGE));
  const read = await readCommits(after, board.revision).catch(() => null);
  if (reloading !== board) return;
  if (!read) return setTimeout(reload, RETRY_MS, board);
  entries = [...entries.filter(({ revision }) => revision > board.revision), ...read.entries];
  loaded = { after: read.after, isPruned: read.isPruned };
  reloading = null;
  update(draw);
}

async function showOlder() {
  const from = loaded;
  room += PAGE;
  const read = await readCommits(Math.max(0, from.after - PAGE), from.after);
  if (loaded !== from) return;
  entries.push(...read.entries);
  loaded = { after: read.after, isPruned: read.isPruned };
  update(draw);
}

function undo(revision) {
  // If its undo has itself been undone, this is a new request and must not count as a retry.
  const undos = entries.filter(({ undoes }) => undoes === revision).map((each) => each.revision);
  const redone = entries.find(({ undoes }) => undos.includes(undoes))?.revision;
  attempt(`Revision ${revision} cannot be undone`, () => post("undo", { revision }, redone));
}

function item({ revision, writer, undoes, changes }) {
  const nothing = writer === "erase" ? "A card and its history" : "No change on record";
  const lines = changes.length ? changes.map(happened) : [nothing];
  return element(
    "li",
    { id: `revision-${revision}` },
    element("span", { className: "revision" }, `${revision}`),
    element(
      "div",
      {},
      element("span", { className: `writer by-${writer}` }, WRITERS[writer] ?? `Undo of ${undoes}`),
      lines.map((line) => element("p", {}, line)),
    ),
    changes.length > 0 &&
      button("Undo", {
        label: `Undo revision ${revision}`,
        fallback: ["history-title"],
        onclick: () => undo(revision),
      }),
  );
}

function draw() {
  if (entries.length > room && !reloading) {
    entries.length = room; // or each commit would take longer to draw than the last
    loaded = { after: entries.at(-1).revision - 1 };
  }
  redraw(byId("history"), entries.map(item));
  byId("no-history").hidden = entries.length > 0 || loaded?.after !== 0;
  byId("older").hidden = !loaded?.after || loaded.isPruned;
  byId("pruned").hidden = !loaded?.isPruned;
}

byId("older").onclick = () => attempt("Older commits were not loaded", showOlder);

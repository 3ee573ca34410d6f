// Asking the model, and keeping track of every live Run, whichever page started it.

import { get, post } from "./api.js";
import { byId, redraw } from "./dom.js";
import { refresh } from "./subscription.js";
import { attempt, dismissIfAbout } from "./notice.js";
import { sceneAt } from "./commits.js";
import { patched } from "./patch.js";
import { runItem } from "./run.js";
import { update } from "./click_guard.js";
import { differences } from "./wording.js";

const REMEMBERED = "sergent-runs";
const FORGOTTEN = "The server no longer knows it. Whatever was committed is in the history.";

const box = byId("request");
// By ID, the server's Runs, each with its preview's `changes`, and `isMine` if it was asked here.
// This page's own are remembered, so that one that ends during a reload is still reported.
const runs = new Map(JSON.parse(sessionStorage.getItem(REMEMBERED) ?? "[]"));
const ended = new Map(); // the request of each, so that a late poll does not bring it back
let chosen = null; // the ID of the proposal that the person wants to see on the board
let sending = null; // the request that the server has yet to accept
let page; // {latest, onProposal}

const all = () => [...runs.values()];

function onBoard() {
  const waiting = all().filter((run) => run.preview && run.changes);
  return waiting.find((run) => run.run_id === chosen) ?? waiting[0];
}

function draw() {
  const mine = all().filter((run) => run.isMine && !run.result);
  sessionStorage.setItem(REMEMBERED, JSON.stringify(mine.map((run) => [run.run_id, run])));
  update(() => {
    const drawn = onBoard();
    const mineFirst = all().sort((a, b) => Boolean(b.isMine) - Boolean(a.isMine));
    redraw(byId("runs"), mineFirst.map((run) => runItem(run, run === drawn, actions)));
    page.onProposal(drawn?.changes ?? []);
    drawAsk();
  });
}

function drawAsk() {
  const isAsked = all().some((run) => run.isMine && !run.result && run.request === box.value);
  byId("send").disabled = isAsked || sending === box.value;
}

function clearOutcomes(isCleared = () => true) {
  for (const run of all()) if (run.result && isCleared(run)) runs.delete(run.run_id);
}

// Takes in what the server says of a Run.
function learn(reported) {
  if (ended.has(reported.run_id)) return;
  const known = runs.get(reported.run_id);
  const run = { ...known, ...reported };
  if (run.preview?.digest !== known?.preview?.digest) delete run.changes;
  if (run.result) {
    ended.set(run.run_id, run.request);
    dismissIfAbout(run.run_id);
    clearOutcomes((older) => !(older.isMine && older.result.error));
    if (run.isMine && run.result.committed && box.value === run.request) box.value = "";
  }
  runs.set(run.run_id, run);
  if (JSON.stringify(run) !== JSON.stringify(known)) draw();
  if (run.preview && !run.changes) once(`changes ${run.run_id}`, () => readChanges(run));
}

// A read that fails is made again after the next poll, but never while it is still under way.
const reading = new Set();
async function once(name, read) {
  if (reading.has(name)) return;
  reading.add(name);
  await read().catch(() => {});
  reading.delete(name);
}

async function readChanges({ run_id, preview }) {
  // A proposal outlasts the pruning of its base. Today's board is then the nearest there is.
  const base = (await sceneAt(preview.base_revision)) ?? page.latest().scene;
  if (runs.get(run_id)?.preview?.digest !== preview.digest) return;
  learn({ run_id, changes: differences(base, patched(base, preview.patch)) });
}

async function readOutcome(run_id) {
  try {
    learn(await get(`runs/${run_id}`));
  } catch ({ kind }) {
    if (kind !== "not_found") return;
    learn({ run_id, preview: null, result: { error: { kind, message: FORGOTTEN } } });
  }
}

export function followRuns(live) {
  live.forEach(learn);
  for (const { run_id, result } of all()) {
    const isListed = live.some((run) => run.run_id === run_id);
    if (!result && !isListed) once(`outcome ${run_id}`, () => readOutcome(run_id));
  }
}

async function ask(request, timesEnded) {
  sending = request;
  drawAsk();
  try {
    const run = await post("runs", { request }, timesEnded);
    clearOutcomes((older) => older.run_id !== run.run_id);
    chosen = run.run_id;
    // A poll may already have reported a later state of it than this answer has.
    learn({ ...run, ...runs.get(run.run_id), isMine: true });
  } finally {
    sending = null;
    draw();
    refresh();
  }
}

function answer({ run_id }, verb, heading, body) {
  async function send() {
    try {
      learn(await post(`runs/${run_id}/${verb}`, body));
    } catch (error) {
      if (error.inDoubt && ended.has(run_id)) return; // a poll has reported the outcome
      if (error.kind !== "not_pending") throw error;
      throw { ...error, message: "It had already been answered elsewhere, or had ended." };
    } finally {
      refresh();
    }
  }
  attempt(heading, send, run_id);
}

const actions = {
  approve: (run, digest) => answer(run, "approve", "Not approved", { digest }),
  decline: (run) => answer(run, "decline", "Not declined"),
  cancel: (run) => answer(run, "cancel", "Not cancelled"),
  show(run) {
    chosen = run.run_id;
    draw();
  },
  clear(run) {
    runs.delete(run.run_id);
    draw();
  },
};

// `latest()` gives the board, and `onProposal` draws a proposal's changes over it.
export function startAsking(given) {
  page = given;
  box.oninput = drawAsk;
  byId("ask").onsubmit = (event) => {
    event.preventDefault();
    const request = box.value;
    // Once a Run with this text has ended, asking again is a new request and not a retry.
    const timesEnded = [...ended.values()].filter((each) => each === request).length;
    if (document.activeElement === byId("send")) byId("asking").focus(); // as it will be disabled
    attempt("Not asked", () => ask(request, timesEnded));
  };
  draw();
}

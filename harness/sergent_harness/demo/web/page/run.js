// One request: its stages, its proposal, the decision and the outcome.

import { RETRY_MS, get, patched, post, subscribe } from "./api.js";
import { byId, element, words } from "./dom.js";
import { differences, proposed, reasons } from "./story.js";

const STEPS = ["Read", "Plan", "Check", "Rehearse", "Review", "Commit"];
const STEP_OF = { plan_call: 1, execution_plan: 2, patch: 2, dry_run: 3, review: 4, commit: 5 };
const HEADINGS = { merge_conflict: "Conflict: nothing was changed", declined: "Declined", cancelled: "Cancelled" };
const REMEMBERED = "sergent-run";

function drawStages(stage, state) {
  const reached = STEP_OF[stage] ?? 0;
  const items = STEPS.map((name, index) => {
    const className = index < reached ? "passed" : index === reached ? state : "";
    return element("li", { className, ariaCurrent: index === reached ? "step" : null }, name);
  });
  byId("stages").replaceChildren(...items);
}

function show(tone, content, buttons = {}) {
  const hadFocus = byId("run").contains(document.activeElement);
  byId("run").hidden = false;
  byId("run").className = tone;
  byId("run-words").replaceChildren(...content);
  for (const name of ["approve", "decline", "cancel"]) {
    Object.assign(byId(name), { hidden: !buttons[name], onclick: buttons[name] });
  }
  if (hadFocus) byId("run-words").focus();
}

export function startAsking({ onProposal, onProblem }) {
  const submit = byId("ask").querySelector("button");

  function follow(id) {
    sessionStorage.setItem(REMEMBERED, id);
    submit.disabled = true;
    const act = (action, body) => () =>
      post(`runs/${id}/${action}`, body).catch((error) => onProblem("Not done", [error.message]));
    let stage = "queued";

    function end(source, tone, content) {
      source.close();
      sessionStorage.removeItem(REMEMBERED);
      submit.disabled = false;
      onProposal([]);
      drawStages(stage, tone);
      show(tone, content);
    }

    drawStages(stage, "active");
    show("active", words("The model is working on it…"), { cancel: act("cancel") });
    subscribe(`runs/${id}/events`, {
      progress(progress) {
        if (progress.status !== "running") return;
        stage = progress.stage;
        drawStages(stage, "active");
      },
      async preview({ base_revision, patch, digest }, source) {
        stage = "review";
        const { scene } = await get(`scene?revision=${base_revision}`).catch((error) => error);
        if (source.readyState === EventSource.CLOSED || stage !== "review") return;
        if (!scene) {
          source.close();
          return setTimeout(follow, RETRY_MS, id);
        }
        const changes = differences(scene, patched(scene, patch));
        const lines = changes.length ? changes.map(proposed) : ["No change to the board"];
        const buttons = { approve: act("approve", { digest }), decline: act("decline") };
        drawStages(stage, "active");
        show("active", words("The model proposes", lines), buttons);
        onProposal(changes);
      },
      result({ committed, revision, error, message }, source) {
        if (committed) {
          byId("request").value = "";
          return end(source, "passed", words(`Committed as revision ${revision}`));
        }
        if (!error) return end(source, "stopped", words("Nothing to change", [message ?? ""]));
        const tone = ["declined", "cancelled"].includes(error.kind) ? "stopped" : "failed";
        const heading = HEADINGS[error.kind] ?? "Refused: nothing was changed";
        end(source, tone, words(heading, reasons(error, "The model")));
      },
      // A reload closes the stream too, so ask the server before giving the Run up.
      async error(_, source) {
        if (source.readyState !== EventSource.CLOSED) return;
        const answer = await get(`runs/${id}`).catch((error) => error);
        if (answer.kind !== "not_found") return setTimeout(follow, RETRY_MS, id);
        const why = "The server no longer knows it. Whatever was committed is in the history.";
        end(source, "stopped", words("This request has ended", [why]));
      },
    });
  }

  byId("ask").onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      follow((await post("runs", { request: byId("request").value })).run_id);
    } catch (error) {
      submit.disabled = false;
      onProblem("Not asked", [error.message]);
    }
  };
  if (sessionStorage.getItem(REMEMBERED)) follow(sessionStorage.getItem(REMEMBERED));
}

// One request as it is shown: its stages, its proposal, the buttons and the outcome.

import { button, element, words } from "./dom.js";
import { proposed, quoted, reasons } from "./wording.js";

const STEPS = ["Read", "Plan", "Check", "Rehearse", "Review", "Commit"];
const STEP_OF = { plan_call: 1, execution_plan: 2, patch: 2, dry_run: 3, review: 4, commit: 5 };
const STOPPED = { declined: "Declined", cancelled: "Cancelled", not_found: "This request has ended" };
const FAILED = {
  validation_error: "Refused: nothing was changed",
  merge_conflict: "Conflict: nothing was changed",
  missing_credentials: "The model needs a key",
  invalid_credentials: "The model’s key was not accepted",
  model_not_found: "The model was not found",
  provider_unavailable: "The model cannot be reached",
  provider_error: "The model’s provider gave an error",
  commit_unknown: "Not confirmed",
};

// The Run's status as it is shown: [tone, heading, lines].
function statusOf({ result, preview, changes, stage }) {
  if (!result) {
    if (preview && changes) return ["active", "The model proposes", changes.map(proposed)];
    return ["active", stage === "commit" ? "Committing…" : "The model is working on it…"];
  }
  const { committed, revision, error, message } = result;
  if (committed) return ["passed", `Committed as revision ${revision}`];
  if (!error) {
    const why = message ?? "The model’s plan leaves the board as it is.";
    return ["stopped", "Nothing to change", [{ isolated: why }]];
  }
  const heading = STOPPED[error.kind] ?? FAILED[error.kind] ?? "Failed: nothing was changed";
  return [error.kind in STOPPED ? "stopped" : "failed", heading, reasons(error, "The model")];
}

function stages({ stage, preview }, tone) {
  const reached = STEP_OF[preview ? "review" : stage] ?? 0;
  const items = STEPS.map((name, index) => {
    const className = index < reached ? "passed" : index === reached ? tone : "";
    return element("li", { className, ariaCurrent: index === reached ? "step" : null }, name);
  });
  return element("ol", { className: "stages", ariaLabel: "Stages" }, items);
}

function buttons(run, isOnBoard, actions) {
  const { run_id: id, result, preview, changes } = run;
  // An ID names the preview too, so that the button for another is a new button.
  const make = (text, act, properties) =>
    button(text, {
      id: `${text}-${id}-${preview?.digest}`,
      ...properties,
      fallback: [`words-${id}`, "asking"],
      onclick: () => act(run),
    });
  if (result) return [make("Clear", actions.clear, { className: "plain" })];
  if (!(preview && changes)) return [make("Cancel", actions.cancel)];
  return [
    !isOnBoard && make("Show", actions.show, { className: "plain", label: "Show on board" }),
    make("Approve", () => actions.approve(run, preview.digest), { className: "primary" }),
    make("Decline", actions.decline),
  ];
}

export function runItem(run, isOnBoard, actions) {
  const { run_id: id, request } = run;
  const [tone, heading, lines] = statusOf(run);
  const properties = { id: `words-${id}`, className: "words", role: "status", tabIndex: -1 };
  return element(
    "div",
    { id, className: `run ${tone}`, role: "group", ariaLabel: request },
    element("p", { className: "request" }, quoted(request)),
    stages(run, tone),
    element(
      "div",
      { className: "outcome" },
      element("div", properties, words(heading, lines)),
      element("div", { className: "actions" }, buttons(run, isOnBoard, actions)),
    ),
  );
}

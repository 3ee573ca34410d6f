// Tells the person that what they did is slow, or has failed.

import { byId, words } from "./dom.js";
import { update } from "./click_guard.js";
import { reasons } from "./wording.js";

const SLOW_MS = 2000;

let problemsShown = 0;
let subject = null; // what the notice is about: an edit, or a Run's ID
const slowRequests = new Set();

const dismiss = () => update(() => (byId("notice").hidden = true));
byId("dismiss").onclick = dismiss;

export function dismissIfAbout(resolved) {
  if (subject !== resolved) return;
  subject = null;
  dismiss();
}

export function showProblem(heading, lines, { retry = null, about = null }) {
  problemsShown += 1;
  subject = about;
  update(() => {
    byId("notice").hidden = false;
    byId("notice-words").replaceChildren(...words(heading, lines));
    Object.assign(byId("retry"), { hidden: !retry, onclick: retry });
    byId("notice").scrollIntoView({ block: "nearest" });
  });
}

function markSlow(request, isSlow) {
  slowRequests[isSlow ? "add" : "delete"](request);
  byId("waiting").textContent = slowRequests.size ? "Waiting for the server…" : "";
}

// Resolves as `request` does. A success takes down the notice, unless that came meanwhile or holds
// the only copy of what someone typed.
export async function waitFor(request) {
  const shownBefore = problemsShown;
  const timer = setTimeout(markSlow, SLOW_MS, request, true);
  try {
    const answer = await request;
    if (problemsShown === shownBefore && !subject?.typed) dismiss();
    return answer;
  } finally {
    clearTimeout(timer);
    markSlow(request, false);
  }
}

// Calls `send`, and shows any failure under `heading`.
export async function attempt(heading, send, about) {
  try {
    await waitFor(send());
  } catch (error) {
    if (error instanceof Error) throw error; // a fault in this page, and no answer of the server's
    const retry = error.inDoubt ? () => attempt(heading, send, about) : null;
    showProblem(error.inDoubt ? "Not confirmed" : heading, reasons(error, "You"), { retry, about });
  }
}

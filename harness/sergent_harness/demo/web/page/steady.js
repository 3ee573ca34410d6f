// Keeps a click or a key from acting on something that the person has not seen.
//
// Every change to the page goes through `update`. A button that it shows, moves, uncovers or
// relabels is dimmed, and out of the pointer's reach, for as long as a double-click may take.
// The keyboard does not aim by position, so for keys a button pauses only when it has just been
// pressed, or when the page and not the person has put the focus on it.

import { byId } from "./dom.js";

const SETTLE_MS = 500;
const LONGEST_PRESS_MS = 1000;

const timers = new WeakMap();
let postponed = null; // while a button is held down, the changes that wait for its click
let pressTimer;

function unsettle(button) {
  button.dataset.unsettled = "";
  clearTimeout(timers.get(button));
  timers.set(button, setTimeout(settle, SETTLE_MS, button));
}

function settle(button) {
  delete button.dataset.unsettled;
  button.ariaDisabled = null;
}

export function pause(button) {
  unsettle(button);
  button.ariaDisabled = "true";
}

// Where each button within reach is, and what it says.
function sights() {
  const buttons = (document.querySelector("dialog[open]") ?? document).querySelectorAll("button");
  return new Map(
    [...buttons].map((button) => {
      const { x, y } = button.getBoundingClientRect();
      return [button, [Math.round(x), Math.round(y), button.ariaLabel, button.textContent].join()];
    }),
  );
}

export function update(change) {
  if (postponed) return void postponed.push(change);
  const before = sights();
  const focused = document.activeElement;
  const byKeyboard = focused.matches(":focus-visible");
  change();
  // The keyboard keeps its place: on the same control, or else on the nearest thing that is left.
  if (!focused.checkVisibility() && [focused, document.body].includes(document.activeElement)) {
    const places = [focused.id, ...(focused.dataset.fallback?.split(" ") ?? [])].map(byId);
    places.find((place) => place?.checkVisibility())?.focus({ preventScroll: !byKeyboard });
  }
  for (const [button, sight] of sights()) {
    if (before.get(button) !== sight) unsettle(button);
  }
  const now = document.activeElement;
  if (now !== focused && now.matches("button")) pause(now);
}

function release() {
  const changes = postponed ?? [];
  postponed = null;
  clearTimeout(pressTimer);
  changes.forEach(update);
}

function onPress({ target }) {
  release();
  if (!target.closest("button")) return;
  postponed = [];
  pressTimer = setTimeout(release, LONGEST_PRESS_MS); // not every press ends in a click
}

function onClick(event) {
  const button = event.target.closest("button");
  if (!button?.ariaDisabled) return button && pause(button);
  event.preventDefault();
  event.stopPropagation();
  release();
}

addEventListener("pointerdown", onPress);
addEventListener("click", onClick, { capture: true });
addEventListener("click", release);
addEventListener("keydown", (event) => {
  const presses = event.key === "Enter" || (event.key === " " && event.target.matches("button"));
  if (presses && event.repeat) event.preventDefault();
});
// After typing, Enter is a new decision and no bounce of the last one.
addEventListener("input", ({ target }) => {
  for (const button of target.form.querySelectorAll("button")) button.ariaDisabled = null;
});

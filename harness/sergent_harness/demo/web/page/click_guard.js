// Keeps a click or a key from acting on something that the person has not seen.
//
// Every change to the page goes through `update`. A button that it shows, moves, uncovers or
// relabels is dimmed, and ignores the pointer, for as long as a double-click may take.
// The keyboard does not aim by position, so for keys a button pauses only when it has just been
// pressed, or when the page and not the person has put the focus on it.

import { byId } from "./dom.js";

const DIMMED_MS = 500;
const LONGEST_PRESS_MS = 1000;

const timers = new WeakMap();
const pausedForKeys = new WeakSet();
let usesPointer = false;
let postponed = null; // while a button is held down, the changes that wait for its click
let pressTimer;

// A dimmed button still takes taps, since a phone gives one that hits nothing to the nearest button.
function dim(button) {
  button.ariaDisabled = "true";
  clearTimeout(timers.get(button));
  timers.set(button, setTimeout(undim, DIMMED_MS, button));
}

function undim(button) {
  button.ariaDisabled = null;
  pausedForKeys.delete(button);
}

export function pause(button) {
  dim(button);
  if (!button.ariaHasPopup) pausedForKeys.add(button); // to open the dialog does no harm
}

// Where each button is, and what it says. A click that closes the dialog also uncovers them all.
function appearances() {
  const isCovered = usesPointer && byId("editor").open;
  return new Map(
    [...document.querySelectorAll("button")].map((button) => {
      const { x, y } = button.getBoundingClientRect();
      return [button, [Math.round(x), Math.round(y), button.ariaLabel, button.textContent, isCovered].join()];
    }),
  );
}

export function update(change) {
  if (postponed) return void postponed.push(change);
  const before = appearances();
  const focused = document.activeElement;
  const byKeyboard = focused.matches(":focus-visible");
  change();
  // The keyboard keeps its place: on the same control, or else on the nearest thing that is left.
  if (!focused.checkVisibility() && [focused, document.body].includes(document.activeElement)) {
    const places = [focused.id, ...(focused.dataset.fallback?.split(" ") ?? [])].map(byId);
    places.find((place) => place?.checkVisibility())?.focus({ preventScroll: !byKeyboard });
  }
  for (const [button, appearance] of appearances()) {
    if (before.get(button) !== appearance) dim(button);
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
  usesPointer = true;
  release();
  if (!target.closest("button:enabled")) return;
  postponed = [];
  pressTimer = setTimeout(release, LONGEST_PRESS_MS); // not every press ends in a click
}

function onClick(event) {
  const button = event.target.closest("button");
  if (!button) return;
  const isByKey = event.detail === 0;
  if (isByKey ? pausedForKeys.has(button) : button.ariaDisabled) {
    event.preventDefault();
    event.stopPropagation();
    release();
  } else {
    pause(button);
  }
}

addEventListener("pointerdown", onPress);
addEventListener("click", onClick, { capture: true });
addEventListener("click", release);
addEventListener("keydown", (event) => {
  usesPointer = false;
  const presses = event.key === "Enter" || (event.key === " " && event.target.matches("button"));
  if (presses && event.repeat) event.preventDefault();
});
// After typing, Enter is a new decision, and not an accidental repeat of the last press.
addEventListener("input", ({ target }) => {
  for (const button of target.form.querySelectorAll("button")) pausedForKeys.delete(button);
});

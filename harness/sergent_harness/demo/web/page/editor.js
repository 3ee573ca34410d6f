// The dialog that adds, changes or deletes one card by hand.

import { get, post } from "./api.js";
import { byId, element, words } from "./dom.js";
import { dismissIfAbout, showProblem, waitFor } from "./notice.js";
import { pause, update } from "./click_guard.js";
import { COLUMNS, quoted, reasons } from "./wording.js";

const dialog = byId("editor");
const form = dialog.querySelector("form");
const { title, column } = form.elements;
column.append(...Object.entries(COLUMNS).map(([value, name]) => element("option", { value }, name)));

// The edit that the dialog shows: {id, card, base, latest, opener, typed, problem, isSaving,
// unconfirmed}.
let shown = null;

// `id` is null for a new card. `base` is the revision that the person saw, so a change made since
// is never overwritten unseen. `latest()` gives the board as it is now.
export function openEditor(id, card, base, latest) {
  open({ id, card, base, latest, opener: document.activeElement.id, typed: card });
}

function open(edit) {
  shown = edit;
  dismissIfAbout(edit);
  update(() => {
    title.value = edit.typed.title;
    column.value = edit.typed.column;
    draw(edit);
    dialog.showModal();
  });
}

function draw({ id, problem, isSaving }) {
  byId("editor-title").textContent = id ? "Edit card" : "Add a card";
  byId("editor-problem").replaceChildren(...(problem ? words(...problem) : []));
  byId("delete").hidden = !id;
  title.readOnly = Boolean(isSaving); // what was typed now would go with the dialog
}

function close() {
  if (!shown) return; // a save has closed it, and that is yet to be drawn
  const { opener, card } = shown;
  shown = null;
  update(() => {
    dialog.close();
    (byId(opener) ?? byId(`add-${card.column}`)).focus({ preventScroll: true });
  });
}

function operationsFor({ id, card }, typed) {
  if (!id) return [{ call: "add_card", ...typed }];
  return [
    typed.title !== card.title && { call: "rename_card", card: id, title: typed.title },
    typed.column !== card.column && { call: "move_card", card: id, to: typed.column },
  ].filter(Boolean);
}

// `operations()` is called once it is known what the card now is.
async function save(edit, operations) {
  if (!edit || edit.isSaving) return;
  Object.assign(edit, { isSaving: true, typed: { title: title.value, column: column.value } });
  update(() => draw(edit));
  try {
    await waitFor(write(edit, operations));
    if (shown === edit) close();
  } catch (error) {
    if (!error.inDoubt) edit.unconfirmed = null;
    const lines = [...reasons(error, "You"), ...prepareAnotherTry(edit, error)];
    refuse(edit, error.inDoubt ? "Not confirmed" : "Not saved", lines);
  }
}

const send = ({ id, base }, operations) => post("edits", id ? { base, operations } : { operations }, base);

async function write(edit, operationsNow) {
  if (edit.unconfirmed) await confirmLastSave(edit);
  const operations = operationsNow();
  if (!operations.length) return;
  // A delete is not sent again unasked. If it was done, the next save finds that out.
  const isDelete = operations[0].call === "delete_card";
  edit.unconfirmed = isDelete ? null : { operations, card: { ...edit.typed, title: edit.typed.title.trim() } };
  await send(edit, operations);
}

// The person may have typed on since a save whose answer was lost, and that save may have been
// done. So it is confirmed first, and what they typed since becomes a change to its card.
async function confirmLastSave(edit) {
  const last = edit.unconfirmed;
  last.revision ??= (await send(edit, last.operations)).revision;
  if (!edit.id) {
    const [{ patch }] = (await get(`history?after=${last.revision - 1}&limit=1`)).commits;
    edit.id = patch[0].path.split("/")[2];
  }
  Object.assign(edit, { card: last.card, base: last.revision, unconfirmed: null });
}

// Returns what the person has to know before they try again.
function prepareAnotherTry(edit, error) {
  if (!edit.id || error.inDoubt) return [];
  const { scene, revision } = edit.latest();
  const [conflict] = error.conflicts ?? [];
  const current = conflict ? conflict.current : scene.cards[edit.id];
  if (!current) {
    edit.id = null;
    return ["The card is gone. Save to add it as a new card."];
  }
  if (!conflict && error.kind !== "history_expired") return [];
  edit.base = error.revision ?? revision;
  return ["Do it again to apply your change on top of the latest board."];
}

function refuse(edit, heading, lines) {
  Object.assign(edit, { isSaving: false, problem: [heading, lines] });
  if (shown !== edit) {
    // The dialog was closed while it waited, and what was typed must not go with it.
    const summary = [heading, ": ", quoted(edit.typed.title)];
    return showProblem(summary, lines, { retry: () => open(edit), about: edit });
  }
  update(() => draw(edit));
  // A second press would now overwrite what the person has not yet read.
  if (edit.id) [byId("save"), byId("delete")].forEach(pause);
}

form.onsubmit = (event) => {
  event.preventDefault();
  const typed = { title: title.value.trim(), column: column.value };
  const edit = shown;
  if (/[^\s\p{C}]/u.test(typed.title)) return save(edit, () => operationsFor(edit, typed));
  refuse(shown, "Not saved", ["A card needs a title, and spaces alone are not one."]);
  title.focus();
};
byId("delete").onclick = () => {
  const edit = shown;
  save(edit, () => [{ call: "delete_card", card: edit.id }]);
};
byId("close-editor").onclick = dialog.oncancel = close;

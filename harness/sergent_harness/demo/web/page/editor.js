// The dialog that adds, changes or deletes one card by hand.

import { post } from "./api.js";
import { byId, element, words } from "./dom.js";
import { COLUMNS, reasons } from "./story.js";

const dialog = byId("editor");
const form = dialog.querySelector("form");
const { title, column } = form.elements;
column.append(...Object.entries(COLUMNS).map(([value, name]) => element("option", { value }, name)));
byId("close-editor").onclick = () => dialog.close();

// `base` is the revision that the person saw, so a change made since is never overwritten unseen.
export function openEditor(id, card, base) {
  const opener = document.activeElement.id;
  let saving = false;

  async function save(operations) {
    if (saving) return;
    saving = true;
    try {
      // A new card takes the next ID of the latest board, whatever was added meanwhile.
      if (operations.length) await post("edits", id ? { base, operations } : { operations });
      dialog.close();
    } catch (error) {
      const lines = reasons(error, "You");
      if (error.conflicts?.[0]?.current) {
        base = error.revision;
        lines.push("Do it again to apply your change on top of theirs.");
      }
      byId("editor-problem").replaceChildren(...words("Not saved", lines));
    }
    saving = false;
  }

  form.onsubmit = (event) => {
    event.preventDefault();
    if (!id) return save([{ call: "add_card", title: title.value, column: column.value }]);
    const rename = title.value !== card.title && { call: "rename_card", card: id, title: title.value };
    const move = column.value !== card.column && { call: "move_card", card: id, to: column.value };
    save([rename, move].filter(Boolean));
  };
  byId("delete").onclick = () => save([{ call: "delete_card", card: id }]);
  byId("delete").hidden = !id;
  byId("editor-title").textContent = id ? "Edit card" : "Add a card";
  byId("editor-problem").replaceChildren();
  title.value = card.title;
  column.value = card.column;
  dialog.onclose = () => (byId(opener) ?? byId(`add-${card.column}`)).focus();
  dialog.showModal();
}

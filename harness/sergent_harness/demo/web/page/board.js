// The columns and their cards, with a pending proposal drawn over them.

import { button, byId, element, redraw } from "./dom.js";
import { COLUMNS, sameCard } from "./wording.js";

const ORDER = Object.keys(COLUMNS);
const CARD_TYPE = "application/x-sergent-card";

export function drawBoard({ scene, revision }, proposal, actions) {
  const columns = ORDER.map((column) => {
    const held = Object.entries(scene.cards).filter(([, card]) => card.column === column);
    const cards = held.map(([id, card]) => {
      const change = proposal.find((each) => each.id === id && each.was);
      return cardItem(id, card, change, revision, actions);
    });
    const arriving = proposal.filter(({ was, now }) => now?.column === column && was?.column !== column);
    const count = column === "doing" ? `${held.length} of ${scene.doing_limit}` : `${held.length}`;
    const add = button("+ Add a card", {
      id: `add-${column}`,
      className: "add",
      ariaHasPopup: "dialog",
      label: `Add a card to ${COLUMNS[column]}`,
      onclick: () => actions.edit(null, { title: "", column }, revision),
    });
    return element(
      "section",
      { className: `column ${column}`, ariaLabel: COLUMNS[column], ...dropTarget(column, actions) },
      element("h2", {}, COLUMNS[column], element("span", { className: "count" }, count)),
      element("ul", {}, cards, arriving.map(ghostItem)),
      add,
    );
  });
  redraw(byId("board"), columns);
}

function cardItem(id, card, change, revision, actions) {
  const fallback = [`edit-${id}`, `add-${card.column}`];
  const mover = (step, arrow) => {
    const to = ORDER[ORDER.indexOf(card.column) + step];
    if (!to) return null;
    const label = `Move ${card.title} to ${COLUMNS[to]}`;
    const onclick = () => actions.move(id, to, revision);
    return button(arrow, { id: `move${step}-${id}`, label, fallback, onclick });
  };
  const [mark, note] = change ? markFor(card, change) : ["", null];
  const title =
    mark === "renamed"
      ? [element("del", {}, card.title), element("ins", { dir: "auto" }, change.now.title)]
      : [card.title];
  return element(
    "li",
    {
      id: `card-${id}`,
      className: `card ${mark}`,
      draggable: true,
      ondragstart: (event) =>
        event.dataTransfer.setData(CARD_TYPE, JSON.stringify({ id, from: card.column, revision })),
    },
    element("p", { className: "title", dir: "auto" }, title),
    element(
      "div",
      { className: "tools" },
      note && element("span", { className: "note" }, note),
      mover(-1, "←"),
      mover(1, "→"),
      button("Edit", {
        id: `edit-${id}`,
        label: `Edit ${card.title}`,
        ariaHasPopup: "dialog",
        fallback,
        onclick: () => actions.edit(id, card, revision),
      }),
    ),
  );
}

function markFor(card, { was, now }) {
  if (!sameCard(card, was)) return ["contested", "Changed since the proposal"];
  if (!now) return ["leaving", "− Deleted"];
  if (now.column !== was.column) return ["leaving", `− Moves to ${COLUMNS[now.column]}`];
  return ["renamed", "Renamed"];
}

function ghostItem({ was, now }) {
  const note = was ? `+ Moves from ${COLUMNS[was.column]}` : "+ New card";
  return element(
    "li",
    { className: "card arriving" },
    element("p", { className: "title", dir: "auto" }, now.title),
    element("div", { className: "tools" }, element("span", { className: "note" }, note)),
  );
}

function dropTarget(column, actions) {
  return {
    ondragover: (event) => {
      if (event.dataTransfer.types.includes(CARD_TYPE)) event.preventDefault();
    },
    ondrop: (event) => {
      event.preventDefault();
      const { id, from, revision } = JSON.parse(event.dataTransfer.getData(CARD_TYPE));
      if (from !== column) actions.move(id, column, revision);
    },
  };
}

// Differences between boards, and refusals, in words.

export const COLUMNS = { todo: "To do", doing: "Doing", done: "Done" };

const PAST = { add: "added", remove: "deleted", move: "moved", rename: "renamed" };
const PROPOSED = { add: "add", remove: "delete", move: "move", rename: "rename" };

export const sameCard = (a, b) => a?.title === b?.title && a?.column === b?.column;
const capital = (text) => text[0].toUpperCase() + text.slice(1);

export function differences(before, after) {
  return Object.keys({ ...before.cards, ...after.cards })
    .map((id) => ({ id, was: before.cards[id], now: after.cards[id] }))
    .filter(({ was, now }) => !sameCard(was, now));
}

function phrase(was, now, verbs, name = `“${(was ?? now).title}”`) {
  if (!was) return `${verbs.add} “${now.title}” to ${COLUMNS[now.column]}`;
  if (!now) return `${verbs.remove} ${name}`;
  const parts = [];
  if (was.title !== now.title) parts.push(`${verbs.rename} ${name} to “${now.title}”`);
  if (was.column !== now.column) {
    parts.push(`${verbs.move} ${parts.length ? "it" : name} to ${COLUMNS[now.column]}`);
  }
  return parts.join(" and ");
}

export const happened = ({ was, now }) => capital(phrase(was, now, PAST));
export const proposed = ({ was, now }) => capital(phrase(was, now, PROPOSED));

export function reasons(error, who) {
  if (!error.conflicts?.length) return [error.message];
  return error.conflicts.map(({ base, current, proposed }) => {
    if (sameCard(base, proposed) || sameCard(base, current)) return error.message;
    const wish = phrase(base, proposed, PROPOSED);
    if (sameCard(current, proposed)) return `${who} wanted to ${wish}, but someone did so first.`;
    const meanwhile = phrase(base, current, PAST, "it");
    return `${who} wanted to ${wish}, but meanwhile someone ${meanwhile}.`;
  });
}

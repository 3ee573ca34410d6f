// Differences between boards, and refusals, in words. A line is what `element` takes as children.

export const COLUMNS = { todo: "To do", doing: "Doing", done: "Done" };

const PAST_TENSE = { add: "added", remove: "deleted", move: "moved", rename: "renamed" };
const PROPOSED = { add: "add", remove: "delete", move: "move", rename: "rename" };

export const sameCard = (a, b) => a?.title === b?.title && a?.column === b?.column;
export const quoted = (text) => ["“", { isolated: text }, "”"];
const capital = ([verb, ...rest]) => [verb[0].toUpperCase() + verb.slice(1), rest];

export function differences(before, after) {
  return Object.keys({ ...before.cards, ...after.cards })
    .map((id) => ({ id, was: before.cards[id], now: after.cards[id] }))
    .filter(({ was, now }) => !sameCard(was, now));
}

function phrase(was, now, verbs, name = quoted((was ?? now).title)) {
  if (!was) return [`${verbs.add} `, quoted(now.title), ` to ${COLUMNS[now.column]}`];
  if (!now) return [`${verbs.remove} `, name];
  const move = (what) => [`${verbs.move} `, what, ` to ${COLUMNS[now.column]}`];
  if (was.title === now.title) return move(name);
  const rename = [`${verbs.rename} `, name, " to ", quoted(now.title)];
  return was.column === now.column ? rename : [...rename, " and ", move("it")];
}

export const happened = ({ was, now }) => capital(phrase(was, now, PAST_TENSE));
export const proposed = ({ was, now }) => capital(phrase(was, now, PROPOSED));

export function reasons(error, who) {
  const message = { isolated: error.message };
  if (error.inDoubt) return [[message, " Trying again is safe: nothing is done twice."]];
  if (!error.conflicts?.length) return [message];
  return error.conflicts.map(({ base, current, proposed }) => {
    if (sameCard(base, proposed) || sameCard(base, current)) return message;
    const wish = [`${who} wanted to `, phrase(base, proposed, PROPOSED)];
    if (sameCard(current, proposed)) return [wish, ", but someone did so first."];
    return [wish, ", but meanwhile someone ", phrase(base, current, PAST_TENSE, "it"), "."];
  });
}

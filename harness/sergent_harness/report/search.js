// Whether a Run has every word of a search. Its words come from its row and search_words.py.

// Upper case, as only that makes "ß" and "ss" alike, and without accents or the optional
// vowel marks of Hebrew and Arabic. In other scripts a mark makes another letter.
const MARKS = /(?=\p{M})[\u0300-\u036f\u0591-\u05c7\u0610-\u06ed]/gu;
const folded = (text) => text.normalize("NFKD").replace(MARKS, "").toUpperCase();

// A short word such as "c1" or "42" turns up by chance in many a random ID.
const RANDOM_ID = /[0-9A-F]{16,}/g;
const SHORT_HEX = /^[0-9A-F]{1,3}$/;

function searchFor(query) {
  const terms = folded(query).split(/\s+/).filter(Boolean);
  return (run) => terms.every((term) => hasTerm(run, term));
}

function hasTerm(run, term) {
  run.text ??= folded([run.id, run.status, run.ending, run.group?.replace(" ", "_"), textOf(run.words)].join(" "));
  if (!SHORT_HEX.test(term)) return run.text.includes(term);
  run.textWithoutIds ??= run.text.replace(RANDOM_ID, "");
  return run.textWithoutIds.includes(term);
}

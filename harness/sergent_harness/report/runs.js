// The Runs, from the two blocks of data that listing.py wrote. They are in order of their start.

const runs = JSON.parse(document.querySelector("#rows").textContent).map((row, place) => {
  const [id, status, ending, headline, started, taken, tokens, allTokens, cost, allCost, group, groupName] = row;
  // `tokens` and `cost` are the known part, and `allTokens` and `allCost` say if that is the whole.
  return { number: place, id, status, ending, headline, started, taken, tokens, allTokens, cost, allCost, group, groupName };
});

// A repeat, a retry or a resumed Transaction gives one ID several records.
const runsById = groupBy(runs, (run) => run.id);

// See deduplication.py. Each part is a text, or a bundle: a list of the numbers of other parts.
const parts = [];
const unpacked = unpack(document.querySelector("#bodies").textContent);

async function unpack(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length).map((_, place) => binary.charCodeAt(place));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const lines = (await new Response(stream).text()).split("\n");
  for (const run of runs) {
    [run.body, run.words] = JSON.parse(lines[run.number]).map((bundles) => bundles.map(numberOf));
  }
}

function numberOf(stored) {
  if (typeof stored === "number") return stored;
  return parts.push(typeof stored === "string" ? stored : stored.map(numberOf)) - 1;
}

function textOf(part) {
  return typeof part === "string" ? part : part.map((each) => textOf(parts[each])).join("");
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

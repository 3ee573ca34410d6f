// Which Runs are listed, and in what order.

const search = document.querySelector("#search");
const wanted = document.querySelector(".filter select");
const grouping = document.querySelector("#group");
const periodChip = document.querySelector("#period");
const counter = document.querySelector(".filter output");
const sortButtons = document.querySelectorAll("[data-sort]");
const list = document.querySelector("#list");
const previous = document.querySelector("#previous");
const next = document.querySelector("#next");

const PAGE = 200; // thousands of rows would take seconds to lay out at each key press
const groupKey = (run) => run.group ?? run;
const groups = groupBy(runs, groupKey);

let order = { field: "started", descending: false };
let period = null; // the bar that was picked in the chart
let listed = []; // each Run that passes the filters, in order, with its group's totals if grouped
let [from, until] = [0, 0]; // the part of `listed` that is on the page

function arrange(around) {
  const hasWords = searchFor(search.value);
  const inPeriod = (run) => !period || (period.from <= run.started && run.started < period.until);
  const passing = runs.filter((run) => [run.status, ""].includes(wanted.value) && inPeriod(run) && hasWords(run));
  listed = grouping.checked ? inGroups(passing) : passing.sort(compare).map((run) => ({ run }));
  counter.textContent = `${number(listed.length)} of ${number(runs.length)} shown`;
  const place = Math.max(0, listed.findIndex(({ run }) => run === around));
  from = place - (place % PAGE);
  until = from + PAGE;
  drawControls();
  drawRows();
}

// Groups are sorted by their totals, and within one the Runs stay in the order in which they started.
function inGroups(passing) {
  return [...groupBy(passing, groupKey).values()]
    .map(totalsOf)
    .sort(compare)
    .flatMap((totals) => totals.members.map((run) => ({ run, totals: run.group && totals })));
}

// What is unknown comes last, either way.
function compare(a, b) {
  const [x, y] = [sortValue(a), sortValue(b)];
  if ((x === null) !== (y === null)) return x === null ? 1 : -1;
  return (x - y || a.number - b.number) * (order.descending ? -1 : 1);
}

function sortValue(item) {
  const isAll = { tokens: item.allTokens, cost: item.allCost }[order.field] ?? true;
  return item[order.field] || (isAll ? item[order.field] : null);
}

function drawRows() {
  const rows = listed.slice(from, until).flatMap(({ run, totals }, place, shown) => {
    rowOf(run).classList.toggle("member", Boolean(totals));
    const opensGroup = totals && totals !== shown[place - 1]?.totals;
    return opensGroup ? [headingOf(totals, groups.get(groupKey(run)).length), run.row] : [run.row];
  });
  list.replaceChildren(...(rows.length ? rows : [tag("p.muted.nothing", whyEmpty())]));
  for (const [button, side, left] of [[previous, "previous", from], [next, "next", listed.length - until]]) {
    button.hidden = left <= 0;
    button.textContent = `Show the ${side} ${number(Math.min(left, PAGE))} of ${number(left)}`;
  }
}

function whyEmpty() {
  const isCutOff = period && document.querySelector("#cut") && period.from < runs[0].started;
  return isCutOff ? "The Runs of that time are older than those listed." : "No Run matches.";
}

function drawControls() {
  for (const button of sortButtons) {
    const way = button.dataset.sort !== order.field ? "" : order.descending ? "descending" : "ascending";
    button.className = way;
    button.setAttribute("aria-label", `Sort by ${button.textContent}${way && `, now ${way}`}`);
  }
  periodChip.hidden = !period;
  periodChip.textContent = period?.name;
}

function setPeriod(picked) {
  period?.mark(false);
  period = picked;
  period?.mark(true);
}

// Only a search needs the compressed data, so nothing else waits for it to be unpacked.
async function refresh() {
  if (search.value) await unpacked;
  arrange();
}

// Puts the Run on the page, and clears the filters if they hide it.
function reveal(run) {
  if (!listed.some((each) => each.run === run)) {
    search.value = wanted.value = "";
    setPeriod(null);
  }
  arrange(run);
}

function showMore(firstNew) {
  drawRows();
  listed[firstNew].run.row.querySelector("summary").focus();
}

for (const button of sortButtons) {
  button.addEventListener("click", () => {
    const field = button.dataset.sort;
    order = { field, descending: field !== order.field || !order.descending };
    refresh();
  });
}
for (const control of [search, wanted, grouping]) control.addEventListener("input", refresh);
periodChip.addEventListener("click", () => {
  setPeriod(null);
  search.focus(); // the chip is about to go
  refresh();
});
previous.addEventListener("click", () => {
  from -= PAGE;
  showMore(from + PAGE - 1);
});
next.addEventListener("click", () => {
  until += PAGE;
  showMore(until - PAGE);
});
grouping.parentElement.hidden = !runs.some((run) => run.group);
refresh();

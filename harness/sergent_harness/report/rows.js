// The row of one Run, and the heading of a group of them.

// `name` may carry classes, as in "div.card". A child that is a string is always text.
function tag(name, ...children) {
  const [element, ...classes] = name.split(".");
  const node = document.createElement(element);
  node.classList.add(...classes);
  node.append(...children);
  return node;
}

const userText = (name, text) => Object.assign(tag(name, text), { dir: "auto" });
const number = new Intl.NumberFormat("en-US").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", maximumFractionDigits: 6 }).format;

function figures({ started, taken, tokens, allTokens, cost, allCost }) {
  const known = (amount, isAll, text) => (isAll ? text(amount) : amount ? `≥ ${text(amount)}` : "unknown");
  return [
    started === null ? "" : new Date(started).toISOString().slice(0, 19).replace("T", " "),
    taken === null ? "" : taken < 1000 ? `${taken} ms` : `${(taken / 1000).toFixed(1)} s`,
    known(tokens, allTokens, number),
    known(cost, allCost, dollars),
  ].map((text) => tag("span", text));
}

// It is made once, so that a Run stays open while the list is sorted or filtered.
function rowOf(run) {
  if (run.row) return run.row;
  const ending = tag(`span.ending.${run.status}`, tag("bdi", run.ending));
  const request = userText("span.request", run.headline || run.id);
  run.row = tag("details.run", tag("summary.row", ending, request, ...figures(run)));
  run.row.dataset.status = run.status;
  if (runsById.get(run.id)[0] === run) run.row.id = run.id;
  run.row.addEventListener("toggle", () => fill(run));
  return run.row;
}

async function fill(run) {
  await unpacked;
  if (run.row.querySelector(".body")) return;
  const body = tag("div.body");
  body.innerHTML = textOf(run.body); // made by markup.py, which escaped all text
  body.prepend(linkBar(run));
  run.row.append(body);
}

// A group has a Run's figures, so that it is sorted and shown like one.
function totalsOf(members) {
  const sum = (field) => members.reduce((total, run) => total + run[field], 0);
  const first = members.reduce((a, b) => (a.number < b.number ? a : b));
  return {
    members,
    number: first.number,
    started: first.started,
    taken: members.some((run) => run.taken !== null) ? sum("taken") : null,
    tokens: sum("tokens"),
    allTokens: members.every((run) => run.allTokens),
    cost: sum("cost"),
    allCost: members.every((run) => run.allCost),
  };
}

// `size` counts the group's Runs that a filter hides, too.
function headingOf(totals, size) {
  const { members } = totals;
  const failures = members.filter((run) => run.status === "failure").length;
  const part = members.length < size ? `${number(members.length)} of ` : "";
  const count = tag("span", part + counted(size, "Run"));
  if (failures) count.append(", ", tag("span.failure", `${number(failures)} failed`));
  const name = members.find((run) => run.groupName)?.groupName ?? members[0].group;
  return tag("h3.row.group", count, userText("span", name), ...figures(totals));
}

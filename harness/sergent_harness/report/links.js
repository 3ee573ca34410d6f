// Links to Runs: "#run_3f2a" or "#3f2a", and "#run_3f2a/2" for the second record with that ID.

const notice = document.querySelector("#notice");
const OFFERED = 8;

function hashOf(run) {
  const records = runsById.get(run.id);
  return `#${encodeURIComponent(run.id)}${records.length > 1 ? `/${records.indexOf(run) + 1}` : ""}`;
}

const linkTo = (run, text) => Object.assign(tag("a", tag("bdi", text)), { href: hashOf(run) });

function linkBar(run) {
  const [button, output] = [tag("button", "Copy link"), tag("output.muted")];
  button.addEventListener("click", () => copy(new URL(hashOf(run), location.href).href, output));
  const records = runsById.get(run.id);
  const bar = tag("p.link", button, output);
  if (records.length > 1) {
    const place = records.indexOf(run);
    const others = tag("span.muted", `Record ${place + 1} of ${records.length} with this ID.`);
    if (place > 0) others.append(" ", linkTo(records[place - 1], "Earlier"));
    if (place < records.length - 1) others.append(" ", linkTo(records[place + 1], "Later"));
    bar.append(others);
  }
  return bar;
}

async function copy(address, output) {
  try {
    await navigator.clipboard.writeText(address);
    output.replaceChildren("Copied.");
  } catch {
    // A page served over plain HTTP, or shown in a frame, may not use the clipboard.
    output.replaceChildren("Copy this: ", tag("code", address));
    getSelection().selectAllChildren(output.lastChild);
  }
}

function idsStartingWith(start) {
  if (runsById.has(start)) return [start];
  const fits = (id) => id.startsWith(start) || id.slice(id.indexOf("_") + 1).startsWith(start);
  return [...runsById.keys()].filter(fits);
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a stray "%"
  }
}

async function followLink() {
  await unpacked;
  notice.replaceChildren();
  const [, written, place] = location.hash.match(/^#?(.*?)(?:\/(\d+))?$/);
  if (!written) return;
  const start = decoded(written);
  const ids = idsStartingWith(start);
  if (ids.length !== 1) return explain(start, ids);
  const records = runsById.get(ids[0]);
  const run = records[place - 1] ?? records[0];
  if (place > records.length) notice.append(`That Run has ${counted(records.length, "record")} here, and no record ${place}.`);
  reveal(run);
  await fill(run); // first, or a Run near the end could not be scrolled to the top
  run.row.open = true;
  run.row.querySelector("summary").focus({ preventScroll: true });
  run.row.scrollIntoView();
}

function explain(start, ids) {
  if (ids.length) {
    const links = ids.slice(0, OFFERED).flatMap((id) => [" ", linkTo(runsById.get(id)[0], id)]);
    notice.append(`${number(ids.length)} Runs have an ID that starts with `, userText("code", start), ":", ...links);
    if (ids.length > OFFERED) notice.append(` and ${number(ids.length - OFFERED)} more`);
  } else {
    notice.append("No Run listed here has an ID that starts with ", userText("code", start), ".");
    if (document.querySelector("#cut, #filtered")) notice.append(" It may be one that the report leaves out.");
  }
  notice.scrollIntoView({ block: "center" });
}

addEventListener("hashchange", followLink);
// A link to where the address already points changes no hash.
addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && followLink());
followLink();

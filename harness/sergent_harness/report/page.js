const runs = [...document.querySelectorAll(".run")];
const search = document.querySelector(".filter input");
const wanted = document.querySelector(".filter select");

function applyFilter() {
  const text = search.value.toLowerCase();
  for (const run of runs) {
    const fits = !wanted.value || run.dataset.status === wanted.value;
    run.hidden = !(fits && run.textContent.toLowerCase().includes(text));
  }
  const shown = runs.filter((run) => !run.hidden).length;
  document.querySelector(".filter output").textContent = `${shown} of ${runs.length} shown`;
}

function openLinkedRun() {
  const run = runs.find((each) => `#${each.id}` === location.hash);
  if (run) run.open = true;
}

search.addEventListener("input", applyFilter);
wanted.addEventListener("input", applyFilter);
addEventListener("hashchange", openLinkedRun);
applyFilter();
openLinkedRun();

// Pointing at a bar of the chart shows its figures, and picking one lists its Runs.

const readout = document.querySelector(".readout");
const hint = readout?.textContent;
const figureNames = [...document.querySelectorAll("#chart thead th")].map((head) => head.textContent);
const bars = document.querySelectorAll(".periods span");

function showFigures(row) {
  if (!row) return readout.replaceChildren(hint);
  const figures = [...row.cells].map((cell, place) =>
    cell.textContent ? tag("span", `${figureNames[place]} `, userText("b", cell.textContent)) : "",
  );
  readout.replaceChildren(...figures);
}

// The table has a row for each bar, and holds its figures.
document.querySelectorAll("#chart tbody tr").forEach((row, place) => {
  const bar = bars[place];
  const button = row.querySelector("button");
  const name = `${row.dataset.length} from ${button.textContent}`;
  const own = { row, name, mark, from: Number(row.dataset.from), until: Number(row.dataset.until) };
  function mark(isPicked) {
    bar.classList.toggle("picked", isPicked);
    button.setAttribute("aria-pressed", isPicked);
    showFigures(isPicked && row);
  }
  function pick() {
    setPeriod(period === own ? null : own);
    refresh();
  }
  bar.addEventListener("pointerenter", () => showFigures(row));
  bar.addEventListener("pointerleave", () => showFigures(period?.row));
  bar.addEventListener("click", pick);
  button.addEventListener("click", pick);
});

// Shows the value of the step that a pointer, a finger or the arrow keys have picked.
const MOVES = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity };
const picked = new Map(); // for each chart, the start of its step, which a refresh may move to the left

const stepsOf = (chart) => [...chart.querySelectorAll("rect")];

export function showReadings() {
  for (const chart of document.querySelectorAll(".chart svg")) {
    const steps = stepsOf(chart);
    const step = steps.find((each) => each.dataset.at === picked.get(chart));
    const reading = chart.parentNode.querySelector(".reading");
    for (const each of steps) each.classList.toggle("picked", each === step);
    reading.textContent = step?.textContent ?? reading.dataset.peak;
    chart.setAttribute("aria-valuenow", steps.indexOf(step ?? steps.at(-1)) + 1);
    chart.setAttribute("aria-valuetext", (step ?? steps.at(-1)).textContent);
  }
}

function pick(chart, index) {
  const steps = stepsOf(chart);
  picked.set(chart, steps[Math.min(Math.max(index, 0), steps.length - 1)].dataset.at);
  showReadings();
}

function onChart(type, handle) {
  addEventListener(type, (event) => {
    const chart = event.target.closest?.(".chart svg");
    if (chart) handle(chart, event);
  });
}

for (const type of ["pointerdown", "pointermove"]) {
  onChart(type, (chart, event) => {
    const box = chart.getBoundingClientRect();
    pick(chart, Math.floor(((event.clientX - box.left) / box.width) * stepsOf(chart).length));
  });
}

onChart("pointerout", (chart, event) => {
  if (event.pointerType === "mouse" && picked.delete(chart)) showReadings();
});

onChart("focusin", (chart) => picked.has(chart) || pick(chart, Infinity));

onChart("keydown", (chart, event) => {
  if (!(event.key in MOVES) || event.altKey || event.metaKey) return;
  event.preventDefault();
  pick(chart, chart.getAttribute("aria-valuenow") - 1 + MOVES[event.key]);
});

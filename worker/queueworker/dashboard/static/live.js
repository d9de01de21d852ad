// Keeps the page current. Every link and form also works without this script.
import { showReadings } from "./charts.js";
import { ask, isAsking } from "./question.js";
import { rememberPlace, returnToPlace, wouldMoveAim } from "./steady.js";

const INTERVAL = 3000;
const main = document.querySelector("main");
const toggle = document.getElementById("live");
let paused = sessionStorage.getItem("queueworker-paused") === "true";

// Changes only what differs, so that focus, scroll, typed text and opened details stay. A row is matched by its id,
// so that a focused button always belongs to the same job.
function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("[name=once]")) return; // keep the form's token, or a click before and one after a refresh would both act
  for (const name of old.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const key = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const spare = Map.groupBy(old.childNodes, key);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(key(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  pairs.forEach(([kept, node], index) => {
    if (kept) patch(kept, node);
    if (old.childNodes[index] !== (kept ?? node)) old.insertBefore(kept ?? node, old.childNodes[index] ?? null);
  });
}

function show(state = main.querySelector("#problem") ? "Reconnecting" : "Live") {
  if (paused) state = "Paused";
  toggle.textContent = toggle.dataset.state = state;
  toggle.hidden = !("live" in main.dataset);
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
  if (response.redirected) return location.reload(); // the session has ended
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (paused || isAsking()) return; // a refresh could change the form that the open question is about
  const fresh = page.querySelector("main");
  if (wouldMoveAim(main, (copy) => patch(copy, fresh.cloneNode(true)))) return show("Held");
  const focused = document.activeElement;
  patch(main, fresh);
  if (document.activeElement !== focused) focused.focus({ preventScroll: true }); // its row has moved
  document.title = page.title;
  showReadings();
  show();
}

async function tick() {
  if (!paused && !document.hidden && "live" in main.dataset && getSelection().type !== "Range") {
    await refresh().catch(() => show("Reconnecting"));
  }
  setTimeout(tick, INTERVAL);
}

addEventListener("submit", (event) => {
  if (event.target.dataset.ask && !isAsking()) {
    event.preventDefault();
    ask(event.target);
  } else if (event.target.method === "post") rememberPlace(event.target);
});

addEventListener("keydown", (event) => {
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.matches("input")) {
    event.preventDefault();
    search.select();
  }
});

// A reload should not repeat the notice of the last action, nor should the browser's Back button.
const address = new URL(location.href);
for (const key of ["done", "again"]) address.searchParams.delete(key);
history.replaceState(null, "", address);
addEventListener("pagehide", () => document.querySelector(".toast")?.remove());

if (toggle) {
  returnToPlace();
  showReadings();
  toggle.addEventListener("click", () => {
    sessionStorage.setItem("queueworker-paused", (paused = !paused));
    show();
  });
  show();
  setTimeout(tick, INTERVAL);
}

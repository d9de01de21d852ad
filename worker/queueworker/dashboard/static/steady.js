// Keeps a table's rows where the user is pointing, through a refresh and through an action.
const AIM = 60000; // a pointer that has rested for longer is not about to click
const PLACE = "queueworker-place";
let pointer;

addEventListener("pointermove", (event) => (pointer = { x: event.clientX, y: event.clientY, at: Date.now() }));
document.documentElement.addEventListener("pointerleave", () => (pointer = null));

// Tries the change on an unseen copy of `main`, and looks whether the row under the pointer is still in its place.
export function wouldMoveAim(main, change) {
  const aiming = pointer && Date.now() - pointer.at < AIM;
  const row = aiming && document.elementFromPoint(pointer.x, pointer.y)?.closest("main tbody tr");
  if (!row) return false;
  const copy = main.cloneNode(true);
  const twin = copy.querySelectorAll("tr")[[...main.querySelectorAll("tr")].indexOf(row)];
  Object.assign(copy.style, { position: "fixed", top: 0, width: `${main.offsetWidth}px`, visibility: "hidden" });
  main.after(copy);
  const [before, style] = [twin.getBoundingClientRect().top, copy.style.cssText];
  change(copy);
  copy.style.cssText = style;
  const moves = !twin.isConnected || Math.abs(twin.getBoundingClientRect().top - before) > 2;
  copy.remove();
  return moves;
}

export function rememberPlace(form) {
  const row = form.closest("tr");
  const place = { path: location.pathname, scroll: scrollY, row: row?.id, top: row?.getBoundingClientRect().top };
  sessionStorage.setItem(PLACE, JSON.stringify(place));
}

// An action ends in a new page, which would open at its top, and may have gained or lost a warning above the row.
export function returnToPlace() {
  const place = JSON.parse(sessionStorage.getItem(PLACE));
  sessionStorage.removeItem(PLACE);
  if (place?.path !== location.pathname) return;
  const row = place.row && document.getElementById(place.row);
  const scroll = row ? scrollY + row.getBoundingClientRect().top - place.top : place.scroll;
  if (scroll < 0) document.querySelector(".page").style.marginTop = `${-scroll}px`;
  if (scroll > 0) document.body.style.minHeight = `calc(100vh + ${scroll}px)`;
  scrollTo(0, scroll);
}

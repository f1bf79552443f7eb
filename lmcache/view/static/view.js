// Keeps a page up to date for as long as it says that it is unfinished. All else works without it.

const shown = new Map(regionsOf(document).map((region) => [region.id, region.innerHTML]));

function regionsOf(page) {
  return [...page.querySelectorAll("[data-live]")];
}

function replace(region, fresh) {
  const controls = () => [...region.querySelectorAll("a, input, button, select, summary")];
  const nameOf = (control) => [control.pathname, control.name, control.value, control.textContent].join();
  const focused = controls().filter((each) => each === document.activeElement).map(nameOf);
  const checked = controls().filter((each) => each.checked).map(nameOf);
  shown.set(region.id, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);
  controls().forEach((each) => checked.includes(nameOf(each)) && (each.checked = true));
  controls().find((each) => focused.includes(nameOf(each)))?.focus({ preventScroll: true });
}

function isInUse(region) {
  const selection = getSelection();
  const isSelected = !selection.isCollapsed && region.contains(selection.anchorNode);
  return isSelected || region.querySelector("select:focus");
}

async function update() {
  const reply = await fetch(location.href);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!reply.ok) return location.reload();  // It shows the error.
  const changed = regionsOf(page).filter((fresh) => shown.get(fresh.id) !== fresh.innerHTML);
  const pairs = changed.map((fresh) => [document.getElementById(fresh.id), fresh]);
  if (!pairs.some(([region]) => isInUse(region))) pairs.forEach((pair) => replace(...pair));
}

(async () => {
  while (document.querySelector("[data-unfinished]")) {
    await new Promise((wake) => setTimeout(wake, 1000));
    if (document.hidden) continue;
    document.getElementById("stopped").hidden = await update().then(() => true, () => false);
  }
})();

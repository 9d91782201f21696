"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const tip = document.getElementById("tip");
const REACH = 28;

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const order = (a, b) => {
    if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;
    if (a.dataset.value && b.dataset.value) return sign * (a.dataset.value - b.dataset.value);
    return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
  };
  const column = heading.cellIndex;
  body.append(...[...body.rows].sort((a, b) => order(a.cells[column], b.cells[column])));
}

function light(recipe) {
  for (const element of all(".lit")) element.classList.remove("lit");
  for (const element of all(`[data-recipe="${recipe}"]`)) element.classList.add("lit");
}

function hideTip() {
  tip.hidden = true;
  light(null);
}

// The nearest point answers, as a finger cannot hit a dot.
function showTip(event) {
  let nearest = null;
  let least = REACH;
  for (const mark of all(".mark", event.currentTarget)) {
    const box = mark.getBoundingClientRect();
    const distance = Math.hypot(
      box.x + box.width / 2 - event.clientX, box.y + box.height / 2 - event.clientY);
    if (distance <= least) [nearest, least] = [mark.parentNode, distance];
  }
  if (!nearest) return hideTip();
  light(nearest.dataset.recipe);
  tip.firstChild.textContent = nearest.dataset.name;
  tip.lastChild.textContent = nearest.dataset.details;
  tip.hidden = false;
  tip.style.left = 0;
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const above = event.clientY - tip.offsetHeight - 16;
  tip.style.left = `${Math.max(8, Math.min(event.clientX - tip.offsetWidth / 2, room))}px`;
  tip.style.top = `${above > 0 ? above : event.clientY + 20}px`;
}

// Each name takes the first free side of its point. One with no room is left to the tooltip.
function placeLabels(chart) {
  const frame = chart.getBoundingClientRect();
  const taken = all(".mark", chart).map((mark) => mark.getBoundingClientRect());
  const meets = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  for (const label of all(".label", chart).reverse()) {
    const gap = label.classList.contains("chosen") ? 12 : 7;
    const sides = [
      ["end", -gap, -gap + 2], ["end", -gap, 4], ["middle", 0, -gap - 3], ["start", gap, -gap + 2],
      ["start", gap, 4], ["start", gap, gap + 7], ["end", -gap, gap + 7], ["middle", 0, gap + 11],
    ];
    const fits = ([anchor, x, y]) => {
      label.setAttribute("text-anchor", anchor);
      label.setAttribute("x", x);
      label.setAttribute("y", y);
      const box = label.getBoundingClientRect();
      const inside = box.left >= frame.left && box.right <= frame.right && box.bottom <= frame.bottom;
      return inside && !taken.some((other) => meets(box, other));
    };
    if (label.classList.toggle("placed", sides.some(fits))) taken.push(label.getBoundingClientRect());
  }
}

for (const heading of all("th")) heading.addEventListener("click", () => sortBy(heading));
for (const row of all("tr[data-recipe]")) {
  row.addEventListener("pointerenter", () => light(row.dataset.recipe));
  row.addEventListener("pointerleave", () => light(null));
}
for (const figure of all("figure")) {
  figure.addEventListener("pointermove", showTip);
  figure.addEventListener("click", showTip);
  figure.addEventListener("mouseleave", hideTip);
}
addEventListener("scroll", hideTip);
const placeAll = () => all(".chart").forEach(placeLabels);
addEventListener("resize", placeAll);
placeAll();

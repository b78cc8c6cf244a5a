// Starts the page, and turns what the user does into changes of the view.

/** @type {Data} */
const data = JSON.parse(element("data").textContent ?? "");
const view = new View(data);
const timeline = /** @type {HTMLCanvasElement} */ (element("timeline"));
const flames = /** @type {HTMLCanvasElement} */ (element("flames"));
const searchBox = /** @type {HTMLInputElement} */ (element("search"));
const compareBox = /** @type {HTMLInputElement} */ (element("compare"));
const eventPicker = /** @type {HTMLSelectElement} */ (element("event"));
const containerPicker = /** @type {HTMLSelectElement} */ (element("container"));
const idleBox = /** @type {HTMLInputElement} */ (element("idle"));

const events = [...new Set(data.series.map(({ name }) => name))].map((name) => ({
  name,
  series: data.series.filter((series) => series.name === name),
}));
const ofThreads = data.series.filter(({ kind }) => kind === "running" || kind === "waiting");
if (new Set(ofThreads.map(({ kind }) => kind)).size > 1) events.push({ name: "wall clock", series: ofThreads });

/** @type {{start: number, isBaseline: boolean} | undefined} */
let drag;

/** @param {number} container */
function chooseContainer(container) {
  view.container = container;
  view.showContainers(chooseContainer);
  redraw();
}

/** Idle waits are one line, unless they are asked for or there is nothing else. */
function chooseEvent() {
  const all = events[eventPicker.selectedIndex]?.series ?? [];
  const idle = all.filter(({ isIdle }) => isIdle);
  const canHide = idle.length > 0 && idle.length < all.length;
  view.shown = canHide && !idleBox.checked ? all.filter(({ isIdle }) => !isIdle) : all;
  const { total, seconds } = view.tree.sums(idle, { from: 0, to: view.count }, 0);
  element("idle-choice").hidden = !canHide;
  element("idle-load").textContent = `Show ${View.number(view.rate(total[0], seconds))} idle ${view.unit}`;
  chooseContainer(view.container);
}

function redraw() {
  const comparing = view.baseline ? "Drag for another B, or with Shift for another A." : "Drag over the baseline, A.";
  element("hint").textContent = compareBox.checked ? comparing : "Drag over a range of time.";
  view.search = searchBox.value;
  view.showAll();
}

/**
 * @param {MouseEvent} event
 * @param {string} text
 */
function showTip({ clientX, clientY }, text) {
  const tip = Object.assign(element("tip"), { textContent: text, hidden: !text });
  tip.style.left = "0";
  tip.style.left = `${Math.min(clientX + 12, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${Math.min(clientY + 12, innerHeight - tip.offsetHeight)}px`;
}

/** @param {PointerEvent} event */
function dragTo({ clientX }) {
  if (!drag) return;
  const step = stepAt(timeline, clientX, view.count);
  const steps = { from: Math.min(drag.start, step), to: Math.max(drag.start, step) + 1 };
  view[drag.isBaseline ? "baseline" : "range"] = steps;
  view.showTimeline();
}

timeline.addEventListener("pointerdown", (event) => {
  const isBaseline = compareBox.checked && (event.shiftKey || !view.baseline);
  drag = { start: stepAt(timeline, event.clientX, view.count), isBaseline };
});
addEventListener("pointermove", dragTo);
addEventListener("pointerup", (event) => {
  if (!drag) return;
  dragTo(event);
  drag = undefined;
  redraw();
});
timeline.addEventListener("pointermove", (event) => {
  const step = stepAt(timeline, event.clientX, view.count);
  const busy = view.layers.filter(({ rates }) => rates[step] > 0);
  const lines = busy.map(({ name, rates }) => `${View.number(rates[step])} ${view.unit}: ${name}`);
  if (!data.recordedMs[step]) lines.push("not recorded");
  showTip(event, [view.time(step), ...lines].join("\n"));
});
flames.addEventListener("pointermove", (event) => {
  const box = boxAt(flames, view.boxes, event);
  showTip(event, box ? view.describe(box.node) : "");
});
for (const canvas of [timeline, flames]) {
  canvas.addEventListener("pointerleave", (event) => showTip(event, ""));
}
flames.addEventListener("click", (event) => {
  view.zoom = boxAt(flames, view.boxes, event)?.node ?? view.zoom;
  redraw();
});
element("functions").onclick = ({ target }) => {
  const name = /** @type {HTMLElement} */ (target).closest("tr")?.dataset.name ?? "";
  searchBox.value = searchBox.value === name ? "" : name;
  redraw();
};
searchBox.oninput = redraw;
compareBox.onchange = () => {
  view.baseline = undefined;
  redraw();
};
containerPicker.onchange = () => chooseContainer(Number(containerPicker.value));
eventPicker.onchange = idleBox.onchange = chooseEvent;
element("reset").onclick = () => {
  [searchBox.value, compareBox.checked] = ["", false];
  [view.range, view.baseline, view.zoom] = [undefined, undefined, 0];
  chooseContainer(0);
};
addEventListener("resize", redraw);

events.forEach(({ name }) => eventPicker.add(new Option(name)));
element("warnings").textContent = data.warnings.join(" ");
element("history").hidden = !data.isServed;
chooseEvent();

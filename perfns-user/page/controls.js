// Starts the page. Each control changes the address, and all that is shown follows from that.

/** @type {Data} */
const data = JSON.parse(element("data").textContent ?? "");
const tree = new Tree(data);
const [agent, timeline, flames, tables] = [Agent.of(data), new Timeline(chooseRange), new Flames(), new Tables(data)];
const [searchBox, compareBox, idleBox] = ["search", "compare", "idle"].map(
  (id) => /** @type {HTMLInputElement} */ (element(id)),
);
const [eventPicker, containerPicker] = ["event", "container"].map(
  (id) => /** @type {HTMLSelectElement} */ (element(id)),
);
const hasLongBlocks = data.blocks.length < data.steps.length;

/**
 * @param {number} since
 * @param {number} until
 * @param {boolean} wantsBaseline
 */
function chooseRange(since, until, wantsBaseline) {
  if (agent && !chosen("compare")) return agent.load(since, until);
  const [from, to] = [timeText(data, since), timeText(data, until)];
  const isBaseline = chosen("compare") && (wantsBaseline || !chosen("a-from"));
  const range = isBaseline ? { "a-from": from, "a-to": to } : { from, to };
  if (agent && hasLongBlocks) agent.loadCut(range);
  else choose({ ...range, follow: "" });
}

/** @param {View} view */
function hint(view) {
  if (data.isOfTotals !== null) return "";
  if (chosen("compare"))
    return view.a ? "Drag for another B, or with Shift for another A." : "Drag over the baseline, A.";
  if (agent) return "Drag to zoom in.";
  return `Drag over a range of time.${hasLongBlocks ? " For finer ranges, export a shorter time." : ""}`;
}

/** @param {View} view */
function showControls(view) {
  eventPicker.value = view.event;
  [compareBox.checked, idleBox.checked] = [chosen("compare") !== "", chosen("idle") !== ""];
  if (searchBox.value !== chosen("search")) searchBox.value = chosen("search");
  const names = new Set(
    [...tree.children[0].map((node) => tree.frame(node).name), chosen("container")].filter(Boolean),
  );
  containerPicker.replaceChildren(new Option("All", ""), ...[...names].sort().map((name) => new Option(name, name)));
  containerPicker.value = chosen("container");

  let idle = 0;
  view.idle.forEach(({ stacks }) => forEachCell(stacks, view.b.blocks, (_node, _detail, amount) => (idle += amount)));
  element("idle-choice").hidden = view.idle.length === 0;
  element("idle-load").textContent = `Show ${number(view.rate(idle, view.b.seconds))} idle ${view.unit}`;

  /** @type {Choice[]} */
  const filters = ["thread", "wait", "label"];
  const removers = filters.filter(chosen).map((choice) => {
    const button = withText("button", `${choice}: ${chosen(choice)} ✕`);
    button.onclick = () => choose({ [choice]: "" });
    return button;
  });
  element("filters").replaceChildren(...removers);
}

function show() {
  const view = new View(tree);
  agent?.update();
  showControls(view);
  element("range").textContent = (view.a ? `A, ${view.describe(view.a)}. B, ` : "") + view.describe(view.b);
  element("hint").textContent = hint(view);
  timeline.show(view);
  flames.show(view);
  tables.show(view);
}

searchBox.oninput = () => choose({ search: searchBox.value }, chosen("search") !== "");
compareBox.onchange = () => choose({ compare: compareBox.checked ? "yes" : "", "a-from": "", "a-to": "" });
idleBox.onchange = () => choose({ idle: idleBox.checked ? "yes" : "" });
containerPicker.onchange = () => choose({ container: containerPicker.value, zoom: "" });
eventPicker.onchange = () => choose({ event: eventPicker.value, wait: "", zoom: "" });
element("deselect").onclick = () => choose({ function: "", file: "" });
element("reset").onclick = () => {
  const all = [...new URLSearchParams(location.hash.slice(1)).keys()];
  choose(Object.fromEntries(all.map((choice) => [choice, ""])));
};
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  searchBox.focus();
});
addEventListener("hashchange", show);
addEventListener("resize", show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);

eventsOf(data).forEach(({ name }) => eventPicker.add(new Option(name, name)));
element("host").textContent = data.host;
document.title = ["perfns", data.host].filter(Boolean).join(" on ");
element("warnings").textContent = data.warnings.join(" ");
element("verdict").textContent = data.verdict.join("\n");
for (const id of ["timeline", "legend", "compare-choice"]) element(id).hidden = data.isOfTotals !== null;
show();

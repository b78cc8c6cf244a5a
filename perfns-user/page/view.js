// Shows what the user has chosen. A name reaches the document only as textContent.

/* exported View, element */
const CONTAINER_COLOURS = ["#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#76b7b2", "#edc948"];
const OTHERS_COLOUR = "#bab0ac";
/** @type {Record<string, number>} */
const HUES = { user: 38, kernel: 16, jit: 110, wait: 210 };
const MAX_FUNCTIONS = 100;

/** @param {string} id */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} textContent
 */
function withText(tag, textContent) {
  return Object.assign(document.createElement(tag), { textContent });
}

class View {
  /** @param {Data} data */
  constructor(data) {
    this.tree = new Tree(data);
    this.count = data.recordedMs.length;
    this.shown = data.series.slice(0, 1);
    /** The node of the only container to show, or 0. */
    this.container = 0;
    this.zoom = 0;
    this.search = "";
    /** @type {Steps | undefined} */
    this.range = undefined;
    /** @type {Steps | undefined} */
    this.baseline = undefined;
    /** @type {Layer[]} */
    this.layers = [];
    /** @type {Box[]} */
    this.boxes = [];
    this.sums = this.tree.sums([], { from: 0, to: 0 }, 0);
    /** @type {Sums | undefined} */
    this.baselineSums = undefined;
  }

  get unit() {
    const kinds = this.shown.map((series) => series.kind);
    if (kinds.includes("bytes")) return "MiB a second";
    if (kinds.includes("resident") || kinds.includes("level")) return "MiB";
    if (kinds.includes("tasks")) return "tasks";
    return kinds.includes("waiting") ? "threads" : kinds.includes("count") ? "a second" : "cores";
  }

  /**
   * @param {number} amount
   * @param {number} seconds
   */
  rate(amount, seconds) {
    const scale = this.unit.startsWith("MiB") ? 2 ** 20 : this.unit === "a second" ? 1 : 1e9;
    return seconds && amount / (this.shown[0]?.kind === "resident" ? 1 : seconds) / scale;
  }

  /** @param {number} rate */
  static number(rate) {
    const isLarge = Math.abs(rate) >= 1000;
    return isLarge ? rate.toLocaleString("en", { notation: "compact" }) : rate.toFixed(Math.abs(rate) < 10 ? 3 : 1);
  }

  /** @param {number} step */
  time(step) {
    const { startMs, stepMs, hasWallClock } = this.tree.data;
    const date = new Date(startMs + step * stepMs);
    if (!hasWallClock) return `${((startMs + step * stepMs) / 1000).toFixed(2)} s`;
    const isLong = this.count * stepMs > 6 * 3600e3;
    const day = isLong ? date.toLocaleDateString("en", { month: "short", day: "numeric" }) : "";
    const fraction = stepMs < 1000 ? `.${String(date.getMilliseconds()).padStart(3, "0")}` : "";
    return `${day} ${date.toTimeString().slice(0, 8)}${fraction}`.trim();
  }

  /** @param {(container: number) => void} choose */
  showContainers(choose) {
    const all = this.tree.byContainer(this.shown);
    const name = (/** @type {number} */ node) => this.tree.frame(node).name;
    const picker = /** @type {HTMLSelectElement} */ (element("container"));
    if (!all.some(([node]) => node === this.container)) this.container = 0;
    picker.replaceChildren(new Option("All", "0"));
    all.forEach(([node]) => picker.add(new Option(name(node), String(node))));
    picker.value = String(this.container);
    element("legend").replaceChildren();
    this.layers = [];
    all.forEach(([node, amounts], rank) => {
      const colour = CONTAINER_COLOURS[rank] ?? OTHERS_COLOUR;
      if (rank < CONTAINER_COLOURS.length) {
        const button = element("legend").appendChild(withText("button", name(node)));
        button.style.borderColor = colour;
        button.onclick = () => choose(this.container === node ? 0 : node);
      }
      if (this.container && this.container !== node) return;
      // In less time than a sample stands for, one sample would be many cores.
      const { recordedMs, stepMs, sampleMs } = this.tree.data;
      const least = Math.min(sampleMs, stepMs);
      const rates = recordedMs.map((ms, step) => this.rate(amounts[step], Math.max(ms, least) / 1000));
      const others = this.layers[CONTAINER_COLOURS.length];
      if (!others) return void this.layers.push({ name: name(node), colour, rates });
      others.name = "others";
      rates.forEach((rate, step) => (others.rates[step] += rate));
    });
  }

  showTimeline() {
    /** @type {[string, Steps][]} */
    const ranges = [];
    if (this.baseline) ranges.push(["A", this.baseline]);
    if (this.range) ranges.push([this.baseline ? "B" : "", this.range]);
    const recorded = this.tree.data.recordedMs.map((ms) => ms / this.tree.data.stepMs);
    const axes = { recorded, time: this.time.bind(this), rate: View.number };
    drawTimeline(/** @type {HTMLCanvasElement} */ (element("timeline")), this.layers, ranges, axes);
  }

  showAll() {
    const { tree, baseline } = this;
    const range = this.range ?? { from: 0, to: this.count };
    const sums = (this.sums = tree.sums(this.shown, range, this.container));
    this.baselineSums = baseline && tree.sums(this.shown, baseline, this.container);
    const describe = (/** @type {Steps} */ { from, to }, /** @type {Sums} */ { total, seconds }) =>
      `${this.time(from)} to ${this.time(to)}: ` +
      (seconds ? `${View.number(this.rate(total[0], seconds))} ${this.unit}` : "not recorded");
    const before = baseline && this.baselineSums ? `A, ${describe(baseline, this.baselineSums)}. B, ` : "";
    element("range").textContent = before + describe(range, sums);

    const wanted = this.search.toLowerCase();
    const isMatch = tree.data.frames.map(
      ({ name, file }) => wanted !== "" && `${name} ${file}`.toLowerCase().includes(wanted),
    );
    element("matches").textContent = wanted && `${this.share(tree.matching(sums, isMatch))} of stacks match`;
    while (this.zoom && !sums.total[this.zoom]) this.zoom = tree.data.parents[this.zoom];
    element("zoomed").textContent = this.zoom ? `zoomed to ${tree.frame(this.zoom).name}` : "click to zoom";
    const colour = (/** @type {number} */ node) =>
      isMatch[tree.data.nodeFrames[node]] ? "#e58ae5" : this.colour(node);
    const canvas = /** @type {HTMLCanvasElement} */ (element("flames"));
    this.boxes = drawFlames(canvas, tree, sums.total, this.zoom, colour);
    this.showFunctions(isMatch);
    this.showTimeline();
  }

  /** @param {number} amount */
  share(amount) {
    return `${((100 * amount) / (this.sums.total[0] || 1)).toFixed(1)}%`;
  }

  /** @param {number} node */
  colour(node) {
    if (this.baselineSums) {
      const [a, b] = [this.baselineSums, this.sums].map((sums) => this.rate(sums.total[node], sums.seconds));
      const change = (b - a) / (Math.max(a, b) || 1);
      return `hsl(${change > 0 ? 5 : 215} 85% ${94 - 26 * Math.abs(change)}%)`;
    }
    const hue = HUES[this.tree.frame(node).kind];
    const shade = (this.tree.data.nodeFrames[node] * 7) % 13;
    return hue === undefined ? "#d9dee7" : `hsl(${hue + shade} 75% ${68 + shade}%)`;
  }

  /** @param {number} node */
  describe(node) {
    const { name, file } = this.tree.frame(node);
    const amount = (/** @type {Sums} */ { total, seconds }) => View.number(this.rate(total[node], seconds));
    const before = this.baselineSums ? `, and ${amount(this.baselineSums)} in A` : "";
    const load = `${this.share(this.sums.total[node])}, ${amount(this.sums)} ${this.unit}${before}`;
    return [name, file, load].filter(Boolean).join("\n");
  }

  /** @param {boolean[]} isMatch By frame. */
  showFunctions(isMatch) {
    const { frames } = this.tree.data;
    const [b, a] = [this.sums, this.baselineSums].map((sums) => sums && this.tree.byFunction(sums));
    if (!b) return;
    const own = (/** @type {Sums} */ sums, /** @type {number} */ frame) => this.rate(sums.own[frame], sums.seconds);
    const change = (/** @type {number} */ frame) => own(b, frame) - (a ? own(a, frame) : 0);
    const isListed = (/** @type {number} */ frame) =>
      frames[frame].file !== "" && (this.search ? isMatch[frame] && b.total[frame] > 0 : change(frame) !== 0);
    const listed = [...frames.keys()].filter(isListed);
    listed.sort((x, y) => Math.abs(change(y)) - Math.abs(change(x)) || b.total[y] - b.total[x]);

    const table = /** @type {HTMLTableElement} */ (element("functions"));
    table.replaceChildren();
    const titles = a ? [`A ${this.unit}`, `B ${this.unit}`, "Change"] : ["Self", `Self ${this.unit}`, "Total"];
    table.createTHead().insertRow().append(...[...titles, "Function"].map((title) => withText("th", title)));
    const body = table.createTBody();
    for (const frame of listed.slice(0, MAX_FUNCTIONS)) {
      const { name, file } = frames[frame];
      const signed = (change(frame) > 0 ? "+" : "") + View.number(change(frame));
      const numbers = a
        ? [View.number(own(a, frame)), View.number(own(b, frame)), signed]
        : [this.share(b.own[frame]), View.number(own(b, frame)), this.share(b.total[frame])];
      const [row, label] = [body.insertRow(), withText("td", `${name} `)];
      label.appendChild(withText("span", file.slice(file.lastIndexOf("/") + 1))).className = "quiet";
      label.title = `${name}\n${file}`;
      row.dataset.name = name;
      row.append(...numbers.map((number) => withText("td", number)), label);
    }
  }
}

// Works out what the choices in the address leave of the data. It draws nothing.

/**
 * @typedef {Sums & {blocks: Span, seconds: number, zoomed: Sums, functions: Sums, containers: Float64Array,
 *   threads: Float64Array, waits: Float64Array, details: Float64Array}} Side
 *   The sums of one stretch of time: by node, by node within the zoom, and then as each field says.
 *   Containers and waits go by frame. Those two and threads ignore their own filter.
 */

/* exported View, eventsOf */

/** @param {Data} data */
function eventsOf({ series: all }) {
  const names = [...new Set(all.map(({ name }) => name))];
  const events = names.map((name) => ({ name, series: all.filter((series) => series.name === name) }));
  const series = all.filter(({ kind }) => kind === "running" || kind === "waiting");
  return new Set(series.map(({ kind }) => kind)).size > 1 ? [...events, { name: "wall clock", series }] : events;
}

class View {
  /** @param {Tree} tree */
  constructor(tree) {
    const { data } = tree;
    this.tree = tree;
    this.data = data;
    const events = eventsOf(data);
    const event = events.find(({ name }) => name === chosen("event")) ?? events[0];
    this.event = event?.name ?? "";
    // Idle waits are one line, unless they are asked for or there is nothing else.
    const all = event?.series ?? [];
    this.idle = all.some(({ isIdle }) => !isIdle) ? all.filter(({ isIdle }) => isIdle) : [];
    this.shown = chosen("idle") ? all : all.filter((series) => !this.idle.includes(series));

    this.zoom = chosen("zoom") ? Math.max(0, tree.keys.indexOf(parseInt(chosen("zoom"), 36))) : 0;
    const wanted = chosen("search").toLowerCase();
    /** By frame. */
    this.isMatch = data.frames.map(
      ({ name, file }) => wanted !== "" && `${name} ${file}`.toLowerCase().includes(wanted),
    );
    const [name, file] = [chosen("function"), chosen("file")];
    /** The frame that is looked at, or -1. */
    this.selected = name ? data.frames.findIndex((frame) => frame.name === name && frame.file === file) : -1;

    const isOfTwo = data.isOfTotals !== null;
    this.range = isOfTwo ? { from: 1, to: 2 } : this.blocksOf("from", "to");
    const baseline = isOfTwo ? { from: 0, to: 1 } : chosen("compare") ? this.blocksOf("a-from", "a-to") : undefined;
    this.b = this.side(this.range ?? { from: 0, to: data.blocks.length });
    this.a = baseline && this.side(baseline);
    /** A and B, or B alone. */
    this.sides = this.a ? [this.a, this.b] : [this.b];
  }

  /**
   * @param {Choice} start
   * @param {Choice} end
   * @returns {Span | undefined} The blocks that lie mostly in that time, or else the one at its middle.
   */
  blocksOf(start, end) {
    const [{ blocks }, since, until] = [this.data, timeOf(chosen(start)), timeOf(chosen(end))];
    const before = (/** @type {number} */ ms) => blocks.filter(([from, to]) => (from + to) / 2 < ms).length;
    if (before(since) < before(until)) return { from: before(since), to: before(until) };
    const from = blocks.findIndex(([from, to]) => from <= (since + until) / 2 && (since + until) / 2 < to);
    return from < 0 ? undefined : { from, to: from + 1 };
  }

  /**
   * @param {Span} blocks
   * @returns {Side}
   */
  side(blocks) {
    const { tree, data } = this;
    const [container, thread, wait, label] = [chosen("container"), chosen("thread"), chosen("wait"), chosen("label")];
    const inZoom = tree.below((node) => node === this.zoom);
    const [own, zoomed] = [new Float64Array(tree.size), new Float64Array(tree.size)];
    const [containers, waits] = [new Float64Array(data.frames.length), new Float64Array(data.frames.length)];
    const [threads, details] = [new Float64Array(data.threads.length), new Float64Array(data.details.length)];
    for (const { stacks } of this.shown) {
      forEachCell(stacks, blocks, (node, detail, amount) => {
        const [top, ownThread] = [tree.containerOf[node], data.details[detail].thread];
        const inContainer = !container || tree.frame(top).name === container;
        const inThread = !thread || data.threads[ownThread] === thread;
        if (label && !data.details[detail].labels.includes(label)) return;
        const inWait = !wait || tree.frame(node).name === wait;
        if (inContainer && inThread && inWait) own[node] += amount;
        if (inThread && inWait) containers[data.nodeFrames[top]] += amount;
        if (!inZoom[node] || !inContainer) return;
        if (inWait) threads[ownThread] += amount;
        if (inThread && tree.frame(node).kind === "wait") waits[data.nodeFrames[node]] += amount;
        if (!inThread || !inWait) return;
        zoomed[node] += amount;
        details[detail] += amount;
      });
    }
    const seconds = data.blocks.slice(blocks.from, blocks.to).reduce((sum, block) => sum + block[2], 0) / 1000;
    const within = tree.withTotals(zoomed);
    const functions = tree.byFunction(within);
    return { ...tree.withTotals(own), blocks, seconds, zoomed: within, functions, containers, threads, waits, details };
  }

  get unit() {
    const has = (/** @type {string} */ kind) => this.shown.some((series) => series.kind === kind);
    if (has("resident") || has("level")) return "MiB";
    if (this.data.isOfTotals) return has("bytes") ? "MiB" : has("count") ? "events" : "s";
    if (has("bytes")) return "MiB a second";
    return has("tasks") ? "tasks" : has("waiting") ? "threads" : has("count") ? "a second" : "cores";
  }

  /**
   * @param {number} amount
   * @param {number} seconds
   * @returns {number} In the unit.
   */
  rate(amount, seconds) {
    const kind = this.shown[0]?.kind;
    const scale = kind === "count" ? 1 : kind === "bytes" || kind === "resident" || kind === "level" ? 2 ** 20 : 1e9;
    return seconds && amount / (kind === "resident" || this.data.isOfTotals ? 1 : seconds) / scale;
  }

  /**
   * @param {(side: Side) => number} amount
   * @returns {number[]} A's rate and B's, or B's alone.
   */
  rates(amount) {
    return this.sides.map((side) => this.rate(amount(side), side.seconds));
  }

  /** @param {number} amount Of B, within the zoom. */
  share(amount) {
    return `${((100 * amount) / (this.b.zoomed.total[0] || 1)).toFixed(1)}%`;
  }

  /**
   * @param {number} ms
   * @param {boolean} [isBrief] It follows a time of the same day.
   */
  time(ms, isBrief = false) {
    const [from, to] = this.data.steps[0] ?? [0, 1000];
    const text = isBrief ? clockTime : dateAndTime;
    return this.data.hasWallClock ? text(ms, Math.min(to - from, 1000)) : `${(ms / 1000).toFixed(2)} s`;
  }

  /** @param {Side} side */
  describe({ blocks, total, seconds }) {
    const load = seconds ? `${number(this.rate(total[0], seconds))} ${this.unit}` : "not recorded";
    if (this.data.isOfTotals !== null || blocks.to === 0) return load;
    const [from, to] = [this.data.blocks[blocks.from][0], this.data.blocks[blocks.to - 1][1]];
    const isOneDay = new Date(from).toDateString() === new Date(to).toDateString();
    return `${this.time(from)} to ${this.time(to, isOneDay)}: ${load}`;
  }
}

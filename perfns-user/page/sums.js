// Adds the page's data up for a range of steps. It draws nothing.

/**
 * @typedef {{name: string, file: string, kind: string}} Frame
 * @typedef {{name: string, kind: "running" | "waiting" | "tasks" | "count" | "bytes" | "resident" | "level",
 *   isIdle: boolean, unit: number,
 *   ends: number[], nodes: number[], amounts: number[]}} Series
 *   Each step's cells end at `ends[step]`. An amount times `unit` is nanoseconds, a count, bytes,
 *   or for a level bytes times seconds.
 * @typedef {{frames: Frame[], parents: number[], nodeFrames: number[], series: Series[],
 *   startMs: number, stepMs: number, recordedMs: number[], sampleMs: number,
 *   hasWallClock: boolean, isServed: boolean, warnings: string[]}} Data
 *   Node 0 is the root, its children are containers, and a node comes after its parent.
 * @typedef {{from: number, to: number}} Steps
 * @typedef {{own: Float64Array, total: Float64Array, seconds: number}} Sums
 */

/* exported Tree */
class Tree {
  /** @param {Data} data */
  constructor(data) {
    const { parents, nodeFrames } = data;
    this.data = data;
    this.size = parents.length;
    /** @type {number[][]} */
    this.children = parents.map(() => []);
    this.containerOf = new Int32Array(this.size);
    for (let node = 1; node < this.size; node++) {
      this.children[parents[node]].push(node);
      this.containerOf[node] = this.containerOf[parents[node]] || node;
    }
    // A recursive function counts once in a stack.
    this.isRepeat = new Uint8Array(this.size);
    const depths = new Int32Array(data.frames.length);
    const pending = [0];
    for (let node = pending.pop(); node !== undefined; node = pending.pop()) {
      if (node < 0) {
        depths[nodeFrames[~node]]--;
        continue;
      }
      this.isRepeat[node] = Number(depths[nodeFrames[node]]++ > 0);
      pending.push(~node);
      this.children[node].forEach((child) => pending.push(child));
    }
  }

  /** @param {number} node */
  frame(node) {
    return this.data.frames[this.data.nodeFrames[node]];
  }

  /**
   * @param {Series[]} shown
   * @param {Steps} steps
   * @param {(step: number, node: number, amount: number) => void} visit
   */
  forEachCell(shown, { from, to }, visit) {
    for (const { ends, nodes, amounts, unit } of shown) {
      for (let step = from, cell = ends[from - 1] ?? 0; step < to; step++) {
        for (; cell < ends[step]; cell++) visit(step, nodes[cell], amounts[cell] * unit);
      }
    }
  }

  /** @param {Steps} steps */
  seconds({ from, to }) {
    return this.data.recordedMs.slice(from, to).reduce((sum, ms) => sum + ms, 0) / 1000;
  }

  /**
   * @param {Series[]} shown
   * @param {Steps} steps
   * @param {number} container Its node, or 0 for all.
   * @returns {Sums} By node.
   */
  sums(shown, steps, container) {
    const own = new Float64Array(this.size);
    this.forEachCell(shown, steps, (_, node, amount) => {
      if (!container || this.containerOf[node] === container) own[node] += amount;
    });
    const total = own.slice();
    for (let node = this.size - 1; node > 0; node--) total[this.data.parents[node]] += total[node];
    return { own, total, seconds: this.seconds(steps) };
  }

  /**
   * @param {Sums} sums
   * @returns {Sums} By frame. A wait is the own time of the function that waited.
   */
  byFunction({ own, total, seconds }) {
    const { frames, nodeFrames, parents } = this.data;
    const sums = { own: new Float64Array(frames.length), total: new Float64Array(frames.length) };
    for (let node = 1; node < this.size; node++) {
      sums.own[nodeFrames[this.frame(node).kind === "wait" ? parents[node] : node]] += own[node];
      if (!this.isRepeat[node]) sums.total[nodeFrames[node]] += total[node];
    }
    return { ...sums, seconds };
  }

  /**
   * @param {Series[]} shown
   * @returns {[number, Float64Array][]} Each container's node and steps, the busiest first.
   */
  byContainer(shown) {
    const count = this.data.recordedMs.length;
    /** @type {Map<number, Float64Array>} */
    const all = new Map();
    this.forEachCell(shown, { from: 0, to: count }, (step, node, amount) => {
      let steps = all.get(this.containerOf[node]);
      if (!steps) all.set(this.containerOf[node], (steps = new Float64Array(count + 1)));
      steps[step] += amount;
      steps[count] += amount;
    });
    return [...all].sort((a, b) => b[1][count] - a[1][count]);
  }

  /**
   * @param {Sums} sums
   * @param {boolean[]} isMatch By frame.
   * @returns {number} The amount of the stacks that have a match.
   */
  matching({ own }, isMatch) {
    const hasMatch = new Uint8Array(this.size);
    let sum = 0;
    for (let node = 1; node < this.size; node++) {
      hasMatch[node] = hasMatch[this.data.parents[node]] | +isMatch[this.data.nodeFrames[node]];
      sum += hasMatch[node] * own[node];
    }
    return sum;
  }
}

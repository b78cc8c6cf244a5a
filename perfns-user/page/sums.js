// Adds the page's data up. It draws nothing.

/**
 * @typedef {{name: string, file: string, kind: string}} Frame
 * @typedef {{unit: number, ends: number[], nodes: number[], details: number[], amounts: number[]}} Cells
 *   The cells of each stretch of time end at `ends[stretch]`. An amount times `unit` is nanoseconds,
 *   a count, bytes, or for a level bytes times seconds.
 * @typedef {{name: string, kind: "running" | "waiting" | "tasks" | "count" | "bytes" | "resident" | "level",
 *   isIdle: boolean, stacks: Cells, loads: Cells}} Series
 *   Its stacks go by block. Its loads go by step, which can be much shorter, and their nodes are containers.
 * @typedef {[number, number, number]} Stretch Its start, its end, and how much of it was recorded, in ms.
 * @typedef {{ms: number, kind: string, container: string, text: string}} Mark
 * @typedef {{frames: Frame[], parents: number[], nodeFrames: number[], threads: string[],
 *   details: {thread: number, line: [number, string] | null, labels: string[]}[], series: Series[], blocks: Stretch[],
 *   steps: Stretch[], marks: Mark[], sampleMs: number, hasWallClock: boolean, host: string,
 *   served: [number, number] | null, isOfTotals: boolean | null, verdict: string[], warnings: string[]}} Data
 *   Node 0 is the root, its children are containers, and a node comes after its parent.
 * @typedef {{from: number, to: number}} Span Some blocks or steps, without the one at `to`.
 * @typedef {{own: Float64Array, total: Float64Array}} Sums
 */

/* exported Tree, forEachCell */

/**
 * @param {Cells} cells
 * @param {Span} span
 * @param {(node: number, detail: number, amount: number, stretch: number) => void} visit
 */
function forEachCell({ ends, nodes, details, amounts, unit }, { from, to }, visit) {
  for (let stretch = from, cell = ends[from - 1] ?? 0; stretch < to; stretch++) {
    for (; cell < ends[stretch]; cell++) visit(nodes[cell], details[cell], amounts[cell] * unit, stretch);
  }
}

class Tree {
  /** @param {Data} data */
  constructor(data) {
    const { parents, nodeFrames, frames } = data;
    this.data = data;
    this.size = parents.length;
    /** @type {number[][]} */
    this.children = parents.map(() => []);
    this.containerOf = new Int32Array(this.size);
    /** A node's stands for its whole path, so it names the same node in another stretch of time. */
    this.keys = new Uint32Array(this.size);
    const frameKeys = frames.map(({ name, file }) => String(hashOf(`${name}\n${file}`)));
    for (let node = 1; node < this.size; node++) {
      this.children[parents[node]].push(node);
      this.containerOf[node] = this.containerOf[parents[node]] || node;
      this.keys[node] = hashOf(frameKeys[nodeFrames[node]], this.keys[parents[node]]);
    }
    // A recursive function counts once in a stack.
    this.isRepeat = new Uint8Array(this.size);
    const depths = new Int32Array(frames.length);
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
   * @param {(node: number) => boolean} isIt
   * @returns {Uint8Array} By node, whether it or one of its callers is such a one.
   */
  below(isIt) {
    const flags = new Uint8Array(this.size);
    for (let node = 0; node < this.size; node++) flags[node] = flags[this.data.parents[node]] | +isIt(node);
    return flags;
  }

  /**
   * @param {Float64Array} own By node.
   * @returns {Sums} By node.
   */
  withTotals(own) {
    const total = own.slice();
    for (let node = this.size - 1; node > 0; node--) total[this.data.parents[node]] += total[node];
    return { own, total };
  }

  /**
   * @param {Sums} sums By node.
   * @returns {Sums} By frame. A wait is the own time of the function that waited.
   */
  byFunction({ own, total }) {
    const { frames, nodeFrames, parents } = this.data;
    const sums = { own: new Float64Array(frames.length), total: new Float64Array(frames.length) };
    for (let node = 1; node < this.size; node++) {
      sums.own[nodeFrames[this.frame(node).kind === "wait" ? parents[node] : node]] += own[node];
      if (!this.isRepeat[node]) sums.total[nodeFrames[node]] += total[node];
    }
    return sums;
  }

  /**
   * @param {Sums} sums By node.
   * @param {number} frame
   * @returns {{callers: Float64Array, callees: Float64Array}} By frame, over all the places where it is.
   */
  neighbours({ total }, frame) {
    const { frames, nodeFrames, parents } = this.data;
    const [callers, callees] = [new Float64Array(frames.length), new Float64Array(frames.length)];
    for (let node = 1; node < this.size; node++) {
      if (this.isRepeat[node]) continue;
      if (nodeFrames[node] === frame) callers[nodeFrames[parents[node]]] += total[node];
      if (nodeFrames[parents[node]] === frame) callees[nodeFrames[node]] += total[node];
    }
    return { callers, callees };
  }
}

// The flame graph, with the outermost frames on top.

/** @typedef {{node: number, x: number, width: number, depth: number}} Box */

/* exported Flames */

/** Browsers draw nothing on a canvas that is much higher. */
const MAX_ROWS = 400;
/** @type {Record<string, [number, number, string]>} The hue, the saturation and the meaning of each kind of frame. */
const FRAME_KINDS = {
  user: [38, 75, "native code"],
  jit: [110, 55, "a runtime's code"],
  kernel: [10, 75, "kernel"],
  stripped: [45, 25, "no symbols"],
  wait: [205, 75, "wait"],
};
const MATCH_COLOUR = "#e58ae5";
/** The labels of all boxes are dark, in both colour schemes. */
const LABEL_COLOUR = "#1d2430";

/** @param {number} change From -1, for what has gone, to 1. */
function changeColour(change) {
  return `hsl(${change > 0 ? 5 : 215} ${85 * Math.min(1, 4 * Math.abs(change))}% ${88 - 22 * Math.abs(change)}%)`;
}

class Flames {
  constructor() {
    this.canvas = /** @type {HTMLCanvasElement} */ (element("flames"));
    /** @type {View | undefined} */
    this.view = undefined;
    /** @type {Box[]} */
    this.boxes = [];
    /** The node that the keyboard is at. */
    this.cursor = -1;
    const { canvas } = this;
    canvas.addEventListener("pointermove", (event) => showTip(event, this.describe(this.boxAt(event)?.node)));
    canvas.addEventListener("pointerleave", (event) => showTip(event, ""));
    canvas.addEventListener("click", (event) => this.zoomTo(this.boxAt(event)?.node));
    canvas.addEventListener("keydown", (event) => this.press(event));
    canvas.addEventListener("blur", () => this.moveTo(undefined));
  }

  /** @param {number | undefined} node */
  zoomTo(node) {
    if (node === undefined || !this.view) return;
    const { tree } = this.view;
    const { name, file } = tree.frame(node);
    choose({ zoom: node ? tree.keys[node].toString(36) : "", function: file && name, file });
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const here = this.boxes.find(({ node }) => node === this.cursor) ?? this.boxes[0];
    const parents = this.view?.data.parents ?? [];
    const row = this.boxes.filter(({ depth }) => depth === here.depth);
    /** @type {Record<string, Box | undefined>} */
    const moves = {
      ArrowUp: this.boxes.find(({ node }) => node === parents[here.node]),
      ArrowDown: this.boxes.find(({ node }) => node > 0 && parents[node] === here.node),
      ArrowLeft: row[row.indexOf(here) - 1],
      ArrowRight: row[row.indexOf(here) + 1],
    };
    if (event.key === "Enter" || event.key === "Escape") return this.zoomTo(event.key === "Enter" ? here.node : 0);
    if (!(event.key in moves)) return;
    event.preventDefault();
    this.moveTo(moves[event.key] ?? here);
  }

  /** @param {Box | undefined} box */
  moveTo(box) {
    this.cursor = box?.node ?? -1;
    this.draw();
    const { left, top } = this.canvas.getBoundingClientRect();
    showTip(
      { clientX: left + (box?.x ?? 0), clientY: top + ((box?.depth ?? 0) + 0.5) * ROW_HEIGHT },
      this.describe(box?.node),
    );
  }

  /** @param {MouseEvent} event */
  boxAt({ clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    const [x, depth] = [clientX - left, Math.floor((clientY - top) / ROW_HEIGHT)];
    return this.boxes.find((box) => box.depth === depth && box.x <= x && x < box.x + box.width);
  }

  /** @param {number | undefined} node */
  describe(node) {
    const { view } = this;
    if (!view || node === undefined) return "";
    const { name, file, kind } = view.tree.frame(node);
    const rates = view.rates(({ total }) => total[node]).map(number);
    const share = ((100 * view.b.total[node]) / (view.b.total[0] || 1)).toFixed(1);
    const load = view.a ? `${rates[0]} ${view.unit} in A, and ${rates[1]} in B` : `${share}%, ${rates[0]} ${view.unit}`;
    const advice =
      kind === "stripped" && "The file has no symbols here: install its debug package, or give --symbol-dir.";
    return [name, file, load, advice].filter(Boolean).join("\n");
  }

  /** @param {View} view */
  show(view) {
    this.view = view;
    const { tree, zoom } = view;
    // In a comparison both sides take room, so that what has gone can still be seen.
    const weight = (/** @type {number} */ node) => view.rates(({ total }) => total[node]).reduce((a, b) => a + b);
    const path = [zoom];
    while (path[0] !== 0) path.unshift(view.data.parents[path[0]]);
    const [full, whole] = [this.canvas.clientWidth, weight(zoom)];
    const boxes = path.slice(-MAX_ROWS / 2).map((node, depth) => ({ node, x: 0, width: full, depth }));
    for (let next = boxes.length - 1; next < boxes.length && boxes[next].depth < MAX_ROWS; next++) {
      let { x } = boxes[next];
      const children = tree.children[boxes[next].node].map((node) => ({ node, width: (weight(node) / whole) * full }));
      for (const { node, width } of children.filter(({ width }) => width > 0.5).sort((a, b) => b.width - a.width)) {
        boxes.push({ node, x, width, depth: boxes[next].depth + 1 });
        x += width;
      }
    }
    this.boxes = boxes;
    element("zoomed").textContent = zoom ? `zoomed to ${tree.frame(zoom).name}` : "click to zoom";
    this.showKey(view);
    this.draw();
  }

  /** @param {View} view */
  showKey(view) {
    const kinds = [...new Set(this.boxes.map(({ node }) => view.tree.frame(node).kind))].filter(
      (kind) => kind in FRAME_KINDS,
    );
    const meanings = view.a
      ? [
          [changeColour(1), "more in B"],
          [changeColour(-1), "less in B"],
          ["transparent", "widths are A's and B's together"],
        ]
      : kinds.map((kind) => [`hsl(${FRAME_KINDS[kind][0]} ${FRAME_KINDS[kind][1]}% 72%)`, FRAME_KINDS[kind][2]]);
    if (chosen("search") || view.selected >= 0) meanings.push([MATCH_COLOUR, "chosen"]);
    const keys = meanings.map(([colour, meaning]) => {
      const key = withText("span", meaning, "key quiet");
      key.style.borderColor = colour;
      return key;
    });
    element("flame-key").replaceChildren(...keys);
  }

  /**
   * @param {View} view
   * @param {number} node
   */
  static colour(view, node) {
    const frame = view.data.nodeFrames[node];
    if (view.isMatch[frame] || frame === view.selected) return MATCH_COLOUR;
    if (view.a) {
      const [a, b] = view.rates(({ total }) => total[node]);
      return changeColour((b - a) / (Math.max(a, b) || 1));
    }
    const { name, kind } = view.data.frames[frame];
    const [style, shade] = [FRAME_KINDS[kind], hashOf(name) % 13];
    return style ? `hsl(${style[0] + shade} ${style[1]}% ${66 + shade}%)` : "#d0d6e0";
  }

  draw() {
    const { view, boxes } = this;
    if (!view) return;
    const pen = clearCanvas(this.canvas, (boxes[boxes.length - 1].depth + 1) * ROW_HEIGHT);
    for (const { node, x, width, depth } of boxes) {
      pen.fillStyle = Flames.colour(view, node);
      pen.fillRect(x, depth * ROW_HEIGHT, Math.max(0.5, width - 1), ROW_HEIGHT - 1);
      pen.fillStyle = pen.strokeStyle = LABEL_COLOUR;
      pen.lineWidth = 2;
      if (node === this.cursor) pen.strokeRect(x + 1, depth * ROW_HEIGHT + 1, width - 3, ROW_HEIGHT - 3);
      const [whole, room] = [view.tree.frame(node).name, Math.floor((width - 6) / 6.6)];
      const name = whole.length > room ? nameAndPlace(whole)[0] : whole;
      // The end of a name has its method.
      if (room >= 3)
        pen.fillText(
          name.length > room ? `…${name.slice(1 - room)}` : name,
          x + 3,
          (depth + 0.5) * ROW_HEIGHT,
          width - 6,
        );
    }
  }
}

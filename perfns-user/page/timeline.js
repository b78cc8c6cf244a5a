// The load of each container over time, on which ranges are chosen.

/** @typedef {{name: string, colour: string, rates: number[]}} Layer */

/* exported Timeline, containerColour */

const AXIS_WIDTH = 48;
const PLOT_TOP = 22;
const PLOT_BOTTOM = 150;
const MAX_LAYERS = 12;
/** In pixels. A shorter drag is a stray click. */
const LEAST_DRAG = 4;
const TICK_SECONDS = [0.01, 0.05, 0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10800, 21600, 43200];
/** @type {Record<string, [string, string]>} */
const MARK_SIGNS = { start: ["▸", "start"], end: ["▪", "end"], image: ["◆", "new image"], kill: ["✕", "OOM kill"] };

/** @param {string} name A container has the same colour on every page. */
function containerColour(name) {
  const hash = Math.imul(hashOf(name), 0x9e3779b1) >>> 8;
  return `oklch(${58 + 8 * (hash % 3)}% 0.13 ${Math.floor(hash / 3) % 360})`;
}

class Timeline {
  /** @param {(from: number, to: number, isBaseline: boolean) => void} onRange */
  constructor(onRange) {
    this.canvas = /** @type {HTMLCanvasElement} */ (element("timeline"));
    this.onRange = onRange;
    /** @type {View | undefined} */
    this.view = undefined;
    /** @type {Layer[]} */
    this.layers = [];
    /** @type {{anchor: number, step: number, clientX: number} | undefined} The steps that are being chosen. */
    this.choice = undefined;
    this.isDragging = false;
    this.listen();
  }

  get steps() {
    return this.view?.data.steps ?? [];
  }

  listen() {
    const { canvas } = this;
    canvas.addEventListener("pointerdown", ({ clientX, button }) => {
      this.choice = { anchor: this.stepAt(clientX), step: this.stepAt(clientX), clientX };
      this.isDragging = button === 0;
    });
    addEventListener("pointermove", ({ clientX }) => {
      if (!this.isDragging || !this.choice) return;
      this.choice.step = this.stepAt(clientX);
      this.draw();
    });
    addEventListener("pointerup", ({ clientX, shiftKey }) => {
      if (!this.isDragging || !this.choice) return;
      this.choice.step = this.stepAt(clientX);
      this.finish(Math.abs(clientX - this.choice.clientX) >= LEAST_DRAG, shiftKey);
    });
    canvas.addEventListener("pointermove", (event) => showTip(event, this.describe(this.stepAt(event.clientX))));
    canvas.addEventListener("pointerleave", (event) => showTip(event, ""));
    canvas.addEventListener("blur", () => this.finish(false, false));
    canvas.addEventListener("keydown", (event) => this.press(event));
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const count = this.steps.length;
    const stride = Math.ceil(count / 20);
    /** @type {Record<string, number>} */
    const moves = { ArrowLeft: -1, ArrowRight: 1, PageUp: -stride, PageDown: stride, Home: -count, End: count };
    if (event.key === "Enter" || event.key === "Escape") return this.finish(event.key === "Enter", event.shiftKey);
    if (!(event.key in moves) || count === 0) return;
    event.preventDefault();
    const step = Math.max(0, Math.min(count - 1, (this.choice?.step ?? 0) + moves[event.key]));
    this.choice = { anchor: event.shiftKey ? (this.choice?.anchor ?? 0) : step, step, clientX: 0 };
    this.draw();
    const { left, bottom } = this.canvas.getBoundingClientRect();
    showTip({ clientX: left + this.x(this.steps[step][0]), clientY: bottom }, this.describe(step));
  }

  /**
   * @param {boolean} isMade
   * @param {boolean} isBaseline
   */
  finish(isMade, isBaseline) {
    const time = this.chosenTime();
    [this.choice, this.isDragging] = [undefined, false];
    showTip({ clientX: 0, clientY: 0 }, "");
    this.draw();
    if (isMade && time) this.onRange(time[0], time[1], isBaseline);
  }

  chosenTime() {
    if (!this.choice || this.steps.length === 0) return undefined;
    const { anchor, step } = this.choice;
    return [this.steps[Math.min(anchor, step)][0], this.steps[Math.max(anchor, step)][1]];
  }

  /** @param {number} clientX */
  stepAt(clientX) {
    const share =
      (clientX - this.canvas.getBoundingClientRect().left - AXIS_WIDTH) / (this.canvas.clientWidth - AXIS_WIDTH);
    return Math.max(0, Math.min(this.steps.length - 1, Math.floor(share * this.steps.length)));
  }

  /** @param {number} ms */
  x(ms) {
    const [start, end] = [this.steps[0][0], this.steps[this.steps.length - 1][1]];
    return AXIS_WIDTH + Math.round(((ms - start) / (end - start)) * (this.canvas.clientWidth - AXIS_WIDTH));
  }

  marks() {
    const container = chosen("container");
    return this.view?.data.marks.filter((mark) => !container || mark.container === container) ?? [];
  }

  /** @param {number} step */
  describe(step) {
    if (!this.view || !this.steps[step]) return "";
    const [{ unit }, [from, to, recordedMs]] = [this.view, this.steps[step]];
    const busy = this.layers.filter(({ rates }) => rates[step] > 0).sort((a, b) => b.rates[step] - a.rates[step]);
    const loads = recordedMs
      ? busy.map(({ name, rates }) => `${number(rates[step])} ${unit}: ${name}`)
      : ["not recorded"];
    const marks = this.marks().filter(({ ms }) => from <= ms && ms < to);
    return [this.view.time(from), ...loads, ...marks.slice(0, MAX_LAYERS).map(({ text }) => text)].join("\n");
  }

  /** @param {View} view */
  show(view) {
    this.view = view;
    const [{ tree, data }, only, all] = [view, chosen("container"), { from: 0, to: this.steps.length }];
    /** @type {Map<number, number>} */
    const totals = new Map();
    for (const { loads } of view.shown) {
      forEachCell(loads, all, (node, _, amount) => totals.set(node, (totals.get(node) ?? 0) + amount));
    }
    const ranked = [...totals].sort((a, b) => b[1] - a[1]).map(([node]) => node);
    const shown = ranked.filter((node) => !only || tree.frame(node).name === only);
    const names = shown.slice(0, MAX_LAYERS).map((node) => tree.frame(node).name);
    const layer = (/** @type {string} */ name, /** @type {string} */ colour) => ({
      name,
      colour,
      rates: this.steps.map(() => 0),
    });
    this.layers = names.map((name) => layer(name, containerColour(name)));
    if (shown.length > MAX_LAYERS) this.layers.push(layer(`${shown.length - MAX_LAYERS} others`, "#9aa1ad"));
    const layerOf = new Map(shown.map((node, rank) => [node, this.layers[Math.min(rank, MAX_LAYERS)]]));
    for (const { loads } of view.shown) {
      forEachCell(loads, all, (node, _, amount, step) => {
        // In less time than a sample stands for, one sample would be many cores.
        const [[from, to, recordedMs], rates] = [this.steps[step], layerOf.get(node)?.rates];
        if (rates) rates[step] += view.rate(amount, Math.max(recordedMs, Math.min(data.sampleMs, to - from)) / 1000);
      });
    }
    const keys = this.layers.map(({ name, colour }, rank) => {
      const key = withText(rank < MAX_LAYERS ? "button" : "span", name, "key");
      key.style.borderColor = colour;
      if (rank < MAX_LAYERS) key.onclick = () => choose({ container: only ? "" : name, zoom: "" });
      return key;
    });
    const kinds = [...new Set(this.marks().map(({ kind }) => kind))];
    element("legend").replaceChildren(
      ...keys,
      ...kinds.map((kind) => withText("span", MARK_SIGNS[kind].join(" "), "quiet")),
    );
    this.draw();
  }

  draw() {
    const pen = clearCanvas(this.canvas, PLOT_BOTTOM + ROW_HEIGHT);
    const { view, steps } = this;
    if (!view || steps.length === 0) return;
    const tops = steps.map((_, step) => this.layers.reduce((sum, layer) => sum + layer.rates[step], 0));
    // A sliver of a step has too few samples to set the scale.
    const least = Math.max(...steps.map((step) => step[2])) / 2;
    const scale = this.drawLevels(
      pen,
      Math.max(0, ...tops.filter((_, step) => steps[step][2] >= least)) || 1,
      view.unit,
    );
    this.drawUnrecorded(pen);
    // The highest come last, so that none is hidden where steps share a pixel.
    for (const step of [...tops.keys()].sort((a, b) => tops[a] - tops[b])) {
      const [left, right] = [this.x(steps[step][0]), this.x(steps[step][1])];
      let y = PLOT_BOTTOM;
      for (const { colour, rates } of this.layers) {
        const height = Math.min(rates[step] * scale, y - PLOT_TOP);
        pen.fillStyle = colour;
        pen.fillRect(left, (y -= height), Math.max(1, right - left), height);
      }
    }
    this.drawTicks(pen, view);
    for (const { ms, kind } of this.marks().reverse()) {
      pen.fillStyle = themeColour(kind === "kill" ? "alarm" : kind === "image" ? "accent" : "quiet");
      pen.fillText(MARK_SIGNS[kind][0], this.x(ms) - 4, PLOT_TOP - 6);
      if (kind === "kill" || kind === "image") pen.fillRect(this.x(ms), PLOT_TOP, 1, PLOT_BOTTOM - PLOT_TOP);
    }
    const timeOfBlocks = (/** @type {Span} */ { from, to }) => [view.data.blocks[from][0], view.data.blocks[to - 1][1]];
    if (view.a) this.drawRange(pen, "A", timeOfBlocks(view.a.blocks));
    if (view.range) this.drawRange(pen, view.a ? "B" : "", timeOfBlocks(view.range));
    this.drawRange(pen, "", this.chosenTime());
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {number} highest
   * @param {string} unit
   * @returns {number} The pixels of one unit.
   */
  drawLevels(pen, highest, unit) {
    const power = 10 ** Math.floor(Math.log10(highest / 4));
    const tick = power * ([1, 2, 5].find((factor) => 4 * factor * power >= highest) ?? 10);
    const count = Math.ceil(highest / tick);
    for (let index = 0; index <= count; index++) {
      const y = PLOT_BOTTOM - (index * (PLOT_BOTTOM - PLOT_TOP)) / count;
      pen.fillStyle = themeColour("line");
      pen.fillRect(AXIS_WIDTH, y, this.canvas.clientWidth, 1);
      pen.fillStyle = themeColour("quiet");
      pen.fillText((index * tick).toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 }), 0, y);
    }
    pen.fillText(unit, 0, 6);
    return (PLOT_BOTTOM - PLOT_TOP) / (count * tick);
  }

  /**
   * Hatches the parts that would otherwise look idle.
   * @param {CanvasRenderingContext2D} pen
   */
  drawUnrecorded(pen) {
    const [{ steps }, label] = [this, "not recorded"];
    for (let from = 0, to = 0; from < steps.length; from = ++to) {
      while (steps[to]?.[2] === 0) to++;
      if (to === from) continue;
      const left = this.x(steps[from][0]);
      const width = Math.max(1, this.x(steps[to - 1][1]) - left);
      pen.fillStyle = themeColour("line");
      for (let y = PLOT_TOP; y < PLOT_BOTTOM; y += 6) pen.fillRect(left, y, width, 3);
      const room = width - pen.measureText(label).width;
      pen.fillStyle = themeColour("text");
      if (room > 8) pen.fillText(label, left + room / 2, (PLOT_TOP + PLOT_BOTTOM) / 2);
    }
  }

  /**
   * At round local times. Midnight has the date.
   * @param {CanvasRenderingContext2D} pen
   * @param {View} view
   */
  drawTicks(pen, { data }) {
    const [day, start, end] = [86400e3, this.steps[0][0], this.steps[this.steps.length - 1][1]];
    const least = ((end - start) * 110) / this.canvas.clientWidth;
    const every =
      TICK_SECONDS.map((seconds) => seconds * 1000).find((ms) => ms >= least) ?? Math.ceil(least / day) * day;
    const offset = data.hasWallClock ? -new Date(start).getTimezoneOffset() * 60000 : 0;
    pen.fillStyle = themeColour("quiet");
    for (let local = Math.ceil((start + offset) / every) * every; local - offset < end; local += every) {
      const ms = local - offset;
      const date = () =>
        new Date(ms + 3600e3).toLocaleDateString("en", { weekday: "short", month: "short", day: "numeric" });
      const text = !data.hasWallClock ? `${(ms / 1000).toFixed(2)} s` : local % day ? clockTime(ms, every) : date();
      pen.fillRect(this.x(ms), PLOT_BOTTOM, 1, ROW_HEIGHT);
      pen.fillText(text, this.x(ms) + 4, PLOT_BOTTOM + ROW_HEIGHT / 2 + 1);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {string} label
   * @param {number[] | undefined} time
   */
  drawRange(pen, label, time) {
    if (!time) return;
    const [left, right] = time.map((ms) => this.x(ms));
    pen.fillStyle = themeColour("shade");
    pen.fillRect(left, PLOT_TOP, right - left, PLOT_BOTTOM - PLOT_TOP);
    pen.fillStyle = pen.strokeStyle = themeColour("text");
    pen.strokeRect(left + 0.5, PLOT_TOP + 0.5, right - left, PLOT_BOTTOM - PLOT_TOP);
    pen.fillText(label, left + 4, PLOT_TOP + 10);
  }
}

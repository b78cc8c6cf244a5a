// The tables: functions, one function's callers, callees and lines, and containers, threads, waits and events.

/**
 * @typedef {{title: string, value: (item: number) => number, text: (item: number) => string}} Column
 * @typedef {{name: string, note?: string, title?: string, more?: string, isChosen?: boolean, choices?: Choices}} Label
 */

/* exported Tables */

const MAX_FUNCTIONS = 100;
const MAX_ROWS_BESIDE = 12;

class Tables {
  /** @param {Data} data */
  constructor(data) {
    this.files = shortPaths(data.frames.map(({ file }) => file));
    this.labels = [...new Set(data.details.flatMap(({ labels }) => labels))];
    this.placeOfLabel = new Map(this.labels.map((label, place) => [label, place]));
  }

  /** @param {View} view */
  show(view) {
    const { frames, threads, details } = view.data;
    this.showFunctions(view);
    const filter = (/** @type {Choice} */ choice, /** @type {string} */ name) => {
      const isChosen = chosen(choice) === name;
      return {
        name,
        isChosen,
        choices: { [choice]: isChosen ? "" : name, ...(choice === "container" && { zoom: "" }) },
      };
    };
    this.showSums(
      view,
      "containers",
      "Container",
      (side) => side.containers,
      (frame) => filter("container", frames[frame].name),
    );
    this.showSums(
      view,
      "threads",
      "Thread",
      (side) => side.threads.map((sum, thread) => thread && sum),
      (thread) => filter("thread", threads[thread]),
    );
    this.showSums(
      view,
      "waits",
      "Waits for",
      (side) => side.waits,
      (frame) => filter("wait", frames[frame].name),
    );
    const byLabel = (/** @type {Side} */ side) => {
      const sums = new Float64Array(this.labels.length);
      details.forEach(({ labels }, detail) =>
        labels.forEach((it) => (sums[this.placeOfLabel.get(it) ?? 0] += side.details[detail])),
      );
      // The search finds one trace among thousands.
      const matches = sums.map((sum, label) => (this.labels[label].includes(chosen("search")) ? sum : 0));
      return matches.some(Boolean) ? matches : sums;
    };
    this.showSums(view, "labels", "Label", byLabel, (label) => {
      const row = filter("label", this.labels[label]);
      return this.labels[label].includes(chosen("search")) ? { ...row, choices: { ...row.choices, search: "" } } : row;
    });
    this.showMarks(view);

    element("selection").hidden = view.selected < 0;
    if (view.selected < 0) return;
    element("selected").textContent = frames[view.selected].name;
    element("selected-file").textContent = frames[view.selected].file;
    const label = (/** @type {number} */ frame) => this.label(view, frame);
    this.showSums(view, "callers", "Caller", (side) => view.tree.neighbours(side.zoomed, view.selected).callers, label);
    this.showSums(view, "callees", "Callee", (side) => view.tree.neighbours(side.zoomed, view.selected).callees, label);
    const lines = [...new Set(details.flatMap(({ line }) => (line?.[0] === view.selected ? [line[1]] : [])))];
    const byLine = (/** @type {Side} */ side) => {
      const sums = new Float64Array(lines.length);
      details.forEach(
        ({ line }, detail) => line?.[0] === view.selected && (sums[lines.indexOf(line[1])] += side.details[detail]),
      );
      return sums;
    };
    this.showSums(view, "lines", "Line", byLine, (line) => ({ name: lines[line] }));
  }

  /**
   * @param {View} view
   * @param {number} frame
   * @returns {Label}
   */
  label(view, frame) {
    const [{ name, file, kind }, isChosen] = [view.data.frames[frame], frame === view.selected];
    const choices = file ? { function: isChosen ? "" : name, file: isChosen ? "" : file } : undefined;
    return {
      name,
      note: kind === "stripped" ? "" : this.files.get(file),
      title: `${name}\n${file}`,
      isChosen,
      choices,
    };
  }

  /**
   * A's, B's and the change, or else the share and the rate.
   * @param {View} view
   * @param {string} prefix
   * @param {Float64Array[]} sums Those of each side.
   * @returns {Column[]} The one to sort by is last.
   */
  static columns(view, prefix, sums) {
    const rate = (/** @type {number} */ side) => (/** @type {number} */ item) =>
      view.rate(sums[side][item], view.sides[side].seconds);
    const column = (/** @type {string} */ title, /** @type {number} */ side) => ({
      title: title.trim(),
      value: rate(side),
      text: (/** @type {number} */ item) => number(rate(side)(item)),
    });
    if (!view.a) {
      return [
        { title: prefix || "Share", value: rate(0), text: (item) => view.share(sums[0][item]) },
        column(`${prefix} ${view.unit}`, 0),
      ];
    }
    const change = (/** @type {number} */ item) => rate(1)(item) - rate(0)(item);
    /** @type {Column} */
    const last = {
      title: `${prefix} change`.trim(),
      value: (item) => Math.abs(change(item)),
      text: (item) => signed(change(item)),
    };
    return [column(`${prefix} A`, 0), column(`${prefix} B`, 1), last];
  }

  /** @param {View} view */
  showFunctions(view) {
    const { tree, data, sides } = view;
    const own = Tables.columns(
      view,
      "Self",
      sides.map(({ functions }) => functions.own),
    );
    const total = Tables.columns(
      view,
      "Total",
      sides.map(({ functions }) => functions.total),
    );
    const columns = [...own, ...(view.a ? total : total.slice(0, 1))];
    const [order, second] = [
      columns.find(({ title }) => title === chosen("sort")) ?? own[own.length - 1],
      total[total.length - 1],
    ];
    const [hasSearch, isByName] = [chosen("search") !== "", chosen("sort") === "Function"];
    const isListed = (/** @type {number} */ frame) =>
      data.frames[frame].file !== "" &&
      (hasSearch
        ? view.isMatch[frame] && sides.some(({ functions }) => functions.total[frame] > 0)
        : order.value(frame) > 0);
    const all = [...data.frames.keys()].filter(isListed);
    const listed = all
      .sort((x, y) => order.value(y) - order.value(x) || second.value(y) - second.value(x))
      .slice(0, MAX_FUNCTIONS);
    if (isByName) listed.sort((x, y) => data.frames[x].name.localeCompare(data.frames[y].name));

    /** @type {Map<number, Map<number, number>>} */
    const containers = new Map(listed.map((frame) => [frame, new Map()]));
    for (let node = 1; node < tree.size; node++) {
      const [sums, top] = [containers.get(data.nodeFrames[node]), tree.containerOf[node]];
      const amount = sums && !tree.isRepeat[node] ? sides.reduce((sum, side) => sum + side.zoomed.total[node], 0) : 0;
      if (sums && amount) sums.set(top, (sums.get(top) ?? 0) + amount);
    }
    const label = (/** @type {number} */ frame) => {
      const ranked = [...(containers.get(frame) ?? [])].sort((a, b) => b[1] - a[1]);
      const more = ranked.length
        ? tree.frame(ranked[0][0]).name + (ranked.length > 1 ? ` +${ranked.length - 1}` : "")
        : "";
      return { ...this.label(view, frame), more };
    };
    const table = Tables.fill("functions", columns, ["Function", "Container"], listed, label);
    for (const cell of [...table.rows[0].cells].slice(0, -1)) {
      const button = withText("button", cell.textContent ?? "");
      button.onclick = () => choose({ sort: button.textContent ?? "" });
      if (cell.textContent === (isByName ? "Function" : order.title))
        cell.ariaSort = isByName ? "ascending" : "descending";
      cell.replaceChildren(button);
    }
    const hasMatch = tree.below((node) => view.isMatch[data.nodeFrames[node]]);
    const matching = view.b.zoomed.own.reduce((sum, amount, node) => sum + hasMatch[node] * amount, 0);
    element("matches").textContent = hasSearch
      ? `${view.share(matching)} of stacks match`
      : view.a
        ? `in ${view.unit}`
        : "";
  }

  /**
   * @param {View} view
   * @param {string} id
   * @param {string} title
   * @param {(side: Side) => Float64Array} sumsOf
   * @param {(item: number) => Label} label
   */
  showSums(view, id, title, sumsOf, label) {
    const sums = view.sides.map(sumsOf);
    // A filter's own table has more than is shown elsewhere, so shares would not add up.
    const columns = Tables.columns(view, "", sums).slice(
      view.a || !["containers", "threads", "waits"].includes(id) ? 0 : 1,
    );
    const order = columns[columns.length - 1];
    const all = [...sums[0].keys()].filter((item) => sums.some((side) => side[item] > 0));
    const listed = all.sort((x, y) => order.value(y) - order.value(x)).slice(0, MAX_ROWS_BESIDE);
    const more = all.length > listed.length ? ` (${listed.length} of ${all.length})` : "";
    Tables.fill(id, columns, [title + more], listed, label).hidden = all.length === 0;
  }

  /** @param {View} view */
  showMarks(view) {
    const { blocks, marks } = view.data;
    const [from, to] = view.range ? [blocks[view.range.from][0], blocks[view.range.to - 1][1]] : [-Infinity, Infinity];
    const container = chosen("container");
    const all = marks.filter((mark) => from <= mark.ms && mark.ms < to && (!container || mark.container === container));
    /** @type {Column} */
    const time = { title: "Time", value: () => 0, text: (mark) => view.time(all[mark].ms) };
    const listed = [...all.keys()].slice(0, MAX_ROWS_BESIDE).sort((x, y) => all[x].ms - all[y].ms);
    const label = (/** @type {number} */ mark) => ({
      name: all[mark].text,
      choices: { container: all[mark].container, zoom: "" },
    });
    const more = all.length > listed.length ? ` (${listed.length} of ${all.length})` : "";
    Tables.fill("marks", [time], [`Kills, starts and ends${more}`], listed, label).hidden = all.length === 0;
  }

  /**
   * @param {string} id
   * @param {Column[]} columns
   * @param {string[]} titles That of the label, and of what may follow it.
   * @param {number[]} items
   * @param {(item: number) => Label} labelOf
   */
  static fill(id, columns, titles, items, labelOf) {
    const table = /** @type {HTMLTableElement} */ (element(id));
    const focused = table.contains(document.activeElement) ? document.activeElement?.textContent : undefined;
    table.replaceChildren();
    const heads = [
      ...columns.map(({ title }) => withText("th", title)),
      ...titles.map((title, index) => withText("th", title, index ? "more" : "name")),
    ];
    table
      .createTHead()
      .insertRow()
      .append(...heads);
    const body = table.createTBody();
    for (const item of items) {
      const [{ name, note, title, more, isChosen, choices }, row] = [labelOf(item), body.insertRow()];
      const cell = Object.assign(withText("td", "", "name"), { title: title ?? name });
      // The place gives way first, and then the front of the name.
      const [[own, place], text] = [
        nameAndPlace(name),
        cell.appendChild(withText(choices ? "button" : "span", "", "label")),
      ];
      text.appendChild(withText("span", "", "cut")).append(withText("bdi", own));
      text.append(withText("span", place + (note ? ` ${note}` : ""), "place quiet"));
      row.append(...columns.map((column) => withText("td", column.text(item))), cell);
      if (more !== undefined) row.append(withText("td", more, "more"));
      row.className = isChosen ? "chosen" : "";
      if (choices) row.onclick = () => choose(choices);
    }
    // The keyboard stays where it was, once the heading has got its buttons.
    const again = () => [...table.querySelectorAll("button")].find(({ textContent }) => textContent === focused);
    if (focused) queueMicrotask(() => again()?.focus());
    return table;
  }
}

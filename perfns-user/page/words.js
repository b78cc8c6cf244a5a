// Turns numbers, times and names into text, and text into elements. A name reaches the document only as textContent.

/* exported element, withText, number, signed, dateAndTime, clockTime, shortPaths, hashOf, nameAndPlace */

/** @param {string} id */
function element(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} textContent
 * @param {string} [className]
 */
function withText(tag, textContent, className = "") {
  return Object.assign(document.createElement(tag), { textContent, className });
}

/** @param {number} value */
function number(value) {
  const size = Math.abs(value);
  if (size > 0 && size < 0.001) return value.toPrecision(1);
  return size >= 10000 ? value.toLocaleString("en", { notation: "compact" }) : value.toFixed(size < 10 ? 3 : 1);
}

/** @param {number} value */
function signed(value) {
  return (value > 0 ? "+" : "") + number(value);
}

/**
 * In the browser's zone, and as exact as it takes for steps of this length.
 * @param {number} ms
 * @param {number} stepMs
 */
function clockTime(ms, stepMs) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60000).toISOString();
  return local.slice(11, stepMs < 1000 ? 23 : stepMs < 60000 ? 19 : 16);
}

/**
 * @param {number} ms
 * @param {number} stepMs
 */
function dateAndTime(ms, stepMs) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60000).toISOString();
  const parts = new Intl.DateTimeFormat("en", { timeZoneName: "short" }).formatToParts(ms);
  return `${local.slice(0, 10)} ${clockTime(ms, stepMs)} ${parts.find(({ type }) => type === "timeZoneName")?.value}`;
}

/**
 * @param {string[]} paths
 * @returns {Map<string, string>} The shortest end of each that no other has. A source file keeps its folder.
 */
function shortPaths(paths) {
  const short = new Map();
  let left = [...new Set(paths)];
  for (let parts = 1; left.length > 0; parts++) {
    const ends = left.map((path) => {
      const isSource = /\.(py|rb|php|[cm]?js|ts)$/.test(path);
      return path
        .split("/")
        .slice(-Math.max(parts, isSource ? 2 : 1))
        .join("/");
    });
    const counts = new Map();
    ends.forEach((end) => counts.set(end, (counts.get(end) ?? 0) + 1));
    left.forEach((path, index) => short.set(path, ends[index]));
    left = left.filter((path, index) => counts.get(ends[index]) > 1 && ends[index] !== path);
  }
  return short;
}

/**
 * FNV-1a. Equal texts get equal numbers on every page.
 * @param {string} text
 * @param {number} [hash] That of what comes before the text.
 */
function hashOf(text, hash = 0x811c9dc5) {
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  return hash >>> 0;
}

/**
 * @param {string} name
 * @returns {[string, string]} The name itself, and the place that tells it from its namesakes.
 */
function nameAndPlace(name) {
  const at = name.search(/ \([^()]*[.:][^()]*\)$/);
  return at > 0 ? [name.slice(0, at), name.slice(at)] : [name, ""];
}

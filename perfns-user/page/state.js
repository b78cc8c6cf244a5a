// Keeps all that the user has chosen in the address, so that it can be reloaded, sent and undone.

/**
 * @typedef {"event" | "idle" | "container" | "thread" | "wait" | "label" | "search" | "zoom" | "function" | "file" |
 *   "sort" | "from" | "to" | "compare" | "a-from" | "a-to" | "follow"} Choice
 * @typedef {Partial<Record<Choice, string>>} Choices One that is empty is not made.
 */

/* exported chosen, choose, hashWith, timeText, timeOf */

/** @param {Choice} choice */
function chosen(choice) {
  return new URLSearchParams(location.hash.slice(1)).get(choice) ?? "";
}

/** @param {Choices} changes */
function hashWith(changes) {
  const all = new URLSearchParams(location.hash.slice(1));
  for (const [choice, value] of Object.entries(changes)) {
    if (value) all.set(choice, value);
    else all.delete(choice);
  }
  return `#${String(all).replaceAll("%3A", ":")}`;
}

/**
 * @param {Choices} changes
 * @param {boolean} [amends] It is no step of its own for Back, as a letter that is typed.
 */
function choose(changes, amends = false) {
  const hash = hashWith(changes);
  if (hash === hashWith({})) return;
  history[amends ? "replaceState" : "pushState"](null, "", hash);
  dispatchEvent(new Event("hashchange"));
}

/**
 * A recording that has no time of day has milliseconds since its machine started.
 * @param {Data} data
 * @param {number} ms
 */
function timeText(data, ms) {
  return data.hasWallClock ? new Date(ms).toISOString() : String(ms);
}

/**
 * @param {string} text
 * @returns {number} NaN if it is no time.
 */
function timeOf(text) {
  return /^[\d.]+$/.test(text) ? Number(text) : Date.parse(text);
}

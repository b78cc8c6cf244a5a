// On the agent, loads other stretches of its history. The filters stay, since they are in the address.

/* exported Agent */

const FOLLOW_EVERY_MS = 30000;
/** @type {Choices} */
const NO_TIMES = { from: "", to: "", "a-from": "", "a-to": "", follow: "" };

class Agent {
  /**
   * @param {Data} data
   * @returns {Agent | undefined} A page that was saved has no agent behind it.
   */
  static of({ served }) {
    return served && location.protocol !== "file:" ? new Agent(served) : undefined;
  }

  /** @param {[number, number]} time */
  constructor([since, until]) {
    this.since = Math.floor(since);
    this.until = Math.ceil(until);
    this.timer = 0;
    const length = this.until - this.since;
    element("history").hidden = false;
    for (const button of element("lasts").querySelectorAll("button")) {
      button.onclick = () => location.assign(this.latest(Number(button.value), ""));
    }
    const upToNow = (/** @type {number} */ since, /** @type {number} */ until) => {
      const ahead = Math.max(0, until - Math.max(Date.now(), this.until));
      this.load(since - ahead, until - ahead);
    };
    element("earlier").onclick = () => this.load(this.since - length / 2, this.until - length / 2);
    element("later").onclick = () => upToNow(this.since + length / 2, this.until + length / 2);
    element("wider").onclick = () => upToNow(this.since - length, this.until + length);
    const fields = ["since", "until"].map((id) => /** @type {HTMLInputElement} */ (element(id)));
    [this.since, this.until].forEach(
      (ms, index) => (fields[index].value = dateAndTime(ms, 1000).slice(0, 19).replace(" ", "T")),
    );
    element("history").onsubmit = (event) => {
      event.preventDefault();
      const [from, to] = fields.map(({ value }) => Date.parse(value));
      if (from < to) this.load(from, to);
      else element("warnings").textContent = "The start is not before the end.";
    };
    element("follow").onchange = () => {
      if (chosen("follow")) choose({ follow: "" });
      else location.assign(this.latest(length, "yes"));
    };
  }

  /** Follows the present, or else makes the address say which time is shown. */
  update() {
    const follows = chosen("follow") !== "";
    /** @type {HTMLInputElement} */ (element("follow")).checked = follows;
    clearTimeout(this.timer);
    const length = this.until - this.since;
    const cuts = new URLSearchParams(location.search).get("cuts") ?? "";
    const query = follows
      ? this.query(`${Math.round(length / 1000)}s`, "", "")
      : this.fixed(this.since, this.until, cuts);
    history.replaceState(null, "", query + location.hash);
    if (follows) this.timer = setTimeout(() => location.reload(), FOLLOW_EVERY_MS);
  }

  /**
   * @param {string} since
   * @param {string} until
   * @param {string} cuts
   */
  query(since, until, cuts) {
    const all = new URLSearchParams(location.search);
    for (const [key, value] of Object.entries({ since, until, cuts })) {
      if (value) all.set(key, value);
      else all.delete(key);
    }
    return `${location.pathname}?${String(all).replaceAll("%3A", ":")}`;
  }

  /**
   * @param {number} since
   * @param {number} until
   * @param {string} cuts
   */
  fixed(since, until, cuts) {
    return this.query(new Date(since).toISOString(), new Date(until).toISOString(), cuts);
  }

  /**
   * @param {number} length In milliseconds.
   * @param {string} follow
   */
  latest(length, follow) {
    return this.query(`${Math.round(length / 1000)}s`, "", "") + hashWith({ ...NO_TIMES, follow });
  }

  /**
   * @param {number} since
   * @param {number} until
   */
  load(since, until) {
    location.assign(this.fixed(since, until, "") + hashWith(NO_TIMES));
  }

  /**
   * Has the stacks divided exactly where A and B begin and end.
   * @param {Choices} ranges
   */
  loadCut(ranges) {
    /** @type {Choice[]} */
    const ends = ["a-from", "a-to", "from", "to"];
    const cuts = ends.map((end) => ranges[end] ?? chosen(end)).filter(Boolean);
    location.assign(this.fixed(this.since, this.until, cuts.join(",")) + hashWith({ ...ranges, follow: "" }));
  }
}

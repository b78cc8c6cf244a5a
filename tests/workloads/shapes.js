// Usage: shapes.js MILLISECONDS SHAPE...
//
// Each call of a function of this file is on a line that has the function's name, so a stack can be
// checked against the source. While a shape runs, its thread is called t:SHAPE.
"use strict";

const fs = require("node:fs");
const vm = require("node:vm");
const zlib = require("node:zlib");
const { Worker, isMainThread } = require("node:worker_threads");

const DEPTH = 300;
const NANOS = Number(process.argv[2]) * 1e6;
const TEXT = Array.from({ length: 20000 }, (_, index) => (index * 7919) % 10007).join(" ");
/** @type {unknown[]} */
const kept = new Array(50000).fill(null);
let sink = 1;

/** @param {string} name */
function rename(name) {
  fs.writeFileSync("/proc/thread-self/comm", name);
}

/** @returns {number} */
function cpuNanos() {
  return Number(fs.readFileSync("/proc/thread-self/schedstat", "utf8").split(" ")[0]);
}

/**
 * @param {string} tag
 * @param {number} time
 * @param {(seed: number) => number} work
 */
function burn(tag, time, work) {
  const end = cpuNanos() + time;
  rename(`t:${tag}`);
  while (cpuNanos() < end) {
    sink = work(sink); // hot hurry allocate compress search flip nap pause
  }
  rename("idle");
}

/** @param {number} seed */
function hot(seed) {
  let value = seed;
  for (let round = 0; round < 300000; round++) {
    value = (value * 31 + round) % 1000003;
  }
  return value;
}

/** @param {number} depth */
function deep(depth) {
  if (depth > 1) {
    deep(depth - 1);
  } else {
    burn("deep", NANOS, hot);
  }
}

/** @param {number} value */
function leftLeaf(value) {
  return String(value % 977).length + value;
}

/** @param {number} value */
function left(value) {
  return leftLeaf(value) % 1000003;
}

/**
 * @param {number} count
 * @returns {number}
 */
function recurse(count) {
  return count < 2 ? 1 : recurse(count - 1) + recurse(count - 2);
}

/** @param {number} value */
function right(value) {
  return recurse(value & 7) + value;
}

/**
 * @param {number} first
 * @param {number} second
 */
function compare(first, second) {
  return first - second;
}

/** @param {number} value */
function third(value) {
  return [value & 3, 2, value & 5].sort(compare)[1] + value;
}

const STEPS = [left, right, third];

/**
 * Spends its time in calls and builtins.
 * @param {number} seed
 */
function hurry(seed) {
  let value = seed;
  for (let round = 0; round < 10000; round++) {
    value = STEPS[round % STEPS.length](value); // left right third
  }
  return value;
}

/**
 * Keeps the collector moving objects, and among them functions that are on the stack.
 * @param {number} seed
 */
function allocate(seed) {
  /** @param {number} slot */
  const fill = (slot) => {
    kept[slot % kept.length] = { slot, text: `${slot}`, list: [slot, seed] };
  };
  for (let round = 0; round < 20000; round++) {
    fill(seed + round * 31);
  }
  return (seed + 1) % 1000003;
}

/** @param {number} seed */
function compress(seed) {
  return (seed + zlib.deflateSync(TEXT, { level: 9 }).length) % 1000003;
}

/** @param {number} seed */
function search(seed) {
  return seed + Number(/(\d+) \1 \1x/.test(TEXT));
}

/**
 * Deoptimises its callers while they run.
 * @param {number} seed
 */
function flip(seed) {
  /** @type {Record<string, number>} */
  const shape = { [`key${seed % 3}`]: 1, size: seed % 2 ? 1 : 1.5 };
  let sum = 0;
  for (let round = 0; round < 100000; round++) {
    sum += shape.size + recurse(round & 3);
  }
  return (seed + 1 + Number(sum < 0)) % 1000003;
}

const RULES = { step: 1 };

/** @param {(seed: number) => number} next */
function relay(next) {
  return next(sink) + RULES.step; // spoil
}

/** @param {(seed: number) => number} next */
function strand(next) {
  const result = relay(next);
  return result % 1000003;
}

/** Its callers' optimised code has relied on what it changes, and stays on the stack. */
function spoil() {
  RULES.step = 1.5;
  burn("strand", NANOS, hot);
  return 0;
}

/** Native frames are between it and its caller. */
function toJSON() {
  burn("upcall", NANOS, hot);
}

function unload() {
  for (let number = 101; number <= 140; number++) {
    const source = `(${hot.toString().replace("hot", `reuse${number}`).replace("300000", "50000")})`;
    burn(`reuse${number}`, NANOS / 10, vm.runInThisContext(source, { filename: "plugin.js" }));
    globalThis.gc?.();
  }
}

/** Its function is past what a sample copies of a script. */
function far() {
  const source = `${"// λ\r\n".repeat(50000)}(${hot.toString().replace("hot", "farAway")})`;
  burn("far", NANOS, vm.runInThisContext(source, { filename: "far.js" }));
}

async function resumed() {
  await Promise.resolve();
  burn("async", NANOS, hot);
}

/** @param {number} seed */
function nap(seed) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2);
  return seed;
}

/** @param {number} seed */
function pause(seed) {
  fs.writeSync(1, "paused\n");
  return seed + fs.readSync(0, Buffer.alloc(1));
}

/** @param {string} shape */
function run(shape) {
  /** @type {Record<string, (seed: number) => number>} */
  const works = { warm: hot, plain: hot, hurry, allocate, compress, search, deoptimise: flip };
  if (shape in works) {
    burn(shape, NANOS, works[shape]);
  } else if (shape === "deep") {
    deep(DEPTH);
  } else if (shape === "strand") {
    for (let round = 0; round <= 3000000; round++) {
      [strand, Boolean][round % 2](round < 3000000 ? STEPS[round % 3] : spoil); // strand
    }
  } else if (shape === "nap") {
    burn(shape, NANOS / 4, nap);
  } else if (shape === "pause") {
    burn(shape, Infinity, pause);
  } else if (shape === "upcall") {
    JSON.stringify({ toJSON });
  } else if (shape === "reuse") {
    unload();
  } else if (shape === "far") {
    far();
  } else if (shape === "async") {
    void resumed();
  } else if (shape === "worker") {
    new Worker(__filename, { argv: [process.argv[2]] });
  } else {
    throw new Error(shape);
  }
}

if (isMainThread) {
  for (const shape of process.argv.slice(3)) {
    run(shape);
  }
} else {
  burn("worker", NANOS, hot);
}

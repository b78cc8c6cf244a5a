// A small Express service, for the benchmarks. Usage: shop.js PORT
"use strict";

const crypto = require("node:crypto");
const express = require("express");

/** @typedef {{ name: string, cents: number, tags: string[] }} Item */

/**
 * @param {number} number
 * @returns {Item}
 */
function item(number) {
  const name = crypto.createHash("sha1").update(`item ${number}`).digest("hex");
  return { name, cents: (number * 7919) % 10007, tags: name.match(/[a-f]+/g) ?? [] };
}

const app = express();
app.use(express.json());
app.get("/basket/:count", (request, response) => {
  const items = Array.from({ length: Number(request.params.count) }, (_, number) => item(number));
  items.sort((first, second) => first.cents - second.cents);
  response.json({ items, total: items.reduce((sum, one) => sum + one.cents, 0) });
});
app.listen(Number(process.argv[2]), "127.0.0.1", () => console.log("Serving"));
// With --cpu-prof, only an orderly exit writes the profile.
process.on("SIGTERM", () => process.exit());

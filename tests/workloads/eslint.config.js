"use strict";

const { configs } = require("@eslint/js");

// The type checker finds names that are not defined, and knows those of Node.js.
module.exports = [configs.recommended, { rules: { "no-undef": "off" } }];

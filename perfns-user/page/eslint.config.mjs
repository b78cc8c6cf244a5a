import js from "@eslint/js";

// The scripts are joined into one. The type checker finds names that are not defined.
export default [
  js.configs.recommended,
  { files: ["*.js"], languageOptions: { sourceType: "script" }, rules: { "no-undef": "off" } },
];

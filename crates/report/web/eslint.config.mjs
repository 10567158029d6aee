import js from "@eslint/js";

export default [
  js.configs.recommended,
  // The type checker knows which names exist.
  { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error", "no-eval": "error" } },
  // The page's scripts are joined into one, so they share their top-level names.
  {
    files: ["*.js"],
    languageOptions: { sourceType: "script" },
    rules: { "no-unused-vars": ["error", { vars: "local" }] },
  },
];

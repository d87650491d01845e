import js from "@eslint/js";

export default [
  js.configs.recommended,
  {
    files: ["**/*.js"],
    languageOptions: { sourceType: "script" },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      // The page's scripts share one scope. tsc sees them together, and finds undefined names.
      "no-undef": "off",
      "no-unused-vars": ["error", { vars: "local" }],
    },
  },
];

// CommonJS, so that NODE_PATH finds the packages that scripts/lint keeps outside the checkout.
const globals = require("globals");

module.exports = [
  require("@eslint/js").configs.recommended,
  { languageOptions: { globals: { ...globals.node, ...globals.browser, ...globals.serviceworker } } },
  { files: ["**/*.jsx"], languageOptions: { parserOptions: { ecmaFeatures: { jsx: true } } } },
];

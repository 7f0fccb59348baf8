// The part of the Playwright plug-in that a config calls. It is CommonJS, so that any kind of config can load it.

const { join } = require("node:path");

/**
 * The global set-up starts the stack. Each worker then loads the config again, and has the variable that it has set.
 * @template {object} Config
 * @param {Config & { use?: { baseURL?: string }, metadata?: object, globalSetup?: string | string[] }} config
 * @param {import("./playwright-types.cjs").StackOptions} options
 * @returns {Config}
 */
function withTenure(config, options = {}) {
  return {
    ...config,
    use: { ...config.use, baseURL: config.use?.baseURL ?? process.env.TENURE_PLAYWRIGHT_URL },
    metadata: { ...config.metadata, tenure: options },
    globalSetup: [join(__dirname, "playwright-setup.mjs"), config.globalSetup ?? []].flat(),
  };
}

module.exports = { withTenure };

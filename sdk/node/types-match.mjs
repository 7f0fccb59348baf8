// Only tsc reads this. It fails if the source does not fit the published types, or exports a name that they lack.
import * as library from "./lib/index.mjs";
import * as playwright from "./lib/playwright.cjs";

/** @typedef {typeof import("./lib/types.mjs")} Library */
/** @typedef {typeof import("./lib/playwright-types.cjs")} Playwright */

/** @type {[Library, Pick<Playwright, "withTenure">]} */
export const fits = [library, playwright];

/** @type {(keyof Library)[]} */
export const names = /** @type {(keyof typeof library)[]} */ (Object.keys(library));

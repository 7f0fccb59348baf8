import { defineConfig } from "@playwright/test";
import { withTenure } from "tenure/playwright";
import "./localhost.js";

// Set CHROMIUM to use the system's browser instead of Playwright's download.
const config = defineConfig({ testDir: "tests", use: { launchOptions: { executablePath: process.env.CHROMIUM } } });

// There is no `webServer` and no `baseURL`: Tenure starts or reuses this worktree's server, and says where it is.
export default withTenure(config, { pinned: true });

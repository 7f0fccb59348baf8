import { defineConfig } from "@playwright/test";
import "./localhost.js";

// There is no `webServer`: Tenure starts or reuses this worktree's server, and says where it is.
const baseURL = process.env.TENURE_URL_WEB;
if (!baseURL) throw new Error("run the tests with: tenure with web --pinned -- npx playwright test");

// Set CHROMIUM to use the system's browser instead of Playwright's download.
const executablePath = process.env.CHROMIUM;

export default defineConfig({
  testDir: "tests",
  use: { baseURL, launchOptions: { executablePath } },
});

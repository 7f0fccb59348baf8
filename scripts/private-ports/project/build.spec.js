import path from "node:path";
import { expect, test } from "@playwright/test";

const own = path.basename(process.cwd());

test("the API and the database are this worktree's", async ({ request }) => {
  expect(await (await request.get("/api")).text()).toBe(`api ${own}, database ${own}`);
});

test("so is the page", async ({ page }) => {
  await page.goto("/");
  await expect(page.locator("h1")).toHaveText(`web ${own}, api ${own}, database ${own}`);
});

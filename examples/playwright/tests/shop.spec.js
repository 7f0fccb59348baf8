import { expect, test } from "@playwright/test";

test("buying fills the basket", async ({ page }) => {
  await page.goto("/");
  await page.getByRole("button", { name: "Buy" }).click();
  await expect(page.getByRole("button")).toHaveText("In the basket");
});

test("the server answers an API client too", async ({ request }) => {
  await expect(await request.get("/")).toBeOK();
});

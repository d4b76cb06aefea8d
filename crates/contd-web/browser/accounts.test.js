import assert from "node:assert/strict";
import test from "node:test";
import { model, open } from "./harness.js";

/**
 * @param {import("playwright-core").Page} page
 * @param {Record<string, string>} fields
 */
async function fill(page, fields) {
  for (const [name, value] of Object.entries(fields)) await page.locator(`[name=${name}]:visible`).fill(value);
}

/** @type {(password: string, phrase: string) => Record<string, string>} */
const newSecrets = (password, phrase) => ({ new_password: password, new_password_again: password, new_phrase: phrase, new_phrase_again: phrase });

test("an account is created, locked, unlocked and recovered", async (t) => {
  const { page, press, contd, faults } = await open(t, { job: { script: "true" } });
  await contd("run");
  const history = () => page.getByRole("link", { name: "Run 1" }).waitFor();
  await page.getByRole("link", { name: "Account" }).click();
  await fill(page, { name: "ada", ...newSecrets("a password", "the long vault phrase") });
  await page.getByRole("button", { name: "Create account" }).dblclick({ delay: 40 });
  const key = await page.locator("#recovery-key").textContent();
  await press("I have kept it");
  await history();
  const address = page.url();

  await press("Lock");
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  await page.goto(address);
  await fill(page, { password: "a password" });
  await press("Sign in");
  await fill(page, { phrase: "a wrong guess" });
  await press("Unlock");
  await page.getByRole("alert").getByText("not the vault phrase").waitFor();
  assert.match(faults.splice(0).join(), /^[^,]*status of 401[^,]*$/);
  await fill(page, { phrase: "the long vault phrase" });
  await press("Unlock");
  await history();

  // A lock from elsewhere clears the page.
  await contd("account", "lock");
  await page.getByRole("link", { name: "Use a recovery key" }).click();
  await fill(page, { recovery_key: key, ...newSecrets("another password", "another long phrase") });
  await press("Recover");
  await press("I have kept it");
  await history();
});

test("a provider is added, and its key is used, never shown, and dropped with its address", async (t) => {
  const { page, press } = await open(t, { review: { type: "ai", prompt: "Look." } });
  const { url, requests } = await model(t, { summary: "All is well.", evidence: [], next_checks: [], confidence: "high" });
  const workspace = page.url();
  await page.getByRole("link", { name: "Account" }).click();
  await fill(page, { name: "ada", ...newSecrets("a password", "the long vault phrase") });
  await press("Create account");
  await page.locator("#recovery-key").waitFor();
  await page.getByRole("link", { name: "Providers" }).click();
  await fill(page, { name: "local", base_url: url, model: "scripted" });
  await press("Add");
  await fill(page, { key: "the-provider-key" });
  await press("Store key");
  await page.getByText("key stored", { exact: true }).waitFor();
  assert.ok(!(await page.content()).includes("the-provider-key"));

  await page.goto(workspace);
  await press("Run");
  await page.getByText("All is well.").waitFor();
  assert.equal(requests[0].key, "Bearer the-provider-key");
  await page.getByRole("link", { name: "Providers" }).click();
  await fill(page, { base_url: `${url}/other` });
  await press("Save");
  await page.getByText("no key stored").waitFor();
});

import assert from "node:assert/strict";
import test from "node:test";
import { model, open } from "./harness.js";

/** @param {import("node:test").TestContext} test */
async function workbench(test) {
  const opened = await open(test, { job: { script: "true" } });
  const { page } = opened;
  await page.getByRole("link", { name: "Workbench" }).click();
  await page.locator(".monaco-editor .view-line").first().waitFor();
  /** @type {(number: number, state: string) => Promise<void>} */
  const ends = (number, state) => page.locator("h2", { hasText: `Check ${number} ${state}` }).waitFor();
  return { ...opened, ends };
}

test("code is edited, marked on its lines, checked, reopened and compared", async (t) => {
  const { page, press, ends } = await workbench(t);
  await press("Check");
  await ends(1, "passed");

  await page.locator(".view-line", { hasText: "long a" }).click();
  await page.keyboard.press("End");
  await page.keyboard.type(" int spare; printf(\"<b>\");");
  await page.keyboard.press("Control+Enter");
  await ends(2, "failed");
  await page.locator(".verdicts").getByText("wrong answer").waitFor();
  await page.locator(".diff").getByText("+<b>5").waitFor();
  const [squiggle, line] = await Promise.all([page.locator(".squiggly-warning").boundingBox(), page.locator(".view-line", { hasText: "spare" }).boundingBox()]);
  assert.ok(Math.abs(squiggle.y - line.y) < 2);
  await page.mouse.move(squiggle.x + 5, squiggle.y + 5);
  await page.locator(".monaco-hover").getByText("unused variable").waitFor();

  await page.getByRole("link", { name: "Compare" }).click();
  await page.locator(".diff", { hasText: "+    long a, b; int spare;" }).waitFor();
  assert.deepEqual(await page.locator(".verdicts tr:last-child .verdict").allTextContents(), ["wrong answer", "passed"]);
  await page.getByRole("link", { name: "Check 1" }).click();
  await ends(1, "passed");
  assert.ok(!(await page.locator("[name=content]").inputValue()).includes("spare"));
});

test("a fixture survives being opened and reopened, and a refusal loses nothing", async (t) => {
  const { page, press, ends } = await workbench(t);
  const file = (/** @type {string} */ name, /** @type {string} */ text) => ({ name, mimeType: "text/plain", buffer: Buffer.from(text, "latin1") });
  await page.locator("#open").setInputFiles([file("data.bin", "\0\xff\r\n"), file("main.sh", "\nod -An -tx1 data.bin\n")]);
  await page.getByLabel("Expected output").fill(" 00 ff 0d 0a");
  await page.locator("[name=file]:visible").fill("../main.sh");
  await press("Check");
  await page.getByRole("alert").getByText("cannot be the name").waitFor();
  await page.locator("[name=file]:visible").fill("main.sh");
  await press("Check");
  await ends(1, "passed");
  await page.reload();
  await page.locator(".monaco-editor").waitFor();
  await press("Check");
  await ends(2, "passed");
});

test("a suggestion is shown beside the original, and reaches the editor only when asked", async (t) => {
  const { page, press, ends, write, home } = await workbench(t);
  const content = '#include <stdio.h>\nint main(void) { puts("six"); }\n';
  const answer = { summary: "Print it.", evidence: [], next_checks: [], confidence: "low" };
  write(`${home}/config.toml`, (await model(t, answer, { path: "/output/main.c", content })).config);
  await page.getByLabel("Expected output").fill("six");
  await press("Suggest");
  await ends(1, "failed");
  assert.deepEqual(await page.locator(".verdicts tr:last-child .verdict").allTextContents(), ["wrong answer", "passed"]);
  assert.notEqual(await page.locator("[name=content]").inputValue(), content);
  await page.getByRole("link", { name: "Open in the editor" }).click();
  await page.locator(".view-line", { hasText: "six" }).waitFor();
});

test("the form works with no script at all", async (t) => {
  const { page, press } = await open(t, { job: { script: "true" } }, { javaScriptEnabled: false });
  await page.getByRole("link", { name: "Workbench" }).click();
  await page.getByLabel("Source").first().fill("int main(void) { return missing; }");
  await press("Check");
  while (await page.getByRole("button", { name: "Cancel" }).count()) await page.reload();
  await page.locator(".diagnostics").getByText("main.c:1:25").waitFor();
});

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";
import { model, open } from "./harness.js";

test("a run is started, watched, cancelled and run again", async (t) => {
  const { page, press, write } = await open(t, {
    build: { script: "sleep 1; printf '<script>alert(1)</script>' >out.html", artifacts: ["out.html"] },
    ticks: { needs: ["build"], script: "i=0; until test -e stop; do echo tick $((i+=1)); sleep 0.02; done" },
  });
  await press("Run");
  const node = (name, state) => page.locator(`.node.${state}`, { hasText: name });
  await node("ticks", "queued").waitFor();
  await node("build", "passed").waitFor();
  await node("ticks", "running").click();
  // Past one page of lines, and still at the end.
  await page.getByText("tick 270", { exact: true }).waitFor();
  await press("Cancel run");
  await node("ticks", "cancelled").waitFor();

  write("stop", "");
  await press("Rerun");
  await page.getByRole("heading", { name: "Run 2" }).waitFor();
  await page.getByRole("status").getByText("passed").waitFor();
  await node("build", "passed").focus();
  await page.keyboard.press("Enter");
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "out.html" }).click()]);
  assert.equal(download.suggestedFilename(), "out.html");
  assert.equal(fs.readFileSync(await download.path(), "utf8"), "<script>alert(1)</script>");
});

test("the history shows a run that the command line starts", async (t) => {
  const { page, contd } = await open(t, { job: { script: "true" } });
  await page.getByText("No runs yet").waitFor();
  await contd("run");
  await page.locator(".row", { hasText: "Passed" }).waitFor();
});

test("an explanation links its evidence to the line", async (t) => {
  const { page, press, contd, write, home } = await open(t, { job: { stage: "check", script: "seq 900; seq 500 >&2; echo the cause >&2; seq 400 >&2; false" } });
  const evidence = [{ path: "/logs/check/job/stderr.log", quote: "the cause" }];
  write(`${home}/config.toml`, (await model(t, { summary: "It is **broken**.", evidence, next_checks: ["Mend it."], confidence: "high" })).config);
  await contd("run");
  await page.getByRole("link", { name: "Run 1" }).click();
  await press("Explain");
  assert.equal(await page.locator(".analysis strong").textContent(), "broken");
  await page.getByRole("link", { name: "stderr.log:501" }).click();
  await page.locator("#log .current", { hasText: "the cause" }).waitFor();
});

test("a million lines scroll and are searched", async (t) => {
  const { page, contd } = await open(t, { job: { script: "seq -f 'line %.0f.' 1000000" } });
  await contd("run", "--quiet");
  await page.getByRole("link", { name: "Run 1" }).click();
  await page.locator(".sidebar").getByRole("link", { name: "job" }).click();
  /** @param {number} number */
  const isInView = (number) =>
    page.waitForFunction((number) => {
      const row = document.querySelector(`[data-line="${number}"]`);
      const [line, log] = [row?.getBoundingClientRect(), document.getElementById("log").getBoundingClientRect()];
      return row?.textContent === `line ${number}.` && line.top >= log.top && line.bottom <= log.bottom;
    }, number);
  await isInView(1_000_000);
  await page.locator("#log").press("Home");
  await isInView(1);
  await page.keyboard.press("/");
  await page.keyboard.type("LINE 77777");
  await page.getByText("1 of 11").waitFor();
  await isInView(77_777);
  await page.keyboard.press("Shift+Enter");
  await isInView(777_779);
  await page.locator("#text").fill("line");
  await page.getByText("1 of 1,000,000").waitFor();
  await page.keyboard.press("Shift+Enter");
  await isInView(1_000_000);
  assert.ok((await page.locator("#log .line").count()) < 200);
});

test("markup stays text, in the pages and in the report", async (t) => {
  const markup = (/** @type {string} */ place) => `<img src=x onerror=alert(1)>"'&${place}`;
  const { page, contd, write, home, temp } = await open(t, {
    [markup("job")]: { stage: "check", script: 'cat text; seq 400; cat text; cp report.xml junit.xml; touch "/output/$FILE"; false', env: { FILE: markup("file") }, junit: "junit.xml", artifacts: ["/output"] },
    review: { type: "ai", needs: ["check"], prompt: "Look." },
  });
  const escaped = (/** @type {string} */ place) => markup(place).replace(/[<>"'&]/g, (char) => `&#${char.charCodeAt(0)};`);
  write("text", `</pre></div>${markup("log")}\n`);
  write("report.xml", `<testsuite><testcase name="${escaped("test")}"><failure message="${escaped("message")}"/></testcase></testsuite>`);
  const summary = `${markup("answer")}\n\n![a](http://127.0.0.1:1/a.png) [b](javascript:alert(1))`;
  const evidence = [{ path: markup("path"), quote: markup("quote") }];
  write(`${home}/config.toml`, (await model(t, { summary, evidence, next_checks: [markup("check")], confidence: "low" })).config);
  await contd("run");

  /** @param {string[]} places */
  async function shows(...places) {
    await page.waitForLoadState("load");
    const text = await page.locator("main").textContent();
    assert.deepEqual(places.filter((place) => !text.includes(markup(place))), []);
    assert.equal(await page.locator("main :is(img, script, a[href^='javascript'], a[href^='http'])").count(), 0);
  }
  await page.getByRole("link", { name: "Run 1" }).click();
  await page.locator(".graph").waitFor();
  await shows("job", "log", "test", "message", "answer", "path", "quote", "check");
  await page.locator(".node.failed").click();
  // The log's end comes with the page, and its start is drawn by the script.
  await page.locator("#log").press("Home");
  await page.locator('#log [data-line="1"] span').waitFor();
  await shows("job", "log", "file", "test", "message");

  await contd("report", "-o", "../report.html");
  await page.goto(`file://${temp}/report.html`);
  await shows("job", "log", "file", "test", "message", "answer", "path", "quote", "check");
  assert.equal(await page.locator("script, link, [src]").count(), 0);
});

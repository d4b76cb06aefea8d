// A project with its own home, daemon and UI, and a browser that has been let in.

import assert from "node:assert/strict";
import { execFile, execSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import readline from "node:readline";
import { after } from "node:test";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

const binary = process.env.CONTD_TEST_BINARY ?? assert.fail("run scripts/test-browser.sh");

const browser = await chromium.launch({
  executablePath: execSync("command -v chromium").toString().trim(),
  args: ["--disable-background-networking", "--disable-component-update"],
});
after(() => browser.close());

/**
 * When the test ends, the browser must have logged no error and asked no other origin.
 * @param {import("node:test").TestContext} test
 * @param {object} jobs
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export async function open(test, jobs, options) {
  const temp = fs.mkdtempSync(path.join(os.tmpdir(), "contd-browser-"));
  const [cwd, home] = [path.join(temp, "project"), path.join(temp, "home")];
  const env = { PATH: process.env.PATH, HOME: temp, CONTD_HOME: home, CONTD_RUNTIME: "embedded" };
  /** @type {(file: string, text: string) => void} */
  const write = (file, text) => {
    fs.mkdirSync(path.dirname(path.resolve(cwd, file)), { recursive: true });
    fs.writeFileSync(path.resolve(cwd, file), text);
  };
  /** @type {(...args: string[]) => Promise<string>} */
  const contd = (...args) =>
    promisify(execFile)(binary, args, { cwd, env, maxBuffer: Infinity }).then(
      ({ stdout }) => stdout,
      (error) => (error.code === 1 ? error.stdout : Promise.reject(error)),
    );
  write("contd.yml", JSON.stringify({ defaults: { image: "host", network: "none" }, jobs }));

  const ui = spawn(binary, ["ui", "--no-open"], { cwd, env, stdio: ["ignore", "pipe", "inherit"] });
  const [line] = await once(readline.createInterface(ui.stdout), "line");
  const address = new URL(line.split(" ").pop());
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options });
  const page = await context.newPage();
  /** @type {string[]} */
  const faults = [];
  page.on("console", (message) => ["error", "warning"].includes(message.type()) && faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  context.on("request", (request) => {
    const { origin, protocol } = new URL(request.url());
    if (origin !== address.origin && protocol !== "file:") faults.push(request.url());
  });
  test.after(async () => {
    const seen = [...faults];
    await context.close();
    ui.kill();
    await contd("daemon", "stop");
    fs.rmSync(temp, { recursive: true });
    assert.deepEqual(seen, []);
  });
  await page.goto(address.href);
  /** @param {string} name */
  const press = (name) => page.getByRole("button", { name, exact: true }).click();
  return { page, press, contd, write, faults, temp, home };
}

/**
 * A model on loopback that always gives `answer`, after writing any `output`.
 * @param {import("node:test").TestContext} test
 * @param {object} answer
 * @param {{path: string, content: string}} [output]
 */
export async function model(test, answer, output) {
  /** @type {{key: string | undefined, body: string}[]} */
  const requests = [];
  const server = http.createServer(async (request, response) => {
    requests.push({ key: request.headers.authorization, body: (await request.toArray()).join("") });
    const call = { id: "1", type: "function", function: { name: "write_output", arguments: JSON.stringify(output) } };
    const message = output && requests.length === 1 ? { role: "assistant", tool_calls: [call] } : { content: JSON.stringify(answer) };
    response.end(JSON.stringify({ choices: [{ finish_reason: "stop", message }] }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  test.after(() => server.close());
  const url = `http://127.0.0.1:${server.address().port}/v1`;
  return { url, requests, config: `[providers.test]\nkind = "openai"\nbase_url = "${url}"\nmodel = "scripted"\n` };
}

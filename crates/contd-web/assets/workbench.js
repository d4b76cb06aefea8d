// Makes the workbench's plain form pleasant: tabs, files from disk, results in place, and the editor if it was built in.

import { show } from "./live.js";

/** @typedef {{line: number, column: number, severity: string, message: string}} Note */
/** @typedef {{setLanguage(id: string): void, mark(notes: Note[]): void, goTo(line: number, column: number): void}} Editor */
/** @typedef {(area: HTMLTextAreaElement) => Editor} Enhance */

const MAX_BYTES = 8 << 20;

/**
 * @template {Element} T
 * @param {ParentNode} parent
 * @param {string} selector
 * @param {new () => T} kind
 */
function find(parent, selector, kind) {
  const found = parent.querySelector(selector);
  if (found instanceof kind) return found;
  throw new Error(`the page has no ${selector}`);
}

const form = find(document, "#bench", HTMLFormElement);
const [tabs, files, cases] = [find(form, "#tabs", HTMLElement), find(form, "#files", HTMLElement), find(form, "#cases", HTMLElement)];
/** By extension. @type {Record<string, string>} */
const languages = JSON.parse(form.dataset.languages ?? "{}");
/** @type {Map<HTMLFieldSetElement, Editor>} */
const editors = new Map();
/** @type {Enhance | undefined} */
let enhance;

const allFiles = () => [...files.querySelectorAll("fieldset")];
/** @param {Element} file */
const nameOf = (file) => find(file, "[name=file]", HTMLInputElement);

/** @param {HTMLFieldSetElement | undefined} chosen */
function choose(chosen) {
  const buttons = allFiles().map((file) => {
    file.hidden = file !== chosen;
    const tab = Object.assign(document.createElement("button"), { type: "button", textContent: nameOf(file).value || "untitled" });
    tab.ariaPressed = String(file === chosen);
    tab.addEventListener("click", () => {
      choose(file);
      find(tabs, "[aria-pressed=true]", HTMLElement).focus();
    });
    return tab;
  });
  tabs.replaceChildren(...buttons);
  const area = chosen?.querySelector("textarea");
  if (chosen && area && enhance && !editors.has(chosen)) editors.set(chosen, enhance(area));
  mark();
}

/** @param {HTMLElement} element @returns {Note} */
const noteOf = ({ dataset }) => ({
  line: Number(dataset.line),
  column: Number(dataset.column),
  severity: dataset.severity ?? "",
  message: dataset.message ?? "",
});

function mark() {
  const found = [...document.querySelectorAll("button")].filter((button) => button.dataset.file);
  for (const [file, editor] of editors) {
    const name = nameOf(file).value;
    editor.setLanguage(languages[name.split(".").pop()?.toLowerCase() ?? ""] ?? "plaintext");
    editor.mark(found.filter((note) => note.dataset.file === name).map(noteOf));
  }
}

/** @param {HTMLElement} note */
function goTo(note) {
  const [file, { line, column }] = [allFiles().find((file) => nameOf(file).value === note.dataset.file), noteOf(note)];
  if (!file) return;
  choose(file);
  const [editor, area] = [editors.get(file), file.querySelector("textarea")];
  if (editor || !area) return editor?.goTo(line, column);
  const lines = area.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  area.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  area.focus();
}

/**
 * @param {HTMLElement} list
 * @param {string} template
 */
function add(list, template) {
  return list.appendChild(find(document.importNode(find(document, template, HTMLTemplateElement).content, true), "fieldset", HTMLFieldSetElement));
}

/** What a text area would alter is kept as it is, in base64. @param {File} opened */
async function open(opened) {
  const bytes = new Uint8Array(await opened.slice(0, MAX_BYTES + 1).arrayBuffer());
  const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
  const isSource = (opened.name.split(".").pop()?.toLowerCase() ?? "") in languages;
  const isText = !text.includes("\0") && !text.includes("\ufffd") && (isSource || !text.includes("\r"));
  const isSample = (/** @type {HTMLFieldSetElement} */ file) => {
    const area = file.querySelector("textarea");
    return file.hasAttribute("data-sample") && area?.value === area?.defaultValue;
  };
  allFiles().filter((file) => nameOf(file).value === opened.name || isSample(file)).forEach((file) => file.remove());
  const file = add(files, isText ? "#new-file" : "#new-fixture");
  nameOf(file).value = opened.name;
  if (isText) find(file, "textarea", HTMLTextAreaElement).value = text;
  else find(file, "[name=content_base64]", HTMLInputElement).value = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
  choose(file);
}

document.addEventListener("click", ({ target }) => {
  const button = target instanceof Element ? target.closest("button") : null;
  if (button?.dataset.file) goTo(button);
  switch (button?.dataset.action) {
    case "add-file":
      choose(add(files, "#new-file"));
      return nameOf(files.lastElementChild ?? files).focus();
    case "add-case":
      return find(add(cases, "#new-case"), "textarea", HTMLElement).focus();
    case "open":
      return find(form, "#open", HTMLElement).click();
    case "remove":
      button.closest("fieldset")?.remove();
      if (allFiles().every((file) => file.hidden)) choose(allFiles()[0]);
  }
});
files.addEventListener("input", ({ target }) => target instanceof HTMLInputElement && choose(target.closest("fieldset") ?? undefined));
find(form, "#open", HTMLInputElement).addEventListener("change", async function () {
  for (const file of this.files ?? []) await open(file);
  this.value = "";
});
form.addEventListener("keydown", (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit());

const fields = (/** @type {HTMLElement | null} */ submitter = null) =>
  new URLSearchParams([...new FormData(form, submitter)].map(([name, value]) => [name, String(value)]));
/** As they were when last stored. */
let stored = "";
addEventListener("beforeunload", (event) => String(fields()) !== stored && event.preventDefault());

// What changes only the results leaves the editor alone.
document.addEventListener("click", async (event) => {
  if (!(event.target instanceof HTMLAnchorElement && event.target.hasAttribute("data-in-place"))) return;
  event.preventDefault();
  const response = await fetch(event.target.href);
  history.replaceState(null, "", response.url);
  show(await response.text());
});

let isSending = false;
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (isSending) return;
  isSending = true;
  const [body, sent] = [fields(event.submitter), String(fields())];
  try {
    const response = await fetch(form.action, { method: "POST", body });
    if (response.redirected) {
      stored = sent;
      history.pushState(null, "", response.url);
    }
    show(await response.text());
  } catch {
    find(document, "#results", HTMLElement).textContent = "contd ui does not answer. Copy your work before you leave this page.";
  } finally {
    isSending = false;
  }
});
addEventListener("popstate", () => location.reload());
document.addEventListener("refreshed", mark);

form.querySelectorAll("[data-scripted]").forEach((element) => element.removeAttribute("hidden"));
form.querySelectorAll("[data-blank]").forEach((element) => element.remove());
choose(allFiles().find((file) => file.hasAttribute("data-entry")) ?? allFiles()[0]);
stored = String(fields());
if (form.dataset.editor) {
  ({ enhance } = await import(form.dataset.editor));
  choose(allFiles().find((file) => !file.hidden));
}

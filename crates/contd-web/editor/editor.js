// Monaco, with only what the workbench uses. Nothing in it follows a link.

import { editor, KeyCode, KeyMod, MarkerSeverity } from "monaco-editor/editor.js";
import "monaco-editor/features/bracketMatching/register.js";
import "monaco-editor/features/caretOperations/register.js";
import "monaco-editor/features/clipboard/register.js";
import "monaco-editor/features/codeEditor/register.js";
import "monaco-editor/features/codicon/register.js";
import "monaco-editor/features/comment/register.js";
import "monaco-editor/features/find/register.js";
import "monaco-editor/features/gotoError/register.js";
import "monaco-editor/features/hover/register.js";
import "monaco-editor/features/linesOperations/register.js";
import "monaco-editor/features/multicursor/register.js";
import "monaco-editor/features/toggleTabFocusMode/register.js";
import "monaco-editor/features/unicodeHighlighter/register.js";
import "monaco-editor/features/wordOperations/register.js";
import "monaco-editor/languages/definitions/cpp/register.js";
import "monaco-editor/languages/definitions/javascript/register.js";
import "monaco-editor/languages/definitions/python/register.js";
import "monaco-editor/languages/definitions/rust/register.js";
import "monaco-editor/languages/definitions/shell/register.js";

self.MonacoEnvironment = { getWorker: () => new Worker(new URL("worker.js", import.meta.url), { type: "module" }) };

const dark = matchMedia("(prefers-color-scheme: dark)");
editor.defineTheme("dark", { base: "vs-dark", inherit: true, rules: [], colors: { "editor.background": "#151921" } });
const followScheme = () => editor.setTheme(dark.matches ? "dark" : "vs");
dark.addEventListener("change", followScheme);

/** @type {import("../assets/workbench.js").Enhance} */
export function enhance(area) {
  const host = Object.assign(document.createElement("div"), { className: "code" });
  area.after(host);
  area.hidden = true;
  const view = editor.create(host, {
    value: area.value,
    ariaLabel: "Source. Ctrl+M lets Tab leave it.",
    automaticLayout: true,
    fixedOverflowWidgets: true,
    fontFamily: getComputedStyle(area).fontFamily,
    fontSize: 13,
    minimap: { enabled: false },
    padding: { top: 10 },
    scrollBeyondLastLine: false,
    scrollbar: { alwaysConsumeMouseWheel: false },
  });
  const model = view.getModel();
  followScheme();
  view.onDidChangeModelContent(() => (area.value = view.getValue()));
  view.addCommand(KeyMod.CtrlCmd | KeyCode.Enter, () => area.form?.requestSubmit());
  return {
    setLanguage: (id) => editor.setModelLanguage(model, id),
    mark(notes) {
      const markers = notes.filter(({ line }) => line >= 1 && line <= model.getLineCount()).map(({ line, column, severity, message }) => ({
        message,
        severity: severity === "error" ? MarkerSeverity.Error : MarkerSeverity.Warning,
        startLineNumber: line,
        endLineNumber: line,
        startColumn: column || model.getLineFirstNonWhitespaceColumn(line),
        endColumn: (column && model.getWordAtPosition({ lineNumber: line, column })?.endColumn) || model.getLineMaxColumn(line),
      }));
      editor.setModelMarkers(model, "contd", markers);
    },
    goTo(lineNumber, column) {
      view.layout();
      view.setPosition({ lineNumber, column: column || 1 });
      view.revealLineInCenter(lineNumber);
      view.focus();
    },
  };
}

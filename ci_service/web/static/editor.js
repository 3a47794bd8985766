// A textarea for Python: line numbers, indentation, and a mark on one line.

import { element } from "./dom.js";

const INDENT = "    ";

export class Editor {
  #area;
  #gutter;
  #tabLeaves = false;

  constructor(area, gutter) {
    this.#area = area;
    this.#gutter = gutter;
    area.addEventListener("input", () => this.mark(null));
    area.addEventListener("scroll", () => (gutter.scrollTop = area.scrollTop));
    area.addEventListener("keydown", (event) => this.#onKey(event));
    area.addEventListener("blur", () => (this.#tabLeaves = false));
    this.mark(null);
  }

  mark(line) {
    const numbers = this.#area.value.split("\n").map((_, index) => element("div", { class: index + 1 === line && "marked" }, `${index + 1}`));
    this.#gutter.replaceChildren(element("div", {}, numbers));
    this.#gutter.scrollTop = this.#area.scrollTop;
  }

  goTo(line) {
    this.mark(line);
    const lines = this.#area.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
    const end = start + (lines[line - 1] ?? "").length;
    this.#area.focus();
    this.#area.setSelectionRange(end, end);
    this.#area.scrollTop = (line - 5) * parseFloat(getComputedStyle(this.#area).lineHeight);
  }

  replaceAll(text) {
    this.#area.focus();
    this.#area.select();
    this.#type(text);
  }

  /** Unlike setting the value, this can be undone. */
  #type(text) {
    document.execCommand(text ? "insertText" : "delete", false, text);
  }

  #onKey(event) {
    if (event.key === "Shift" || event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
    const leaves = this.#tabLeaves;
    this.#tabLeaves = event.key === "Escape";
    const { value, selectionStart: start, selectionEnd: end } = this.#area;
    const lineStart = value.slice(0, start).lastIndexOf("\n") + 1;
    if (event.key === "Enter") {
      event.preventDefault();
      const before = value.slice(lineStart, start);
      this.#type(`\n${before.match(/^ */)[0]}${before.trimEnd().endsWith(":") ? INDENT : ""}`);
    } else if (event.key === "Tab" && !leaves) {
      event.preventDefault();
      if (start === end && !event.shiftKey) this.#type(INDENT);
      else this.#shift(lineStart, event.shiftKey);
    }
  }

  #shift(from, outwards) {
    const { value, selectionStart: start, selectionEnd: end } = this.#area;
    const to = `${value}\n`.indexOf("\n", Math.max(start, end - 1));
    const old = value.slice(from, to);
    const shifted = outwards ? old.replace(/^ {1,4}/gm, "") : old.replace(/^(?=.)/gm, INDENT);
    if (shifted === old) return;
    this.#area.setSelectionRange(from, to);
    this.#type(shifted);
    const caret = Math.max(from, start + shifted.length - old.length);
    this.#area.setSelectionRange(...(start === end ? [caret, caret] : [from, from + shifted.length]));
  }
}

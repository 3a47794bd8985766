// A terminal's colours as elements. Every other escape sequence is dropped.

import { element } from "./dom.js";

const ESCAPE = /\x1b(?:\[([0-9;:?]*)([A-Za-z])|\][^\x07\x1b]*(?:\x07|\x1b\\)?|[()].|.?)/g;
const FLAGS = { 1: "bold", 2: "faint", 3: "italic", 4: "underline" };
const CLEARS = { 22: ["bold", "faint"], 23: ["italic"], 24: ["underline"], 39: ["color"], 49: ["backgroundColor"] };

function indexed(number) {
  if (number < 16) return `var(--ansi-${number % 8})`;
  if (number >= 232) return `rgb(${Array(3).fill(8 + (number - 232) * 10)})`;
  return `rgb(${[36, 6, 1].map((size) => Math.floor((number - 16) / size) % 6).map((level) => level && 55 + level * 40)})`;
}

function apply(style, codes) {
  while (codes.length) {
    const code = codes.shift();
    const layer = { 3: "color", 9: "color", 4: "backgroundColor", 10: "backgroundColor" }[Math.floor(code / 10)];
    if (code in FLAGS) style[FLAGS[code]] = true;
    else if (code === 0 || code in CLEARS) for (const name of CLEARS[code] ?? Object.keys(style)) delete style[name];
    else if (code === 38 || code === 48) style[layer] = codes.shift() === 5 ? indexed(codes.shift()) : `rgb(${codes.splice(0, 3)})`;
    else if (layer && code % 10 < 8) style[layer] = indexed(code % 10);
  }
}

/** `style` is what the lines before left in force, and is updated. */
export function coloured(line, style) {
  const parts = [];
  const add = (text) => {
    if (!text) return;
    if (!Object.keys(style).length) return parts.push(text);
    const span = element("span", { class: Object.values(FLAGS).filter((flag) => style[flag]).join(" ") }, text);
    span.style.color = style.color ?? "";
    if (style.backgroundColor) span.style.backgroundColor = `color-mix(in srgb, ${style.backgroundColor} 30%, transparent)`;
    parts.push(span);
  };
  let at = 0;
  for (const match of line.matchAll(ESCAPE)) {
    add(line.slice(at, match.index));
    if (match[2] === "m") apply(style, match[1].split(/[;:]+/).map(Number));
    at = match.index + match[0].length;
  }
  add(line.slice(at));
  return parts;
}

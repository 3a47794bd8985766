// A run's steps: a checklist, with a timeline beside it. It needs run.css.

import { element } from "./dom.js";

const WORDS = { queued: "Queued", running: "Running", waiting: "Waiting", paused: "Paused", complete: "Passed", errored: "Failed", terminated: "Cancelled" };
const SVG = "http://www.w3.org/2000/svg";
const IDLE_SHARE = 0.2;

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(Math.max(seconds, 0) * 1000)}ms`;
  if (seconds < 10) return `${seconds.toFixed(1)}s`;
  for (const [size, unit, smaller, part] of [[86400, "d", 3600, "h"], [3600, "h", 60, "m"], [60, "m", 1, "s"]]) {
    if (seconds >= size) return `${Math.floor(seconds / size)}${unit} ${Math.floor((seconds % size) / smaller)}${part}`;
  }
  return `${Math.floor(seconds)}s`;
}

export function mark(status) {
  return element("span", { class: `mark ${status}`, role: "img", "aria-label": WORDS[status], title: WORDS[status] });
}

export function tags(step) {
  const found = [
    step.cached && ["good", "cached"],
    step.attempts > 1 && ["warn", `${step.attempts} attempts`],
    step.allowed_failure && ["warn", "allowed to fail"],
    step.environment && ["plain", step.environment],
    step.kind !== "do" && ["plain", step.kind === "wait" ? "wait" : "sleep"],
  ];
  return found.filter(Boolean).map(([tone, text]) => element("span", { class: `tag ${tone}` }, text));
}

/** From a time to its place, out of 100. Times in which nothing works are shortened, or a day's wait would hide all else. */
function scale(spans) {
  const edges = spans.flatMap(({ start, end, works }) => [[start, +works], [end, -works]]).sort((a, b) => a[0] - b[0]);
  let working = 0;
  const gaps = edges.map(([time, change], at) => {
    const gap = { time, length: at ? time - edges[at - 1][0] : 0, idle: working <= 0 };
    working += change;
    return gap;
  });
  const longestIdle = Math.max(gaps.reduce((sum, gap) => sum + (gap.idle ? 0 : gap.length), 0) * IDLE_SHARE, 50);
  let total = 0;
  const places = new Map(gaps.map(({ time, length, idle }) => [time, (total += idle ? Math.min(length, longestIdle) : length)]));
  return (time) => (100 * places.get(time)) / (total || 1);
}

export class StepList {
  #rows = new Map();
  #steps = [];
  #selected = null;
  #list = element("ol");
  #links = document.createElementNS(SVG, "svg");
  #onSelect;
  #timer;

  /** `onSelect` gets a step's number. With `timeline: false`, it is a plain checklist. */
  constructor(container, { onSelect = () => {}, timeline = true } = {}) {
    this.#onSelect = onSelect;
    this.#links.setAttribute("preserveAspectRatio", "none");
    this.#links.setAttribute("aria-hidden", "true");
    this.#links.append(document.createElementNS(SVG, "path"), document.createElementNS(SVG, "path"));
    this.#list.addEventListener("keydown", (event) => this.#move(event));
    container.replaceChildren(element("div", { class: timeline ? "steps timeline" : "steps" }, this.#list, this.#links));
  }

  /** Takes the run's `steps` as the API gives them. */
  show(steps) {
    this.#steps = steps;
    const numbers = new Set(steps.map((step) => step.number));
    for (const [number, row] of this.#rows) {
      if (!numbers.has(number) && this.#rows.delete(number)) row.item.remove();
    }
    steps.forEach((step, at) => {
      const row = this.#rows.get(step.number) ?? this.#add(step.number, at);
      const look = JSON.stringify(step);
      if (row.look === look) return;
      row.look = look;
      row.label.replaceChildren(mark(step.status), element("span", { class: "clip", title: step.name }, step.name), ...tags(step));
      row.bar.className = `bar ${step.status} ${step.kind}`;
      row.button.dataset.status = step.status;
    });
    this.select(this.#selected);
  }

  select(number) {
    this.#selected = number;
    const reachable = this.#rows.has(number) ? number : this.#steps[0]?.number;
    for (const [own, { button }] of this.#rows) {
      button.ariaCurrent = own === number ? "step" : null;
      button.tabIndex = own === reachable ? 0 : -1;
    }
    this.#draw();
  }

  /** Scrolls the container, and not the page, to the selected step. */
  reveal() {
    const item = this.#rows.get(this.#selected)?.item;
    const box = this.#list.parentElement.parentElement;
    if (item) box.scrollTop = item.offsetTop - box.clientHeight / 2;
  }

  #add(number, at) {
    const [label, bar, time] = ["label", "bar", "number muted small"].map((name) => element("span", { class: name }));
    const button = element("button", { class: "step", onclick: () => this.#onSelect(number) }, label, element("span", { class: "track" }, bar), time);
    const row = { item: element("li", {}, button), button, label, bar, time };
    this.#list.insertBefore(row.item, this.#list.children[at] ?? null);
    this.#rows.set(number, row);
    return row;
  }

  #move(event) {
    const item = event.target.closest("li");
    const to = { ArrowDown: item.nextSibling, ArrowUp: item.previousSibling, Home: this.#list.firstChild, End: this.#list.lastChild }[event.key];
    if (!to) return;
    event.preventDefault();
    to.firstChild.focus();
    to.firstChild.click();
  }

  #draw() {
    const spans = new Map(
      this.#steps.map((step, at) => {
        const start = Date.parse(step.approved_at ?? step.started_at);
        const end = Math.max(step.finished_at ? Date.parse(step.finished_at) : Date.now(), start);
        return [step.number, { start, end, y: at + 0.5, works: step.kind === "do" && !step.environment }];
      }),
    );
    const place = scale([...spans.values()]);
    const paths = ["", ""];
    for (const step of this.#steps) {
      const { start, end, y } = spans.get(step.number);
      const { bar, time } = this.#rows.get(step.number);
      bar.style.left = `${place(start)}%`;
      bar.style.width = `${place(end) - place(start)}%`;
      time.textContent = duration((end - start) / 1000);
      for (const before of step.after.map((number) => spans.get(number)).filter(Boolean)) {
        paths[+(step.number === this.#selected)] += `M${place(before.end)} ${before.y}V${y}H${place(start)}`;
      }
    }
    this.#links.setAttribute("viewBox", `0 0 100 ${this.#steps.length || 1}`);
    paths.forEach((path, at) => this.#links.children[at].setAttribute("d", path));
    clearTimeout(this.#timer);
    if (this.#list.isConnected && this.#steps.some((step) => !step.finished_at)) this.#timer = setTimeout(() => this.#draw(), 1000);
  }
}

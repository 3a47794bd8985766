// A run's steps: a checklist, with a timeline beside it. It needs run.css.

import { element } from "./dom.js";

const WORDS = { queued: "Queued", running: "Running", waiting: "Waiting", paused: "Paused", complete: "Passed", errored: "Failed", terminated: "Cancelled" };
const SVG = "http://www.w3.org/2000/svg";
const IDLE_SHARE = 0.2;
const ROW_PIXELS = 34;
const SPARE_ROWS = 40;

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

/** Only the rows in and near the container's view are in the page, so a long run costs no more than a short one. */
export class StepList {
  #rows = new Map();
  #steps = [];
  #spans = new Map();
  #place;
  #selected = null;
  #list = element("ol");
  #links = document.createElementNS(SVG, "svg");
  #box;
  #onSelect;
  #timer;

  /** `onSelect` gets a step's number. With `timeline: false`, it is a plain checklist. */
  constructor(container, { onSelect = () => {}, timeline = true } = {}) {
    this.#box = container;
    this.#onSelect = onSelect;
    this.#links.setAttribute("preserveAspectRatio", "none");
    this.#links.setAttribute("aria-hidden", "true");
    this.#links.append(document.createElementNS(SVG, "path"), document.createElementNS(SVG, "path"));
    this.#list.addEventListener("keydown", (event) => this.#move(event));
    container.onscroll = () => this.#draw();
    container.replaceChildren(element("div", { class: timeline ? "steps timeline" : "steps" }, this.#list, this.#links));
  }

  /** Takes the run's `steps` as the API gives them. */
  show(steps) {
    this.#steps = steps;
    this.#spans = new Map(
      steps.map((step, at) => {
        const start = Date.parse(step.approved_at ?? step.started_at);
        const end = Math.max(step.finished_at ? Date.parse(step.finished_at) : Date.now(), start);
        return [step.number, { start, end, at, works: step.kind === "do" && !step.environment }];
      }),
    );
    this.#place = scale([...this.#spans.values()]);
    this.#list.style.height = `${steps.length * ROW_PIXELS}px`;
    this.#links.setAttribute("viewBox", `0 0 100 ${steps.length || 1}`);
    this.#draw();
    clearTimeout(this.#timer);
    if (this.#list.isConnected && steps.some((step) => !step.finished_at)) this.#timer = setTimeout(() => this.show(steps), 1000);
  }

  select(number) {
    this.#selected = number;
    this.#draw();
  }

  /** Scrolls the container, and not the page, to the selected step. */
  reveal() {
    const span = this.#spans.get(this.#selected);
    if (span) this.#box.scrollTop = span.at * ROW_PIXELS - this.#box.clientHeight / 2;
  }

  #move(event) {
    const { at } = this.#spans.get(Number(event.target.dataset.number));
    const step = this.#steps[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: this.#steps.length - 1 }[event.key]];
    if (!step) return;
    event.preventDefault();
    this.select(step.number);
    this.#rows.get(step.number).button.focus();
    this.#onSelect(step.number);
  }

  #draw() {
    const top = Math.floor(this.#box.scrollTop / ROW_PIXELS);
    const near = this.#steps.slice(Math.max(top - SPARE_ROWS, 0), top + Math.ceil(innerHeight / ROW_PIXELS) + SPARE_ROWS);
    // It stays wherever the list is scrolled to, since the Tab key leads to it.
    const reachable = this.#steps[this.#spans.get(this.#selected)?.at ?? 0];
    const shown = new Map([...near, reachable].filter(Boolean).sort((a, b) => a.number - b.number).map((step) => [step.number, step]));
    for (const [number, row] of this.#rows) {
      if (!shown.has(number) && this.#rows.delete(number)) row.item.remove();
    }
    const paths = ["", ""];
    [...shown.values()].forEach((step, order) => {
      const row = this.#rows.get(step.number) ?? this.#add(step.number, order);
      this.#fill(row, step);
      row.button.tabIndex = step === reachable ? 0 : -1;
      paths[+(step.number === this.#selected)] += this.#linksTo(step);
    });
    paths.forEach((path, at) => this.#links.children[at].setAttribute("d", path));
  }

  #add(number, order) {
    const [label, bar, time] = ["label", "bar", "number muted small"].map((name) => element("span", { class: name }));
    const button = element("button", { class: "step", "data-number": number, onclick: () => this.#onSelect(number) }, label, element("span", { class: "track" }, bar), time);
    const row = { item: element("li", {}, button), button, label, bar, time };
    this.#list.insertBefore(row.item, this.#list.children[order] ?? null);
    this.#rows.set(number, row);
    return row;
  }

  #fill(row, step) {
    const { start, end, at } = this.#spans.get(step.number);
    row.item.style.top = `${at * ROW_PIXELS}px`;
    Object.assign(row.item, { ariaPosInSet: at + 1, ariaSetSize: this.#steps.length });
    row.button.ariaCurrent = step.number === this.#selected ? "step" : null;
    row.bar.style.left = `${this.#place(start)}%`;
    row.bar.style.width = `${this.#place(end) - this.#place(start)}%`;
    row.time.textContent = duration((end - start) / 1000);
    const look = JSON.stringify(step);
    if (row.look === look) return;
    row.look = look;
    row.bar.className = `bar ${step.status} ${step.kind}`;
    row.button.dataset.status = step.status;
    row.label.replaceChildren(mark(step.status), element("span", { class: "clip", title: step.name }, step.name), ...tags(step));
  }

  #linksTo(step) {
    const { start, at } = this.#spans.get(step.number);
    const before = step.after.map((number) => this.#spans.get(number)).filter(Boolean);
    return before.map((span) => `M${this.#place(span.end)} ${span.at + 0.5}V${at + 0.5}H${this.#place(start)}`).join("");
  }
}

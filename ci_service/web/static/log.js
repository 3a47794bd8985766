// A live log of any length. Only a window of its lines is in the page. It needs run.css.

import { coloured } from "./ansi.js";
import { request } from "./api.js";
import { coalesced, element, toast } from "./dom.js";

const PAGE = 300;
const KEPT = 1200;
const MATCHES = 1000;
const NEAR = 600;

export class LogViewer {
  #run;
  #linkTo;
  #step = null;
  #first = 1;
  #total = 0;
  #marked = null;
  #following = true;
  #search = { text: "", lines: [], at: -1, more: false };
  #queue = Promise.resolve();
  #lines = element("div", { class: "lines", tabindex: 0, role: "region", "aria-label": "Log" });
  #field = element("input", { type: "search", placeholder: "Search the log", "aria-label": "Search the log", maxlength: 500 });
  #found = element("span", { class: "muted small", role: "status" });
  #count = element("span", { class: "muted small count" });

  /** `linkTo(step, line)` gives the address of a line. */
  constructor(container, runId, { linkTo = (step, line) => `/runs/${runId}#step-${step}-L${line}` } = {}) {
    this.#run = runId;
    this.#linkTo = linkTo;
    const button = (text, label, work) => element("button", { class: "quiet", "aria-label": label, title: label, onclick: () => this.#inTurn(work) }, text);
    const tools = [
      this.#field,
      button("↑", "Previous match", () => this.#find(-1)),
      button("↓", "Next match", () => this.#find(1)),
      this.#found,
      this.#count,
      button("Top", "Go to the top", () => this.#jump(1)),
      button("End", "Go to the end, and follow", () => this.#jump(null)),
    ];
    container.replaceChildren(element("div", { class: "log" }, element("div", { class: "tools" }, tools), this.#lines));
    this.#field.addEventListener("keydown", (event) => event.key === "Enter" && this.#inTurn(() => this.#find(event.shiftKey ? -1 : 1)));
    this.#field.addEventListener("input", () => this.#field.value || this.#inTurn(() => this.#find(1)));
    const extend = coalesced(() => this.#inTurn(() => this.#extend()));
    this.#lines.addEventListener("scroll", () => {
      this.#following = this.#below() < 8 && this.#last >= this.#total;
      extend();
    });
  }

  /** `step` is a step's number, "workflow" or "all". It opens at `line`, or else at the end, which it follows. */
  open(step = "all", line = null) {
    return this.#inTurn(() => {
      if (step !== this.#step) {
        this.#step = step;
        this.#search = { text: "", lines: [], at: -1, more: false };
        this.#found.textContent = "";
        this.#lines.replaceChildren();
      }
      this.#marked = line;
      return this.#jump(line);
    });
  }

  /** Call it when there may be more output. */
  refresh = coalesced(() => this.#inTurn(() => this.#step !== null && this.#catchUp()), 30);

  get #last() {
    return this.#first + this.#lines.childElementCount - 1;
  }

  #below() {
    return this.#lines.scrollHeight - this.#lines.scrollTop - this.#lines.clientHeight;
  }

  /** One change at a time, so that an answer always fits the window that asked for it. */
  #inTurn(work) {
    return (this.#queue = this.#queue.then(work).catch((error) => toast(error.message)));
  }

  async #get(what, query) {
    return (await request(`/runs/${this.#run}/${what}?${new URLSearchParams({ step: this.#step, ...query })}`)).json();
  }

  async #load(query) {
    const { start, total, lines } = await this.#get("lines", { limit: PAGE, ...query });
    this.#total = total;
    this.#count.textContent = `${total.toLocaleString("en")} line${total === 1 ? "" : "s"}`;
    this.#lines.style.setProperty("--digits", `${Math.max(String(total).length, 3)}ch`);
    const style = {};
    const rows = lines.map((text, at) => {
      const number = element("a", { href: this.#linkTo(this.#step, start + at), tabindex: -1 }, String(start + at));
      return element("div", { class: text.startsWith("dynwf: ") ? "line own" : "line" }, number, element("span", {}, coloured(text, style)));
    });
    return { start, rows };
  }

  #replace({ start, rows }) {
    this.#first = start;
    this.#lines.replaceChildren(...rows);
  }

  async #jump(line) {
    const row = () => this.#lines.children[line - this.#first];
    if (!line || !row()) this.#replace(await this.#load(line ? { start: Math.max(line - PAGE / 2, 1) } : {}));
    this.#following = !row();
    const { offsetTop } = row() ?? { offsetTop: this.#lines.scrollHeight };
    const { scrollTop, clientHeight } = this.#lines;
    if (offsetTop < scrollTop || offsetTop > scrollTop + clientHeight - 20) this.#lines.scrollTop = offsetTop - clientHeight / 3;
    this.#highlight();
  }

  async #catchUp() {
    const atEnd = this.#last >= this.#total;
    const loaded = await this.#load(atEnd ? { start: Math.max(this.#last, 1) } : { limit: 1 });
    if (atEnd && (this.#following || this.#lines.childElementCount < KEPT)) {
      this.#lines.lastChild?.remove(); // It may have grown.
      this.#lines.append(...loaded.rows);
    }
    if (this.#following) {
      if (this.#last < this.#total) this.#replace(await this.#load({}));
      this.#trimTop();
      this.#lines.scrollTop = this.#lines.scrollHeight;
    }
    this.#highlight();
  }

  async #extend() {
    if (this.#lines.scrollTop < NEAR && this.#first > 1 && this.#lines.firstChild) {
      const start = Math.max(this.#first - PAGE, 1);
      const { rows } = await this.#load({ start, limit: this.#first - start });
      this.#keepingPlace(() => this.#lines.prepend(...rows));
      this.#first = start;
      while (this.#lines.childElementCount > KEPT) this.#lines.lastChild.remove();
    } else if (this.#below() < NEAR && this.#last < this.#total) {
      this.#lines.append(...(await this.#load({ start: this.#last + 1 })).rows);
      this.#keepingPlace(() => this.#trimTop());
    } else return;
    this.#highlight();
  }

  #trimTop() {
    for (; this.#lines.childElementCount > KEPT; this.#first++) this.#lines.firstChild.remove();
  }

  #keepingPlace(change) {
    const below = this.#below();
    change();
    this.#lines.scrollTop += this.#below() - below;
  }

  async #find(direction) {
    const text = this.#field.value;
    if (text !== this.#search.text) this.#search = { text, lines: [], at: -1, more: false };
    const search = this.#search;
    if (text && search.at + 1 >= search.lines.length && (direction > 0 || search.at < 0)) {
      const lines = await this.#get("matches", { text, start: (search.lines.at(-1) ?? 0) + 1, limit: MATCHES });
      search.lines.push(...lines);
      search.more = lines.length === MATCHES;
    }
    const count = search.lines.length;
    if (!count) {
      this.#found.textContent = text && "No matches";
      return this.#highlight();
    }
    search.at = (Math.max(search.at + direction, -1) + count) % count;
    this.#found.textContent = `${search.at + 1} of ${count}${search.more ? "+" : ""}`;
    await this.#jump((this.#marked = search.lines[search.at]));
  }

  #highlight() {
    this.#lines.querySelector(".marked")?.classList.remove("marked");
    if (this.#marked) this.#lines.children[this.#marked - this.#first]?.classList.add("marked");
    const wanted = this.#search.text.toLowerCase();
    const ranges = [];
    const texts = document.createTreeWalker(this.#lines, NodeFilter.SHOW_TEXT);
    while (wanted && texts.nextNode()) {
      const node = texts.currentNode;
      const text = node.parentNode.tagName === "A" ? "" : node.data.toLowerCase();
      for (let at = text.indexOf(wanted); at >= 0; at = text.indexOf(wanted, at + wanted.length)) {
        ranges.push(new StaticRange({ startContainer: node, startOffset: at, endContainer: node, endOffset: at + wanted.length }));
      }
    }
    CSS.highlights?.set("match", new Highlight(...ranges.slice(0, 5000)));
  }
}

// A run's page. The address's fragment, such as #step-3-L120, says which step and line are open.

import { takeAnswers } from "./answers.js";
import { api } from "./api.js";
import { acting, coalesced, element } from "./dom.js";
import { followRun } from "./follow.js";
import { LogViewer } from "./log.js";
import { StepList, duration, mark, tags } from "./steps.js";
import { updatePage } from "./updates.js";

const MOST_LINKS = 8;
const part = (id) => document.getElementById(id);
const id = part("run").dataset.id;
const list = new StepList(part("steps"), { onSelect: (number) => choose(`#step-${number}`) });
const log = new LogViewer(part("log"), id, { linkTo: (step, line) => `#step-${step}-L${line}` });
const updateRest = coalesced(updatePage, 300);
let run = null;
let open = null;

function linked() {
  const [, step, line] = location.hash.match(/^#step-(\d{1,9}|workflow)(?:-L(\d+))?$/) ?? [];
  return step ? { step: step === "workflow" ? step : Number(step), line: Number(line) || null } : null;
}

/** The first failure, or else what is at work. It stays with a running step until that has ended. */
function mostTelling() {
  const failed = run.steps.filter((step) => step.status === "errored" && !step.allowed_failure);
  const running = run.steps.filter((step) => step.status === "running");
  const first = run.status === "errored" || !run.finished_at ? failed.sort((a, b) => Date.parse(a.finished_at) - Date.parse(b.finished_at))[0] : null;
  if (run.status === "errored" && !first) return "workflow";
  const latest = run.steps.findLast((step) => step.kind === "do" && step.attempts) ?? run.steps.at(-1);
  return (first ?? running.find((step) => step.number === open) ?? running[0] ?? latest)?.number ?? "workflow";
}

function choose(fragment) {
  history.replaceState(null, "", fragment);
  show(true);
}

function show(chosen = false) {
  const { step, line } = linked() ?? { step: mostTelling(), line: null };
  if (step !== open || (chosen && line)) log.open(step, line);
  const moved = step !== open;
  open = step;
  list.select(step);
  if (moved && !chosen) list.reveal();
  describe(run.steps.find((each) => each.number === step));
}

function describe(step) {
  part("workflow").ariaCurrent = open === "workflow" ? "step" : null;
  if (part("restart-step")) part("restart-step").hidden = !step;
  part("raw").search = step ? new URLSearchParams({ step: step.name }) : "";
  const otherwise = open === "workflow" ? "The workflow's own output" : "A step from before a restart";
  part("step-name").replaceChildren(...(step ? [mark(step.status), step.name, ...tags(step)] : [otherwise]));
  part("step-facts").replaceChildren(...(step ? facts(step) : []));
}

function facts(step) {
  const after = new Set((run.steps.find((each) => each.number === step.beside) ?? step).after);
  const before = run.steps.filter((each) => after.has(each.number));
  const links = before.slice(0, MOST_LINKS).flatMap((each, at) => [at ? ", " : "After ", element("a", { href: `#step-${each.number}` }, each.name)]);
  const until = step.wake_at && !step.finished_at && new Date(step.wake_at).toLocaleString();
  const awaited = step.kind === "wait" ? `Waits for the event “${step.event_type}” until` : step.kind === "do" ? "Waits until" : "Sleeps until";
  return [
    links.length && element("p", { class: "muted" }, links, before.length > MOST_LINKS && ` and ${before.length - MOST_LINKS} more`),
    step.approved_at && element("p", { class: "muted" }, `Waited ${duration((Date.parse(step.approved_at) - Date.parse(step.started_at)) / 1000)} for approval`),
    until && element("p", { class: "muted" }, `${awaited} ${until}`),
    step.conflicts.length && element("p", { class: "muted" }, `The steps before it changed these differently: ${step.conflicts.join(", ")}`),
    step.error && element("p", { class: "fault mono" }, step.error.split("\n")[0]),
  ].filter(Boolean);
}

const outline = ({ status, awaiting, steps }) => JSON.stringify([status, awaiting, steps.filter((step) => step.finished_at).length]);
const following = followRun(id, {
  onLog: log.refresh,
  onState(latest) {
    const changed = !run || outline(run) !== outline(latest);
    run = latest;
    list.show(run.steps);
    part("tally").textContent = `${run.steps.filter((step) => step.status === "complete").length} of ${run.steps.length} passed`;
    show();
    if (changed) updateRest();
  },
});

function act(button, action, question, body) {
  if (question && !confirm(question)) return;
  acting(button, async () => {
    await api("POST", `/runs/${id}/${action}`, body);
    following.resume();
    updateRest();
  });
}

part("summary").addEventListener("click", ({ target }) => target.dataset.action && act(target, target.dataset.action, target.dataset.confirm));
part("restart-step")?.addEventListener("click", ({ target }) => {
  const { name, number } = run.steps.find((step) => step.number === open);
  act(target, "restart", `Run “${name}” again, with every step that came after it?`, { from_step: number });
});
takeAnswers(following.resume);
addEventListener("hashchange", () => {
  if (!run || !linked()) return;
  show(true);
  part("log").scrollIntoView({ block: "nearest" });
});
setInterval(() => {
  const elapsed = document.querySelector("[data-since]");
  if (elapsed) elapsed.textContent = duration(Date.now() / 1000 - elapsed.dataset.since);
}, 1000);

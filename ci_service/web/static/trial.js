// The playground's right half: one run, as it goes.

import { api } from "./api.js";
import { acting, element } from "./dom.js";
import { followRun } from "./follow.js";
import { LogViewer } from "./log.js";
import { StepList, mark } from "./steps.js";

const part = (id) => document.getElementById(id);
const eventForm = part("event");
let current = null;

export function jsonIn(field, subject) {
  try {
    return field.value.trim() ? JSON.parse(field.value) : null;
  } catch (error) {
    field.focus();
    throw new Error(`${subject} not JSON: ${error.message}`);
  }
}

export function watch(id, editor) {
  current?.following.stop();
  part("idle").hidden = true;
  part("watch").hidden = false;
  part("open-run").href = `/runs/${id}`;
  part("sent").textContent = "";

  const log = new LogViewer(part("log"), id);
  let selected = null;
  const steps = new StepList(part("checklist"), {
    timeline: false,
    onSelect(number) {
      selected = selected === number ? null : number;
      steps.select(selected);
      log.open(selected ?? "all");
    },
  });
  log.open();

  function onState(run) {
    steps.show(run.steps);
    showStatus(run);
    showApprovals(run);
    showResult(run, editor);
    suggestEvent(run);
  }
  current = { id, following: followRun(id, { onState, onLog: log.refresh }) };
}

function showStatus({ status, finished_at }) {
  const sign = mark(status);
  part("status").replaceChildren(element("span", { class: `status ${status}` }, sign, sign.title));
  sign.ariaHidden = "true";
  part("stop").hidden = eventForm.hidden = Boolean(finished_at);
}

function showApprovals({ id, awaiting }) {
  const rows = awaiting.map(({ step, ticket }) => {
    const button = (words, action, look) =>
      element("button", { class: look, onclick: ({ currentTarget }) => acting(currentTarget, () => api("POST", `/runs/${id}/${action}`, { step, ticket })) }, words);
    const question = element("span", { class: "grows" }, element("b", {}, step), " waits for approval");
    return element("div", { class: "under row" }, question, button("Reject", "reject", "danger"), button("Approve", "approve", "primary"));
  });
  // Rows that have not changed stay, and so does the focus in them.
  const look = JSON.stringify([id, awaiting]);
  if (part("approvals").dataset.look !== look) part("approvals").replaceChildren(...rows);
  part("approvals").dataset.look = look;
}

function showResult({ status, output, error }, editor) {
  const shown = [];
  if (status === "complete") shown.push(element("h3", {}, "Output"), element("pre", {}, JSON.stringify(output, null, 2)));
  if (error) shown.push(element("p", { class: "notice bad" }, error));
  part("result").replaceChildren(...shown);
  part("result").hidden = !shown.length;
  const line = error?.match(/^workflow\.py:(\d+): /);
  if (line) editor.mark(Number(line[1]));
}

function suggestEvent({ steps, awaiting }) {
  const field = eventForm.elements.type;
  const waiting = steps.find((step) => step.status === "waiting" && step.event_type && !awaiting.some((each) => each.step === step.name));
  // As the default value, which gives way to anything typed.
  field.defaultValue = waiting?.event_type ?? "";
  eventForm.querySelector("button").classList.toggle("primary", Boolean(waiting));
}

part("stop").addEventListener("click", ({ currentTarget }) => acting(currentTarget, () => api("POST", `/runs/${current.id}/terminate`)));

eventForm.addEventListener("submit", (event) => {
  event.preventDefault();
  acting(eventForm.querySelector("button"), async () => {
    const type = eventForm.elements.type.value;
    await api("POST", `/runs/${current.id}/events`, { type, payload: jsonIn(eventForm.elements.payload, "the payload is") });
    eventForm.reset();
    part("sent").textContent = `Sent "${type}".`;
  });
});

// The form that starts a run, with a field for each input that the chosen ref's pipeline declares.

import { api } from "./api.js";
import { acting, element } from "./dom.js";

const [form, opener, ref, resolved, box, refusal] = ["manual-run", "open-manual-run", "ref", "resolved", "inputs", "refusal"].map(
  (id) => document.getElementById(id),
);
const repo = `/repos/${form.dataset.repo}`;

/** By an input's name: its declaration as text, its row, and a function that gives its value. */
let fields = new Map();
let loading = { ref: null, done: null };

function control({ type, choices, default: preset }) {
  const required = preset === null;
  if (choices) {
    const options = choices.map((choice, index) => element("option", { value: index, selected: choice === preset }, String(choice)));
    const select = element("select", { required }, required && element("option", { value: "" }, "Choose…"), options);
    return [select, () => choices[select.value]];
  }
  if (type === "bool") {
    const checkbox = element("input", { type: "checkbox", checked: preset });
    return [checkbox, () => checkbox.checked];
  }
  if (type === "str") {
    const text = element("input", { required, value: preset });
    return [text, () => text.value];
  }
  const largest = type === "int" ? Number.MAX_SAFE_INTEGER : null;
  const limits = { step: largest ? 1 : "any", max: largest, min: largest && -largest };
  const number = element("input", { type: "number", required: true, value: preset, ...limits });
  return [number, () => number.valueAsNumber];
}

function field(input) {
  const declared = JSON.stringify(input);
  if (fields.get(input.name)?.declared === declared) return fields.get(input.name);
  const [made, value] = control(input);
  const name = element("span", {}, input.name, " ", input.default === null && element("span", { class: "tag warn" }, "required"));
  const label = made.type === "checkbox" ? element("label", { class: "row" }, made, name) : element("label", {}, name, made);
  return { declared, value, row: element("div", {}, label, element("p", { class: "muted small" }, input.description)) };
}

function refuse(error) {
  refusal.textContent = error?.message ?? "";
  refusal.hidden = !error;
}

async function load(wanted) {
  resolved.textContent = "Reading the pipeline…";
  const found = await api("GET", `${repo}/inputs?${new URLSearchParams({ ref: wanted })}`).catch((error) => ({ error }));
  if (loading.ref !== wanted) return false;
  refuse(found.error);
  if (found.error) {
    resolved.textContent = "";
    loading.ref = null;
    return false;
  }
  resolved.textContent = `${found.ref} is at ${found.sha.slice(0, 7)}.${found.items.length ? "" : " Its pipeline has no inputs."}`;
  const before = [...fields.values()];
  fields = new Map(found.items.map((input) => [input.name, field(input)]));
  const after = [...fields.values()];
  const same = before.length === after.length && before.every((each, index) => each === after[index]);
  if (!same) box.replaceChildren(...after.map(({ row }) => row));
  return true;
}

/** Resolves to whether the fields are now those of the ref that is typed. */
function loaded() {
  const wanted = ref.value.trim();
  if (loading.ref !== wanted) loading = { ref: wanted, done: load(wanted) };
  return loading.done;
}

opener.addEventListener("click", () => {
  form.hidden = !form.hidden;
  opener.setAttribute("aria-expanded", !form.hidden);
  if (form.hidden) return;
  ref.focus();
  loading.ref = null;
  loaded();
});
ref.addEventListener("change", loaded);

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const seen = [...fields.values()];
  acting(form.querySelector("button"), async () => {
    // Nothing starts with an input that the visitor has not yet seen.
    if (!(await loaded()) || [...fields.values()].some((each) => !seen.includes(each))) return;
    const inputs = Object.fromEntries([...fields].map(([name, { value }]) => [name, value()]));
    await api("POST", `${repo}/runs`, { ref: ref.value.trim() || null, inputs }).then(({ id }) => location.assign(`/runs/${id}`), refuse);
  });
});

// The playground's left half: the draft, and running it.

import { api } from "./api.js";
import { acting } from "./dom.js";
import { Editor } from "./editor.js";
import { jsonIn, watch } from "./trial.js";

const [form, source, params, loadError, run] = ["trial", "source", "params", "load-error", "run"].map((id) => document.getElementById(id));
const DRAFT = `dynwf draft ${form.dataset.tenant}`;

/** A browser may refuse storage, and then there is no draft. */
function stored(work) {
  try {
    return work(localStorage);
  } catch {
    return null;
  }
}

const draft = stored((storage) => JSON.parse(storage.getItem(DRAFT)));
if (draft) [source.value, params.value] = [draft.source, draft.params];
const editor = new Editor(source, document.getElementById("gutter"));

form.addEventListener("input", () => stored((storage) => storage.setItem(DRAFT, JSON.stringify({ source: source.value, params: params.value }))));

document.getElementById("reset").addEventListener("click", () => {
  params.value = params.defaultValue;
  loadError.hidden = true;
  editor.replaceAll(source.defaultValue);
});

form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  run.click();
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  acting(run, async () => {
    const body = { source: source.value, params: jsonIn(params, "the params are") };
    loadError.hidden = true;
    editor.mark(null);
    try {
      const { id } = await api("POST", "/playground/runs", body);
      history.replaceState(null, "", `#${id}`);
      watch(id, editor);
      document.getElementById("watch").scrollIntoView({ block: "nearest" });
    } catch (error) {
      if (error.status !== 422) throw error;
      loadError.textContent = error.message;
      loadError.hidden = false;
      if (error.body.line) editor.goTo(error.body.line);
    }
  });
});

if (/^#[0-9a-f]{24}$/.test(location.hash)) watch(location.hash.slice(1), editor);

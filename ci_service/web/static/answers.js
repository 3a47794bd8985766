// Approving and rejecting.

import { api } from "./api.js";
import { acting } from "./dom.js";
import { updatePage } from "./updates.js";

export function takeAnswers(onAnswered) {
  document.addEventListener("submit", (event) => {
    const { target: form, submitter } = event;
    if (!form.matches(".answer")) return;
    event.preventDefault();
    const { comment, rollback } = form.elements;
    const answer = { ticket: form.dataset.ticket, comment: comment.value || null, rollback: rollback?.checked ?? false };
    acting(submitter, async () => {
      try {
        await api("POST", `/runs/${form.dataset.run}/${submitter.value}`, answer);
        onAnswered(submitter.value, form.dataset.run);
      } finally {
        await updatePage();
      }
    });
  });
}

import { api } from "./api.js";
import "./copy.js";
import { acting } from "./dom.js";

// On the document, since the welcome is replaced as the set-up advances.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.id !== "create-app") return;
  event.preventDefault();
  acting(form.querySelector("button"), async () => {
    const link = await api("POST", "/github/app/manifest", { organization: form.organization.value || null });
    const { pathname, search } = new URL(link.url);
    location.assign(pathname + search); // The visitor may have come by another address than the public one.
  });
});

import { api } from "./api.js";
import "./copy.js";
import { acting } from "./dom.js";

const form = document.getElementById("create-app");

form?.addEventListener("submit", (event) => {
  event.preventDefault();
  acting(form.querySelector("button"), async () => {
    const link = await api("POST", "/github/app/manifest", { organization: form.organization.value || null });
    location.assign(link.url);
  });
});

import { api, request } from "./api.js";

const form = document.getElementById("sign-in");
const refusal = document.getElementById("refusal");

async function signIn(token) {
  const bytes = String.fromCharCode(...new TextEncoder().encode(token));
  await request("/api/v1/sessions", { method: "POST", headers: { Authorization: `Bearer ${bytes}` } }).catch((error) => {
    throw error.status === 401 ? new Error("That token is wrong, revoked or expired.") : error;
  });
  await api("GET", "/whoami").catch(() => {
    throw new Error("The browser did not keep the cookie. Allow cookies, and open the service by its public URL.");
  });
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await signIn(document.getElementById("token").value.trim());
    location.replace(form.dataset.next + location.hash);
  } catch (error) {
    refusal.textContent = error.message;
    refusal.hidden = false;
  }
});

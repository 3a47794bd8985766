import { updatePage } from "./updates.js";

const SECONDS = 5;

function update() {
  const inUse = document.querySelector("#runs a:hover, #runs:focus-within");
  if (!document.hidden && !inUse) updatePage().catch(() => {}); // The next turn tries again.
}

setInterval(update, SECONDS * 1000);
document.addEventListener("visibilitychange", update);

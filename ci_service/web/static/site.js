// What every page does.

import { request } from "./api.js";
import { acting } from "./dom.js";

document.getElementById("sign-out")?.addEventListener("click", ({ currentTarget }) =>
  acting(currentTarget, async () => {
    await request("/logout", { method: "POST" });
    location.assign("/login");
  }),
);

import { takeAnswers } from "./answers.js";
import { element } from "./dom.js";
import { updatePage } from "./updates.js";

takeAnswers((verdict, run) => {
  const link = element("a", { href: `/runs/${run}` }, "Follow the run");
  document.getElementById("answered").replaceChildren(verdict === "approve" ? "Approved. " : "Rejected. ", link);
});

// Only on coming back: a request that appeared while someone reads could slide under their click.
document.addEventListener("visibilitychange", () => document.hidden || updatePage().catch(() => {}));

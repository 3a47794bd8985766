// Building elements, and telling the visitor of a failure.

/** Strings among the children become text, never markup. Attributes and children that are null or false are left out. */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) made.setAttribute(name, value === true ? "" : value);
  }
  made.append(...children.flat().filter((child) => child != null && child !== false));
  return made;
}

export function toast(text) {
  const box = document.getElementById("toast");
  const dismiss = element("button", { class: "quiet", onclick: () => box.replaceChildren() }, "Dismiss");
  box.replaceChildren(element("span", {}, text[0].toUpperCase() + text.slice(1)), dismiss);
}

/** Keeps the button disabled while `work` runs, and shows why it failed if it does. */
export async function acting(button, work) {
  button.disabled = true;
  document.getElementById("toast").replaceChildren();
  try {
    await work();
  } catch (error) {
    toast(error.message);
  } finally {
    button.disabled = false;
  }
}

/** Calls that come while `work` runs share one more run of it, `pause` milliseconds later, or longer after slow work. */
export function coalesced(work, pause = 0) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    while (wanted) {
      wanted = false;
      const began = performance.now();
      await work().catch((error) => toast(error.message));
      const rest = pause && Math.max(pause, Math.min(3 * (performance.now() - began), 3000));
      await new Promise((resolve) => setTimeout(resolve, rest));
    }
    running = false;
  };
}

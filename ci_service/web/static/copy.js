// The Copy buttons, including those that a page adds later.

document.addEventListener("click", async ({ target: button }) => {
  if (!button.matches("[data-copy]")) return;
  const text = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
  } catch {
    // Over plain HTTP a page has no clipboard.
    getSelection().selectAllChildren(text);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
});

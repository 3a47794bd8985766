// Brings the parts of a page that are marked `data-live` up to date, from the same page as the service renders it now.

import { request } from "./api.js";

/** A child with the same `data-key` as before stays, with what was typed in it. One with none stays if it is unchanged. */
export async function updatePage() {
  const text = await (await request(location.pathname + location.search)).text();
  const fresh = new DOMParser().parseFromString(text, "text/html");
  const identity = (node) => node.dataset.key ?? node.outerHTML;
  document.title = fresh.title;
  for (const region of document.querySelectorAll("[data-live]")) {
    const present = new Map([...region.children].map((node) => [identity(node), node]));
    const wanted = [...fresh.getElementById(region.id).children].map((node) => present.get(identity(node)) ?? node);
    for (const node of [...region.children]) if (!wanted.includes(node)) node.remove();
    wanted.forEach((node, at) => region.children[at] === node || region.insertBefore(node, region.children[at] ?? null));
  }
}

// Brings an application's table of kernels and its patches to life. A search is unpacked only when it is opened.

import { chartsView } from "./charts.js";
import { html } from "./dom.js";
import { Explorer, runHeader } from "./explorer.js";
import { drawPatch } from "./page.js";
import { unpack } from "./run.js";

async function kernelView(row, packed) {
  const explorer = new Explorer();
  const charts = html("div");
  const isLeftAlone = !row.classList.contains("om-is-patched");
  const parts = [
    html("h2", {}, `The search for ${row.querySelector("button").textContent}`),
    isLeftAlone && html("p", { class: "om-warning" }, html("b", {}, "Not in the patch. "), row.lastElementChild.textContent),
  ];
  explorer.show(await unpack(packed));
  charts.append(chartsView(explorer.latest, (id) => explorer.select(id)));
  const header = html("header", { class: "om-header" }, runHeader(explorer.latest, explorer.latest.headline, "on its captured launches"));
  return html("div", {}, parts, header, explorer.element, charts);
}

export function enliven(root) {
  const place = root.querySelector(".om-kernel");
  const runs = new Map([...place.querySelectorAll("template")].map(({ dataset }) => [dataset.target, dataset.run]));
  const rows = [...root.querySelectorAll("tr[data-target]")];
  const views = new Map();

  async function openKernel(row) {
    if (!views.has(row)) views.set(row, kernelView(row, runs.get(row.dataset.target)));
    place.replaceChildren(await views.get(row));
    for (const each of rows) each.setAttribute("aria-current", each === row);
    place.hidden = false;
    place.scrollIntoView({ block: "start" });
  }
  for (const row of rows) row.addEventListener("click", () => openKernel(row));

  const patches = [...root.querySelectorAll(".om-patch")];
  root.querySelector(".om-leave-out select")?.addEventListener("change", async ({ target }) => {
    patches.forEach((patch, index) => (patch.hidden = index !== target.selectedIndex));
    await drawPatch(patches[target.selectedIndex]);
  });
}

// What the reports of a search and of an application share.

import { diffView } from "./code.js";
import { offerCopies } from "./downloads.js";
import { unpack } from "./run.js";

export function part(id) {
  return document.getElementById(id);
}

export async function drawPatch(place) {
  const packed = place.dataset.patch;
  if (!packed) return;
  delete place.dataset.patch;
  offerCopies(place.querySelector(".om-downloads"));
  const { lines, before, after } = await unpack(packed);
  place.append(diffView(lines, before, after));
}

export function drawPatches(root) {
  return Promise.all([...root.querySelectorAll("[data-patch]:not([hidden])")].map(drawPatch));
}

export async function finishPage() {
  await drawPatches(document);
  part(location.hash.slice(1))?.scrollIntoView(); // the browser went there before what is above it was drawn
  document.body.dataset.ready = "";
}

// What the reports of a search and of an application share.

import { diffView } from "./code.js";
import { offerCopies } from "./downloads.js";
import { unpack } from "./run.js";

const MOST_OPEN_FILES = 4;

export function part(id) {
  return document.getElementById(id);
}

export async function drawPatch(place) {
  const { lines, before, after } = await unpack(place.dataset.patch);
  delete place.dataset.patch;
  place.append(diffView(lines, before, after, MOST_OPEN_FILES));
}

export async function finishPage() {
  await Promise.all([...document.querySelectorAll("[data-patch]:not([hidden])")].map(drawPatch));
  document.querySelectorAll(".om-downloads").forEach(offerCopies);
  part(location.hash.slice(1))?.scrollIntoView(); // the browser went there before what is above it was drawn
  document.body.dataset.ready = "";
}

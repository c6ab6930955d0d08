// How a candidate looks: its shape says what is known of it, and its colour how fast it is.

import { svg } from "./dom.js";

const CIRCLE = "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0";
export const KINDS = {
  measured: { name: "measured", shape: CIRCLE },
  predicted: { name: "predicted", shape: "M0-6.5 6.5 0 0 6.5-6.5 0Z" },
  skipped: { name: "skipped", shape: "M-5.5-4.5H5.5L0 5.5Z", hint: "Neither checked nor timed: its figure is a forecast" },
  restricted: { name: "restricted", shape: "M-4-4H4V4H-4Z", hint: "Right, but it gives up a property" },
  failed: { name: "failed", shape: "M-4-4 4 4M4-4-4 4" },
  unsupported: { name: "unchecked", shape: `${CIRCLE}M-3.5 3.5 3.5-3.5`, hint: "It could not be checked here" },
  duplicate: { name: "duplicate", shape: "M-4.5-2H4.5M-4.5 2H4.5", hint: "The same code as another candidate" },
  pending: { name: "pending", shape: CIRCLE, hint: "Under way" },
  unreached: { name: "not reached", shape: CIRCLE, hint: "The search ended first" },
};

// Grey at 1x. Gains run through blue to green at the run's best, and losses to orange.
export function colour(run, speedup) {
  if (!speedup) return "var(--om-muted)";
  const mix = (to, from, share) => `color-mix(in oklab, var(--om-${to}) ${Math.min(1, share) * 100}%, var(--om-${from}))`;
  if (speedup <= 1) return mix("slower", "even", -Math.log2(speedup));
  const share = Math.log(speedup) / Math.log(run.top);
  return share < 0.5 ? mix("faster", "even", share * 2) : mix("fastest", "faster", (share * 2 - 1) ** 2);
}

export function mark(kind, tint, scale = 1) {
  const style = tint && `--om-tint:${tint}`;
  return svg("path", { class: `om-mark om-${kind}`, d: KINDS[kind].shape, style, transform: `scale(${scale})` });
}

export function icon(kind, tint) {
  return svg("svg", { class: "om-icon", viewBox: "-8 -8 16 16", "aria-hidden": "true" }, mark(kind, tint));
}

// Draws what charts.py computed. A point is a candidate, and a click on it selects that one.

import { html, onWidth, svg } from "./dom.js";
import { colour, mark } from "./marks.js";

const HEIGHT = 250;
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const INSET = { left: 52, right: 12, top: 10, bottom: 38 };

function roundTicks(low, high) {
  const rough = (high - low) / 5;
  const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(rough))).find((each) => each >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function logTicks(low, high) {
  if (high / low < 8) return roundTicks(low, high);
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power++) {
    ticks.push(...(high / low < 150 ? [1, 2, 5] : [1]).map((each) => each * 10 ** power));
  }
  return ticks.filter((tick) => low <= tick && tick <= high);
}

function axis(values, isLinear, from, to) {
  const [warp, unwarp] = isLinear ? [Number, Number] : [Math.log, Math.exp];
  const [least, most] = [Math.min, Math.max].map((pick) => warp(values.reduce((a, b) => pick(a, b))));
  const pad = Math.max((most - least) * (isLinear ? 0.04 : 0.1), 0.15);
  const [low, high] = [least - pad, most + pad];
  return {
    at: (value) => from + ((warp(value) - low) / (high - low)) * (to - from),
    ticks: (isLinear ? roundTicks : logTicks)(unwarp(low), unwarp(high)),
  };
}

function tickText(value) {
  return COMPACT.format(value || 0);
}

function plotLine(line, x, y) {
  const corners = line.points.map(([a, b]) => [x.at(a), y.at(b)]);
  const [[x0, y0], [x1, y1]] = [corners[0], corners.at(-1)];
  const angle = (Math.atan2(y1 - y0, x1 - x0) * 180) / Math.PI;
  const isFlat = y0 === y1;
  const placing = { transform: `translate(${isFlat ? [x1, y1] : [x0, y0]}) rotate(${angle})` };
  return [
    svg("polyline", { class: line.is_bound ? "om-bound" : "om-trend", points: corners.join(" ") }),
    svg("text", { ...placing, y: isFlat ? 13 : -6, "text-anchor": isFlat ? "end" : "start" }, line.label),
  ];
}

function plotPoint(run, point, x, y, width, select) {
  const node = run.nodes[point.node];
  const [left, top] = [x.at(point.x), y.at(point.y)];
  const side = left > width - 80 ? -1 : 1;
  return svg(
    "g",
    { class: point.label ? "om-point om-named" : "om-point", transform: `translate(${left} ${top})`, click: () => select(node.id) },
    svg("title", {}, `#${node.id} ${node.title}\n${node.figure} ${node.evidence}`),
    point.span && svg("line", { y1: y.at(point.span[0]) - top, y2: y.at(point.span[1]) - top }),
    mark(node.kind, colour(run, node.speedup), point.label ? 1.1 : 0.65),
    point.label && svg("text", { x: 10 * side, y: -6, "text-anchor": side > 0 ? "start" : "end" }, point.label),
  );
}

function plot(run, chart, width, select) {
  const [right, bottom] = [width - INSET.right, HEIGHT - INSET.bottom];
  const corners = [...chart.points.map((point) => [point.x, point.y]), ...chart.lines.flatMap((line) => line.points)];
  const x = axis(corners.map(([value]) => value), chart.is_x_linear, INSET.left, right);
  const y = axis([...corners.map(([, value]) => value), ...chart.points.flatMap((point) => point.span ?? [])], false, bottom, INSET.top);
  // Of points that would hide each other, one is drawn.
  const spot = (point) => point.label || `${Math.round(x.at(point.x) / 4)} ${Math.round(y.at(point.y) / 4)}`;
  const apart = new Map(chart.points.map((point) => [spot(point), point]));
  const namedLast = [...apart.values()].sort((a, b) => Boolean(a.label) - Boolean(b.label));
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": chart.title },
    x.ticks.map((tick) => [
      svg("path", { class: "om-grid", d: `M${x.at(tick)} ${INSET.top}V${bottom}` }),
      svg("text", { x: x.at(tick), y: bottom + 15, "text-anchor": "middle" }, tickText(tick)),
    ]),
    y.ticks.map((tick) => [
      svg("path", { class: "om-grid", d: `M${INSET.left} ${y.at(tick)}H${right}` }),
      svg("text", { x: INSET.left - 6, y: y.at(tick) + 4, "text-anchor": "end" }, tickText(tick)),
    ]),
    svg("text", { x: (INSET.left + right) / 2, y: HEIGHT - 5, "text-anchor": "middle" }, chart.x_label),
    svg("text", { transform: `translate(11 ${bottom / 2}) rotate(-90)`, "text-anchor": "middle" }, chart.y_label),
    chart.lines.map((line) => plotLine(line, x, y)),
    namedLast.map((point) => plotPoint(run, point, x, y, width, select)),
  );
}

export function chartsView(run, select) {
  const figures = run.charts.map((chart) => {
    const area = html("div", { style: `height:${HEIGHT}px` });
    onWidth(area, () => area.replaceChildren(plot(run, chart, area.clientWidth, select)));
    return html("figure", {}, html("h4", {}, chart.title), area, html("figcaption", {}, chart.caption));
  });
  return html("div", { class: "om-charts" }, figures);
}

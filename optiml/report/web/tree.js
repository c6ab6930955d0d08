// The tree, from left to right. A node shares its row with its best child, so the winning path is the top row.

import { svg } from "./dom.js";
import { KINDS, colour, mark } from "./marks.js";

export const ROW = 22; // pixels from one row to the next, at the natural zoom
const LEAST_LABELLED_ROW = 12;
const ROOT_COLUMN = 122;
const LEAST_COLUMN = 168;
const MOST_COLUMN = 300;
const MARGIN = 20;
const ELBOW = 18;
const ruler = document.createElement("canvas").getContext("2d");

// The nodes on show, in reading order, each with its row and depth.
export function layOut(run, view) {
  const places = [];
  let rows = 0;
  const visit = (node, depth, above) => {
    const shown = node.children.filter((child) => view.kept?.has(child.id) ?? true);
    const isFolded = shown.length > 0 && view.collapsed.has(node.id) && !view.kept;
    const place = { node, depth, above, row: rows, isFolded, isLeaf: isFolded || shown.length === 0 };
    places.push(place);
    if (place.isLeaf) rows++;
    else shown.forEach((child) => visit(child, depth + 1, place));
  };
  visit(run.nodes[0], 0, null);
  return { places, rows, depth: places.reduce((most, place) => Math.max(most, place.depth), 0) };
}

function widthOf(text, weight, family) {
  ruler.font = `${weight} 12px ${family}`;
  return ruler.measureText(text).width;
}

// A node's number, its figure, and as much of its title as there is room for.
function label(run, { node, isFolded }, room, family) {
  const figure = node === run.winner ? `★ ${run.winnerSpeedup}` : node.parent === null ? "" : node.figure || KINDS[node.kind].name;
  const count = isFolded ? `+${node.size - 1}` : "";
  const lead = widthOf(`#${node.id} `, 400, family) + widthOf(`${figure} ${count} `, 600, family);
  const fits = (text) => lead + widthOf(text, 400, family) <= room;
  let title = [node.gist && `${node.title} · ${node.gist}`, node.title].find((text) => text && fits(text)) ?? node.short;
  if (!fits(title)) {
    const letters = Math.floor((title.length * (room - lead)) / widthOf(title, 400, family)) - 2;
    title = letters > 3 ? `${title.slice(0, letters).trimEnd()}…` : "";
  }
  const bold = svg("tspan", { class: node.speedup ? "om-figure" : "om-figure om-timeless" }, figure);
  const parts = [`#${node.id} `, bold, ` ${title} `, svg("tspan", { class: "om-count" }, count)];
  return [svg("text", { x: 11, y: 4 }, parts), 11 + lead + widthOf(title, 400, family)];
}

function edge(place) {
  const { x, y, above } = place;
  const [trunk, turn] = [x - ELBOW, Math.min(6, y - above.y)];
  if (y === above.y) return `M${above.end} ${y}H${x - 7}`;
  return `M${trunk} ${above.y}V${y - turn}q0 ${turn} ${turn} ${turn}H${x - 7}`;
}

export function drawTree(run, layout, view, width, family) {
  const column = Math.min(MOST_COLUMN, Math.max(LEAST_COLUMN, (width - MARGIN - ROOT_COLUMN) / (layout.depth + 0.3)));
  const xOf = (depth) => MARGIN + (depth && ROOT_COLUMN + (depth - 1) * column);
  const right = Math.max(width, xOf(layout.depth) + column);
  const isLabelled = view.pitch >= LEAST_LABELLED_ROW;
  const scale = Math.max(0.45, Math.min(1, view.pitch / 14));
  const [edges, path, nodes] = [[], [], []];
  for (const place of layout.places) {
    const { node, depth, row, isLeaf, isFolded } = place;
    place.x = xOf(depth);
    place.y = MARGIN + (row && (row - 1) * view.pitch + Math.max(view.pitch, 16));
    const room = isLeaf ? right - place.x - 24 : xOf(depth + 1) - place.x - ELBOW - 18;
    const hasLabel = isLabelled || row === 0;
    const [text, length] = hasLabel ? label(run, place, room, family) : [null, 4];
    place.end = place.x + length;
    if (place.above) (run.onPath.has(node.id) ? path : edges).push(svg("path", { d: edge(place) }));
    const reach = hasLabel ? Math.min(ROW, Math.max(view.pitch, 16)) / 2 : 4;
    const classes = ["om-node", view.matches?.has(node.id) === false && "om-faint", node.isPruned && "om-pruned"];
    place.element = svg(
      "g",
      {
        class: classes.filter(Boolean).join(" "),
        transform: `translate(${place.x} ${place.y})`,
        "data-id": node.id,
        role: "treeitem",
        "aria-level": depth + 1,
        "aria-expanded": (isFolded || !isLeaf) && String(!isFolded),
      },
      svg("title", {}, `#${node.id} ${node.title}\n${node.figure ? `${node.figure} ${node.evidence}` : KINDS[node.kind].name}`),
      svg("rect", { x: -reach, y: -reach, width: length + reach + 2, height: 2 * reach, rx: reach }),
      mark(node.kind, colour(run, node.speedup), hasLabel ? 1 : scale),
      text,
    );
    nodes.push(place.element);
    if (isLabelled && place.above && (isFolded || !isLeaf) && !view.kept) place.element.append(toggle(isFolded));
  }
  const height = layout.places.at(-1).y + MARGIN;
  const layers = [svg("g", { class: "om-edges" }, edges), svg("g", { class: "om-edges om-path" }, path), svg("g", {}, nodes)];
  return svg("svg", { width: right, height }, layers);
}

function toggle(isFolded) {
  return svg(
    "g",
    { class: "om-toggle", transform: `translate(${-ELBOW} 0)` },
    svg("title", {}, isFolded ? "Expand" : "Collapse"),
    svg("circle", { r: 5.5 }),
    svg("path", { d: isFolded ? "M-3 0H3M0-3V3" : "M-3 0H3" }),
  );
}

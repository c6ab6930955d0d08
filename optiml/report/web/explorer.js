// The tree with its controls, and the selected candidate below it. The report and the widget both show this.

import { detailView } from "./detail.js";
import { button, html, onWidth } from "./dom.js";
import { KINDS, colour, icon } from "./marks.js";
import { lineage } from "./run.js";
import { ROW, drawTree, layOut } from "./tree.js";

const MOST_UNFOLDED = 200; // a larger tree opens with its side branches collapsed

export class Explorer {
  view = { collapsed: new Set(), pitch: ROW, kept: null, matches: null };
  hiddenKinds = new Set();
  chosen = null; // until the user chooses, the selection follows the best
  until = Infinity; // the last candidate on show

  constructor(onSelect = () => {}) {
    this.onSelect = onSelect;
    this.query = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", input: () => this.draw() });
    this.legend = html("div", { class: "om-legend" });
    this.slider = html("input", { type: "range", min: 0, "aria-label": "History", input: () => this.slide() });
    this.moment = html("output");
    this.canvas = html("div", {
      class: "om-tree",
      role: "tree",
      tabindex: 0,
      "aria-label": "The search tree",
      click: (event) => this.click(event),
      keydown: (event) => this.press(event),
      wheel: (event) => this.wheel(event),
    });
    this.detail = html("div");
    const zoom = [
      button("−", () => this.zoom(this.view.pitch / 1.5), { "aria-label": "Zoom out" }),
      button("Fit", () => this.zoom(0)),
      button("+", () => this.zoom(this.view.pitch * 1.5), { "aria-label": "Zoom in" }),
    ];
    const fold = [button("Collapse", () => this.fold(true)), button("Expand", () => this.fold(false))];
    const groups = [fold, zoom].map((buttons) => html("div", { class: "om-choices" }, buttons));
    this.element = html(
      "div",
      { class: "om-explorer" },
      html("div", { class: "om-bar" }, this.legend, html("div", { class: "om-tools" }, this.query, groups)),
      this.canvas,
      html("div", { class: "om-bar om-history" }, html("label", {}, "History", this.slider), this.moment),
      this.detail,
    );
    onWidth(this.canvas, () => this.run && this.draw());
  }

  get selected() {
    return this.run.nodes[this.chosen] ?? this.run.nodes[this.run.featured];
  }

  // Shows a run, or a later state of it. Zoom, filters and the selection stay as they are.
  show(run) {
    const wasSmall = (this.run?.nodes.length ?? 0) <= MOST_UNFOLDED;
    this.run = run;
    if (wasSmall && run.nodes.length > MOST_UNFOLDED) this.collapseSides();
    this.slider.max = run.nodes.length - 1;
    this.slider.value = Math.min(this.until, run.nodes.length - 1);
    this.drawLegend();
    this.draw();
    this.drawDetail();
  }

  select(id) {
    this.chosen = id;
    const opened = lineage(this.run, this.selected).slice(0, -1).filter((node) => this.view.collapsed.delete(node.id));
    if (opened.length > 0) this.draw();
    this.decorate();
    this.drawDetail();
    const place = this.layout.places.find((each) => each.node.id === id);
    const { scrollTop, clientHeight } = this.canvas;
    if (place) this.canvas.scrollTop = Math.min(place.y - ROW, Math.max(scrollTop, place.y + ROW - clientHeight));
  }

  draw() {
    this.filter();
    this.layout = layOut(this.run, this.view);
    const { fontFamily } = getComputedStyle(this.canvas);
    const { scrollTop, scrollLeft, clientWidth } = this.canvas;
    this.canvas.replaceChildren(drawTree(this.run, this.layout, this.view, clientWidth || 800, fontFamily || "sans-serif"));
    this.canvas.scrollTo(scrollLeft, scrollTop);
    this.decorate();
  }

  // What changes without a new layout: the selection, and the moment in the history.
  decorate() {
    const { selected, until, run } = this;
    for (const { node, element, edge } of this.layout.places) {
      element.setAttribute("aria-selected", node === selected);
      for (const part of [element, edge]) part?.classList.toggle("om-later", node.id > until);
    }
    const sofar = run.nodes.slice(0, until + 1);
    const best = sofar.reduce((a, b) => (b.kind === run.evidence && b.speedup > a.speedup ? b : a));
    const seconds = sofar.reduce((most, node) => Math.max(most, node.seconds), 0).toFixed(0);
    const lead = best.parent === null ? "the original leads" : `best ${best.figure} in screening`;
    this.moment.textContent = `${sofar.length - 1} of ${run.nodes.length - 1} candidates · ${seconds} s · ${lead}`;
  }

  drawDetail() {
    const node = this.selected;
    const state = JSON.stringify([node.id, node.kind, node.facts, node.counters, node.isPruned, node === this.run.winner]);
    if (state !== this.detailState) this.detail.replaceChildren(detailView(this.run, node));
    this.detailState = state;
    this.onSelect(node);
  }

  drawLegend() {
    const { run, hiddenKinds } = this;
    const chips = Object.entries(KINDS).map(([kind, { name, hint }]) => {
      const count = run.nodes.filter((node) => node.kind === kind && node.parent !== null).length;
      const flip = (event) => {
        if (!hiddenKinds.delete(kind)) hiddenKinds.add(kind);
        event.currentTarget.setAttribute("aria-pressed", !hiddenKinds.has(kind));
        this.draw();
      };
      const attributes = { class: "om-chip", title: hint, "aria-pressed": String(!hiddenKinds.has(kind)) };
      return count > 0 && button([icon(kind), `${count} ${name}`], flip, attributes);
    });
    const top = Math.max(run.nodes[0].peak, 1.2);
    const stops = [0.5, 1, top ** 0.5, top ** 0.85, top].map((speedup) => colour(run, speedup));
    const ramp = html("span", { class: "om-ramp" }, "slower", html("i", { style: `background:linear-gradient(90deg,${stops})` }), "faster");
    this.legend.replaceChildren(...chips.filter(Boolean), ramp);
  }

  // A match keeps its ancestors on show, faintly.
  filter() {
    const words = this.query.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length === 0 && this.hiddenKinds.size === 0) return Object.assign(this.view, { kept: null, matches: null });
    const text = (node) => `#${node.id} ${node.title} ${node.proposer} ${node.kind} ${node.reason} ${node.rationale}`.toLowerCase();
    const matches = this.run.nodes.filter((node) => !this.hiddenKinds.has(node.kind) && words.every((word) => text(node).includes(word)));
    this.view.matches = new Set(matches.map((node) => node.id));
    this.view.kept = new Set(matches.flatMap((node) => lineage(this.run, node)).map((node) => node.id));
  }

  collapseSides() {
    const open = new Set(lineage(this.run, this.selected).map((node) => node.id));
    this.view.collapsed = new Set(this.run.nodes.map((node) => node.id).filter((id) => !open.has(id)));
  }

  fold(isCollapsed) {
    if (isCollapsed) this.collapseSides();
    else this.view.collapsed.clear();
    this.draw();
  }

  // No smaller than what fits the box.
  zoom(pitch) {
    const fitting = Math.min(ROW, (parseFloat(getComputedStyle(this.canvas).maxHeight) - 64) / this.layout.rows);
    const [before, top] = [this.view.pitch, this.canvas.scrollTop];
    this.view.pitch = Math.max(fitting, Math.min(2 * ROW, pitch));
    this.draw();
    this.canvas.scrollTop = (top * this.view.pitch) / before;
  }

  slide() {
    this.until = this.slider.value === this.slider.max ? Infinity : Number(this.slider.value);
    this.decorate();
  }

  wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    this.zoom(this.view.pitch * (event.deltaY < 0 ? 1.15 : 1 / 1.15));
  }

  click({ target }) {
    const element = target.closest(".om-node");
    if (!element) return;
    const id = Number(element.dataset.id);
    if (!target.closest(".om-toggle")) return this.select(id);
    if (!this.view.collapsed.delete(id)) this.view.collapsed.add(id);
    this.draw();
  }

  press(event) {
    const { places } = this.layout;
    const index = places.findIndex((place) => place.node === this.selected);
    const place = places[index] ?? places[0];
    const moves = {
      ArrowDown: () => places[index + 1],
      ArrowUp: () => places[index - 1],
      ArrowLeft: () => place.above,
      ArrowRight: () => ({ node: place.node.children[0] }),
    };
    if (!moves[event.key]) return;
    event.preventDefault();
    event.stopPropagation();
    const node = moves[event.key]()?.node;
    if (node) this.select(node.id);
  }
}

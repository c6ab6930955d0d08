// The tree with its controls, and the selected candidate below it. The report and the widget both show this.

import { detailView } from "./detail.js";
import { button, html, onWidth } from "./dom.js";
import { filtered } from "./filter.js";
import { KINDS, colour, icon } from "./marks.js";
import { asOf, lineage } from "./run.js";
import { ROW, drawTree, layOut } from "./tree.js";

const MOST_UNFOLDED = 200; // a larger tree opens with its side branches collapsed

export function runHeader(run, headline, about) {
  return [
    html("h2", { class: run.winner && "om-gain" }, headline),
    html("span", { class: `om-badge om-is-${run.evidence}` }, run.provenance),
    html("span", { class: "om-dim" }, [run.interval, about].filter(Boolean).join(" · ")),
  ];
}

export class Explorer {
  view = { collapsed: new Set(), pitch: ROW, kept: null, matches: null };
  hiddenKinds = new Set();
  chosen = null; // until the user chooses, the selection follows the best
  awaited = null; // a candidate to select as soon as it exists
  until = Infinity; // the last candidate on show
  latest = null; // the run at its end, whereas `run` is as it stood at `until`

  constructor(onSelect = () => {}) {
    this.onSelect = onSelect;
    this.query = html("input", { type: "search", placeholder: "Words or #12", "aria-label": "Filter", input: () => this.search() });
    this.noMatch = html("p", { class: "om-dim om-no-match", role: "status", hidden: "" }, "No candidate matches.");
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
      this.noMatch,
      this.canvas,
      html("div", { class: "om-bar om-history" }, html("label", {}, "History", this.slider), this.moment),
      this.detail,
    );
    onWidth(this.canvas, () => this.run && this.draw());
  }

  get selected() {
    return this.run.nodes[this.chosen] ?? this.run.featured;
  }

  // Shows a run, or a later state of it. Zoom, filters and the selection stay as they are.
  show(whole) {
    const [last, wasSmall] = [whole.nodes.length - 1, (this.whole?.nodes.length ?? 0) <= MOST_UNFOLDED];
    this.whole = whole;
    this.latest = asOf(whole);
    this.slider.max = last;
    this.goTo(this.until);
    if (wasSmall && whole.nodes.length > MOST_UNFOLDED) this.collapseSides();
    this.draw();
    this.drawDetail();
    if (whole.nodes[this.awaited]) this.select(this.awaited);
  }

  goTo(until) {
    this.until = until;
    this.run = until === Infinity ? this.latest : asOf(this.whole, until);
    const { nodes, best } = this.run;
    const seconds = nodes.reduce((most, node) => Math.max(most, node.seconds), 0).toFixed(0);
    const lead = best.parent === null ? "the original leads" : `#${best.id} leads, ${best.figure} ${best.evidence}`;
    this.slider.value = nodes.length - 1;
    this.moment.textContent = `${nodes.length - 1} of ${this.slider.max} candidates · ${seconds} s · ${lead}`;
    this.drawLegend();
  }

  select(id) {
    [this.chosen, this.awaited] = [id, null];
    const isLater = id > this.until;
    if (isLater) this.goTo(Infinity);
    if (this.unfoldToSelection() || isLater) this.draw();
    this.markSelection();
    this.drawDetail();
    const place = this.layout.places.find((each) => each.node.id === id);
    if (!place) return;
    const { scrollTop, scrollLeft, clientHeight, clientWidth } = this.canvas;
    const within = (now, least, most) => Math.min(most, Math.max(now, least));
    this.canvas.scrollTo(within(scrollLeft, place.end + ROW - clientWidth, place.x - 2 * ROW), within(scrollTop, place.y + ROW - clientHeight, place.y - ROW));
  }

  // Whether anything was folded.
  unfoldToSelection() {
    return lineage(this.run, this.selected).slice(0, -1).filter((node) => this.view.collapsed.delete(node.id)).length > 0;
  }

  draw() {
    Object.assign(this.view, filtered(this.run, this.query.value, this.hiddenKinds));
    this.noMatch.hidden = this.view.matches?.size !== 0;
    this.layout = layOut(this.run, this.view);
    const { fontFamily } = getComputedStyle(this.canvas);
    const { scrollTop, scrollLeft, clientWidth } = this.canvas;
    this.canvas.replaceChildren(drawTree(this.run, this.layout, this.view, clientWidth || 800, fontFamily || "sans-serif"));
    this.canvas.scrollTo(scrollLeft, scrollTop);
    this.markSelection();
  }

  markSelection() {
    const { selected } = this;
    for (const { node, element } of this.layout.places) element.setAttribute("aria-selected", node === selected);
  }

  drawDetail() {
    const { selected: node, run } = this;
    const state = JSON.stringify([node.id, node.kind, node.facts, node.finals, node.counters, node.isPruned, node === run.winner, run.isPast]);
    if (state !== this.detailState) this.detail.replaceChildren(detailView(run, node));
    this.detailState = state;
    this.onSelect();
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
    const stops = [0.5, 1, run.top ** 0.5, run.top ** 0.85, run.top].map((speedup) => colour(run, speedup));
    const ramp = html("span", { class: "om-ramp" }, "slower", html("i", { style: `background:linear-gradient(90deg,${stops})` }), "faster");
    const forecasts = run.nodes.some((node) => node.evidence === "predicted") && html("span", { class: "om-ramp" }, "≈ marks a forecast");
    this.legend.replaceChildren(...[...chips, ramp, forecasts].filter(Boolean));
  }

  // A sole match is what the user was looking for.
  search() {
    this.draw();
    if (this.view.matches?.size === 1) this.select(...this.view.matches);
  }

  collapseSides() {
    const open = new Set(lineage(this.run, this.selected).map((node) => node.id));
    this.view.collapsed = new Set(this.latest.nodes.map((node) => node.id).filter((id) => !open.has(id)));
  }

  fold(isCollapsed) {
    this.canvas.style.minHeight = "";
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
    // The box keeps its height, or the slider would move from under the pointer.
    this.canvas.style.minHeight = `${this.canvas.offsetHeight}px`;
    this.goTo(this.slider.value === this.slider.max ? Infinity : Number(this.slider.value));
    this.unfoldToSelection();
    this.draw();
    this.drawDetail();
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

// The notebook's view, in the form that anywidget loads.

import { chartsView } from "./charts.js";
import { button, html } from "./dom.js";
import { Explorer } from "./explorer.js";
import { unpack } from "./run.js";
import { steeringView } from "./steering.js";

function render({ model, el }) {
  const steering = steeringView((message) => model.send(message));
  const explorer = new Explorer((node) => steering.aim(explorer.run, node, model.get("has_model")));
  const header = html("header", { class: "om-header" });
  const activity = html("div", { class: "om-activity", role: "status" });
  const error = html("pre", { class: "om-reason om-reason-failed", role: "alert" });
  const plots = html("div");
  const drawPlots = () => drawer.open && plots.replaceChildren(chartsView(explorer.run, (id) => explorer.select(id)));
  const drawer = html("details", { toggle: drawPlots }, html("summary", {}, "Charts"), plots);
  explorer.detail.before(steering.element, error);
  // Jupyter must neither take keys typed here for shortcuts, nor typeset a dollar sign as mathematics.
  const attributes = { class: "optiml mathjax_ignore tex2jax_ignore", "data-lm-suppress-shortcuts": "true" };
  el.append(html("div", attributes, header, activity, explorer.element, drawer));

  function drawState() {
    const [run, text, isSteerable] = [explorer.run, model.get("activity"), model.get("is_steerable")];
    const stop = isSteerable ? button("Stop", () => model.send({ stop: true })) : "Interrupt the cell to stop and keep the run.";
    if (activity.hidden || !activity.firstChild) activity.replaceChildren(html("span"), html("span", { class: "om-dim" }, stop));
    activity.firstChild.textContent = text;
    activity.hidden = !text;
    steering.element.hidden = !isSteerable;
    steering.element.disabled = Boolean(text);
    error.textContent = model.get("error");
    error.hidden = !error.textContent;
    explorer.element.hidden = header.hidden = !run;
    drawer.hidden = !run?.charts.length;
    if (!run) return;
    header.replaceChildren(
      html("h2", { class: run.winner && "om-gain" }, text && !run.winner ? "Searching" : run.headline),
      html("span", { class: `om-badge om-is-${run.evidence}` }, `${run.evidence} ${run.evidence === "measured" ? "on" : "for"} ${run.card}`),
      html("span", { class: "om-dim" }, [run.interval, run.subject].filter(Boolean).join(" · ")),
    );
  }

  async function drawRun() {
    const packed = model.get("packed");
    if (!packed) return;
    const run = await unpack(packed);
    while (explorer.element.matches(":active")) await new Promise((wake) => setTimeout(wake, 50)); // lose no click
    if (packed !== model.get("packed")) return; // a later one has arrived
    explorer.element.hidden = false;
    explorer.show(run);
    drawState();
    drawPlots();
  }

  model.on("change:packed", drawRun);
  for (const name of ["activity", "error", "is_steerable"]) model.on(`change:${name}`, drawState);
  drawState();
  drawRun();
}

export default { render };

// The notebook's view, in the form that anywidget loads.

import { chartsView } from "./charts.js";
import { button, html, notebookBox } from "./dom.js";
import { Explorer, runHeader } from "./explorer.js";
import { unpack } from "./run.js";
import { steeringView } from "./steering.js";

const KERNEL_GONE = "The kernel that held this search is gone. Run the cell again, or optiml.load(run_dir).explore().";
const UNANSWERED = "Waiting for the kernel. Another cell may be using it, or it was restarted.";

function render({ model, el }) {
  let [isUnanswered, isGone] = [false, false];
  const steering = steeringView((wishes) => {
    explorer.awaited = wishes.add ? explorer.latest.nodes.length : null;
    isUnanswered = true;
    model.send({ resume: wishes });
    drawState();
  });
  const explorer = new Explorer(drawState);
  const header = html("header", { class: "om-header" });
  const [doing, interrupting] = [html("span"), html("span", { class: "om-dim" }, "Interrupt the cell to stop and keep the run.")];
  const stop = button("Stop", () => model.send({ stop: true }));
  const activity = html("div", { class: "om-activity", role: "status" }, doing, stop, interrupting);
  const error = html("pre", { class: "om-reason om-reason-failed", role: "alert" });
  const plots = html("div");
  const drawPlots = () => drawer.open && plots.replaceChildren(chartsView(explorer.latest, (id) => explorer.select(id)));
  const drawer = html("details", { toggle: drawPlots }, html("summary", {}, "Charts"), plots);
  explorer.detail.before(steering.element, error);
  el.append(notebookBox(header, activity, explorer.element, drawer));

  function drawState() {
    const [run, isSteerable] = [explorer.latest, model.get("is_steerable")];
    doing.textContent = isGone ? "" : isUnanswered ? UNANSWERED : model.get("activity");
    activity.hidden = !doing.textContent;
    stop.hidden = steering.element.hidden = !isSteerable;
    interrupting.hidden = isSteerable;
    error.textContent = model.get("error");
    error.hidden = !error.textContent;
    explorer.element.hidden = header.hidden = !run;
    drawer.hidden = !run?.charts.length;
    if (!run) return;
    const state = { hasModel: model.get("has_model"), obstacle: isGone ? KERNEL_GONE : model.get("obstacle"), isBusy: !activity.hidden };
    steering.aim(run, run.nodes[explorer.selected.id], state);
    header.replaceChildren(...runHeader(run, state.isBusy && !run.winner ? "Searching" : run.headline, run.subject));
  }

  async function drawRun() {
    const packed = model.get("packed");
    if (!packed) return;
    const run = await unpack(packed);
    while (explorer.element.matches(":active")) await new Promise((wake) => setTimeout(wake, 50)); // lose no click
    if (packed !== model.get("packed")) return; // a later one has arrived
    explorer.element.hidden = false;
    explorer.show(run);
    drawPlots();
  }

  function hear() {
    isUnanswered = isGone = false;
    if (model.get("error")) explorer.awaited = null;
    drawState();
  }

  model.on("change:packed", drawRun);
  for (const name of ["activity", "error", "is_steerable", "obstacle"]) model.on(`change:${name}`, hear);
  // Jupyter sends this when the kernel restarts.
  model.on("comm_live_update", () => {
    isGone = true;
    drawState();
  });
  drawState();
  drawRun();
}

export default { render };

// Fills the parts of report.html that need drawing.

import { chartsView } from "./charts.js";
import { stepView } from "./detail.js";
import { diffView } from "./diff.js";
import { Explorer } from "./explorer.js";
import { unpack } from "./run.js";

const part = (id) => document.getElementById(id);
const shownRun = await unpack(part("run").textContent);
const explorer = new Explorer();

part("explorer").append(explorer.element);
explorer.show(shownRun);
part("charts").append(
  chartsView(shownRun, (id) => {
    explorer.select(id);
    part("explorer").scrollIntoView({ behavior: "smooth" });
  }),
);
for (const each of document.querySelectorAll("#charts, [href='#charts']")) each.hidden = shownRun.charts.length === 0;
if (shownRun.winner) {
  part("edits").append(...shownRun.path.slice(1).map((id) => stepView(shownRun, shownRun.nodes[id])));
  part("final").append(diffView(shownRun, shownRun.given, shownRun.delivered));
}
document.body.dataset.ready = "";

// Fills the parts of report.html that need drawing.

import { chartsView } from "./charts.js";
import { stepView } from "./detail.js";
import { Explorer } from "./explorer.js";
import { finishPage, part } from "./page.js";
import { lineage, unpack } from "./run.js";

const explorer = new Explorer();
part("explorer").append(explorer.element);
explorer.show(await unpack(part("run").textContent));

const shownRun = explorer.latest;
part("charts").append(
  chartsView(shownRun, (id) => {
    explorer.select(id);
    part("explorer").scrollIntoView({ behavior: "smooth" });
  }),
);
for (const each of document.querySelectorAll("#charts, [href='#charts']")) each.hidden = shownRun.charts.length === 0;
part("edits")?.append(...lineage(shownRun, shownRun.winner).slice(1).map((node) => stepView(shownRun, node)));
await finishPage();

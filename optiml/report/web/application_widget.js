// An application's view in a notebook, in the form that anywidget loads.

import { enliven } from "./application.js";
import { notebookBox } from "./dom.js";
import { drawPatches } from "./page.js";

function render({ model, el }) {
  const box = el.appendChild(notebookBox());
  function draw() {
    box.innerHTML = model.get("views"); // made by our template, which escapes all that comes from the run
    enliven(box);
    drawPatches(box);
  }
  model.on("change:views", draw);
  draw();
}

export default { render };

// The controls that make a search go on. They only send messages; widget.py does the work.

import { button, html } from "./dom.js";
import { sourceOf } from "./run.js";

export function steeringView(send) {
  let run, node;
  const more = html("input", { type: "number", min: 1, value: 20, required: "" });
  const hint = html("input", { type: "text", placeholder: "A hint for the model, such as: use tensor cores", "aria-label": "Hint" });
  const source = html("textarea", { rows: 16, spellcheck: "false", wrap: "off", "aria-label": "Your source" });
  const resume = (steering) => more.reportValidity() && send({ resume: { candidates: Number(more.value), ...steering } });

  let editedFrom = null;
  const tryEdit = () => resume({ add: source.value, parent: editedFrom, candidates: null });
  const editor = html("div", { class: "om-editor", hidden: "" }, source, button("Try my edit", tryEdit, { class: "om-primary" }));
  const edit = () => {
    editor.hidden = !editor.hidden && editedFrom === node.id;
    if (editedFrom !== node.id) source.value = sourceOf(run, node);
    editedFrom = node.id;
  };

  const focus = button("", () => resume({ focus: node.id }));
  const prune = button("", () => {
    if (prune.textContent.endsWith("?")) resume({ prune: node.id, candidates: null });
    else prune.append(" for good?");
  });
  const change = button("", edit);
  const giveHint = () => (hint.value.trim() ? resume({ hint: hint.value }) : hint.focus());
  const hinting = html("div", { class: "om-bar om-hint" }, hint, button("Continue with the hint", giveHint));
  const actions = [button("Continue", () => resume({ focus: 0 }), { class: "om-primary" }), focus];
  const rest = [html("label", {}, "for", more, "more candidates"), html("div", { class: "om-tools" }, prune, change)];
  const element = html("fieldset", { class: "om-steering" }, html("div", { class: "om-bar" }, actions, rest), hinting, editor);

  return {
    element,
    aim(shown, selected, hasModel) {
      [run, node] = [shown, selected];
      const name = node.parent === null ? "the original" : `#${node.id}`;
      focus.textContent = `Continue from ${name}`;
      focus.disabled = !node.isOpen;
      prune.textContent = `Prune ${name}`;
      prune.disabled = node.parent === null || node.isPruned;
      change.textContent = `Edit ${name}…`;
      hinting.hidden = !hasModel;
    },
  };
}

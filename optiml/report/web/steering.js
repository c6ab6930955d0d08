// The controls that make a search go on. They only send messages; widget.py does the work.

import { button, html } from "./dom.js";
import { editorView } from "./editor.js";
import { lineage, nameOf } from "./run.js";

const MORE_CANDIDATES = 20;

function pruningQuestion(run, node) {
  const below = node.size > 1 ? ` and the ${node.size - 1} below it` : "";
  const winner = lineage(run, run.winner).includes(node) ? " The winner goes with it." : "";
  return `Prune ${nameOf(node)}${below}?${winner} This cannot be undone.`;
}

export function steeringView(send) {
  let run, node;
  const more = html("input", { type: "number", min: 1, value: MORE_CANDIDATES, required: "" });
  const search = (steering) => more.reportValidity() && send({ candidates: Number(more.value), ...steering });
  const goOn = button("Continue", () => search({ focus: 0 }), { class: "om-primary" });
  const focus = button("", () => search({ focus: node.id }));
  const why = html("p", { class: "om-dim om-why" });

  const hint = html("input", { type: "text", placeholder: "A hint for the model, such as: use tensor cores", "aria-label": "Hint" });
  const giveHint = button("Continue with the hint", () => (hint.value.trim() ? search({ hint: hint.value }) : hint.focus()));
  const hinting = html("div", { class: "om-bar om-hint" }, hint, giveHint);

  // The answer has a row of its own, where the second click of a double click cannot land.
  const question = html("span");
  const answer = (isSure) => () => {
    confirmation.hidden = true;
    if (isSure) send({ candidates: 0, prune: node.id });
  };
  const answers = [button("Prune for good", answer(true), { class: "om-danger" }), button("Keep it", answer(false))];
  const confirmation = html("div", { class: "om-bar om-confirm", role: "group", hidden: "" }, question, answers);
  const prune = button("", () => (confirmation.hidden = false));

  const editor = editorView((parent, add) => send({ candidates: 0, parent, add }));
  const edit = button("", () => editor.toggle(run, node));

  const bar = [goOn, focus, html("label", {}, "for", more, "more candidates"), html("div", { class: "om-tools" }, prune, edit)];
  const element = html("fieldset", { class: "om-steering" }, html("div", { class: "om-bar" }, bar), why, confirmation, hinting, editor.element);

  return {
    element,
    // `obstacle` says why nothing at all can be done.
    aim(latest, selected, { hasModel, obstacle, isBusy }) {
      if (selected.id !== node?.id) confirmation.hidden = true;
      [run, node] = [latest, selected];
      element.disabled = isBusy || Boolean(obstacle);
      goOn.disabled = giveHint.disabled = Boolean(run.nodes[0].deadEnd);
      focus.textContent = `Continue from ${nameOf(node)}`;
      focus.disabled = Boolean(node.deadEnd);
      why.textContent = isBusy ? "" : obstacle || run.nodes[0].deadEnd || node.deadEnd;
      why.hidden = !why.textContent;
      prune.textContent = `Prune ${nameOf(node)}`;
      prune.disabled = node.parent === null || node.isPruned;
      question.textContent = pruningQuestion(run, node);
      edit.textContent = `Edit ${nameOf(node)}…`;
      hinting.hidden = !hasModel;
    },
  };
}

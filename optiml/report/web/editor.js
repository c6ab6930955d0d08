// Where the user writes their own version of a candidate. Each candidate's draft is kept.

import { button, choices, html } from "./dom.js";
import { nameOf } from "./run.js";

export function editorView(tryEdit) {
  const drafts = new Map(); // by candidate, then by file
  const element = html("div", { class: "om-editor", hidden: "" });
  let edited = null;

  function open(run, node) {
    const textOf = (numbers) => numbers.map((number) => `${run.lines[number]}\n`).join("");
    if (!drafts.has(node.id)) drafts.set(node.id, new Map(node.files.map(([name, numbers]) => [name, textOf(numbers)])));
    const draft = drafts.get(node.id);
    let file = run.main;
    const attributes = { rows: 16, spellcheck: "false", wrap: "off", "aria-label": "Your source" };
    const source = html("textarea", { ...attributes, input: () => draft.set(file, source.value) }, draft.get(file));
    const files = choices([...draft.keys()], file, (name) => (source.value = draft.get((file = name))));
    const restart = () => drafts.delete(node.id) && open(run, node);
    const send = () => tryEdit(node.id, Object.fromEntries(draft));
    element.replaceChildren(
      html("div", { class: "om-bar" }, html("b", {}, `Your version of ${nameOf(node)}`), draft.size > 1 && files),
      source,
      html("div", { class: "om-bar" }, button("Try my edit", send, { class: "om-primary" }), html("div", { class: "om-tools" }, button("Discard my changes", restart))),
    );
  }

  return {
    element,
    toggle(run, node) {
      element.hidden = !element.hidden && edited === node.id;
      edited = node.id;
      open(run, node);
    },
  };
}

// Building elements. A string always becomes a text node, so nothing from a run is ever read as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== null && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(3)) if (child || child === 0) element.append(child);
  return element;
}

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(label, click, attributes = {}) {
  return html("button", { type: "button", click, ...attributes }, label);
}

// Buttons of which one is pressed.
export function choices(names, chosen, choose) {
  const buttons = names.map((name) => button(name, () => press(name), { "aria-pressed": String(name === chosen) }));
  function press(name) {
    buttons.forEach((each, index) => each.setAttribute("aria-pressed", String(names[index] === name)));
    choose(name);
  }
  return html("div", { class: "om-choices" }, buttons);
}

// Calls back when the element's width changes, which includes its first appearance.
export function onWidth(element, callback) {
  let width = 0;
  new ResizeObserver(() => {
    if (!element.clientWidth || element.clientWidth === width) return;
    width = element.clientWidth;
    requestAnimationFrame(callback);
  }).observe(element);
}

// Jupyter must neither take keys typed here for shortcuts, nor typeset a dollar sign as mathematics.
export function notebookBox(...children) {
  return html("div", { class: "optiml mathjax_ignore tex2jax_ignore", "data-lm-suppress-shortcuts": "true" }, children);
}

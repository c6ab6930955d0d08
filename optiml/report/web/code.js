// Sources and diffs, a box for each file. Files are pairs of a name and a list of numbers into `lines`.

import { diffRows, markWords } from "./diff.js";
import { button, html } from "./dom.js";
import { highlighted } from "./highlight.js";

const CONTEXT = 3;
const MOST_OPEN_CHANGES = 400; // lines. The files after that many start closed
const RAW_BYTE = /[\u{10fe80}-\u{10feff}]/gu; // stands for a byte that is not UTF-8

function codeRow(row) {
  const numbers = [row.old, row.new].map((number) => html("span", { class: "om-gutter", "data-number": number }));
  const pieces = row.pieces.map(({ text, kind, isChanged }) =>
    kind || isChanged ? html(isChanged ? "mark" : "span", { class: kind && `om-${kind}` }, text) : text,
  );
  return html("div", { class: `om-row om-${row.sign}` }, numbers, html("span", {}, pieces));
}

// Unchanged lines far from any change wait behind a button.
function folded(rows) {
  const isNear = (index) => rows.slice(Math.max(0, index - CONTEXT), index + CONTEXT + 1).some((row) => row.sign !== "same");
  const parts = [];
  for (let index = 0; index < rows.length; ) {
    const first = index;
    while (index < rows.length && !isNear(index)) index++;
    const hidden = rows.slice(first, index);
    const unfold = (event) => event.target.replaceWith(...hidden.map(codeRow));
    parts.push(hidden.length > 2 ? button(`⋯ ${hidden.length} unchanged lines`, unfold, { class: "om-fold" }) : hidden.map(codeRow));
    if (index < rows.length) parts.push(codeRow(rows[index++]));
  }
  return parts;
}

// Its rows are made when it is first open.
function fileBox(title, drawRows, isOpen = true) {
  const body = html("div", { class: "om-code", tabindex: 0 }, isOpen && drawRows());
  const toggle = () => body.firstChild || body.append(...drawRows().flat());
  return html("details", { class: "om-file", open: isOpen && "", toggle }, html("summary", {}, title), body);
}

function piecesOf(lines, name, numbers) {
  return highlighted(name, numbers.map((number) => lines[number].replace(RAW_BYTE, "\ufffd")));
}

export function diffView(lines, beforeFiles, afterFiles) {
  const [before, after] = [new Map(beforeFiles), new Map(afterFiles)];
  const boxes = [];
  let changes = 0;
  for (const name of new Set([...after.keys(), ...before.keys()])) {
    const sides = [before, after].map((files) => files.get(name) ?? []);
    const rows = diffRows(...sides);
    const [added, removed] = ["added", "removed"].map((sign) => rows.filter((row) => row.sign === sign).length);
    const drawRows = () => {
      const [old, now] = sides.map((numbers) => piecesOf(lines, name, numbers));
      for (const row of rows) row.pieces = row.new ? now[row.new - 1] : old[row.old - 1];
      markWords(rows);
      return folded(rows);
    };
    const title = [name, " ", html("span", { class: "om-good" }, `+${added}`), " ", html("span", { class: "om-bad" }, `−${removed}`)];
    if (added + removed > 0) boxes.push(fileBox(title, drawRows, changes < MOST_OPEN_CHANGES));
    changes += added + removed;
  }
  return html("div", { class: "om-files" }, boxes.length > 0 ? boxes : html("p", { class: "om-dim" }, "The source is unchanged."));
}

export function sourceView(lines, files) {
  const rows = (name, numbers) => piecesOf(lines, name, numbers).map((pieces, index) => codeRow({ sign: "same", pieces, new: index + 1 }));
  return html("div", { class: "om-files" }, files.map(([name, numbers]) => fileBox(name, () => rows(name, numbers))));
}

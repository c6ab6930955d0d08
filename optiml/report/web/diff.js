// Highlighted CUDA, and the differences between two programs. Files are lists of numbers into run.lines.

import { button, html } from "./dom.js";

const CONTEXT = 3;
const MOST_CHANGES = 3000; // beyond this, two files count as having nothing in common
const KEYWORDS =
  "alignas|asm|break|case|class|const|constexpr|continue|default|do|else|enum|extern|false|for|if|inline|namespace|" +
  "nullptr|\\w+_cast|return|sizeof|static|static_assert|struct|switch|template|true|typedef|typename|using|volatile|while";
const TYPES = "auto|bool|dim3|half2?|signed|unsigned|void|u?(?:char|short|int|long|float|double)[1-4]?|\\w+_t";
const TOKENS = {
  comment: String.raw`//.*|/\*.*?(?:\*/|$)`,
  string: String.raw`"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'`,
  keyword: String.raw`^\s*#\s*\w+|\b(?:${KEYWORDS})\b`,
  cuda: String.raw`\b(?:__\w+|threadIdx|blockIdx|blockDim|gridDim|warpSize|atomic[A-Z]\w+)\b|<<<|>>>`,
  type: String.raw`\b(?:${TYPES})\b`,
  number: String.raw`\b\d(?:[eE][+-]|[\w.])*`,
};
const TOKEN = new RegExp(Object.values(TOKENS).map((pattern) => `(${pattern})`).join("|"), "g");

function highlighted(line) {
  const parts = [];
  let end = 0;
  for (const match of line.matchAll(TOKEN)) {
    const kind = Object.keys(TOKENS)[match.slice(1).findIndex(Boolean)];
    parts.push(line.slice(end, match.index), html("span", { class: `om-${kind}` }, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, line.slice(end)];
}

// The pairs of positions that stay the same, by Myers's shortest edit script.
function commonLines(before, after) {
  const rounds = [];
  const goesDown = (reach, k, d) => k === -d || (k !== d && reach[k - 1] < reach[k + 1]);
  const start = (reach, k, d) => (goesDown(reach, k, d) ? reach[k + 1] : reach[k - 1] + 1);
  for (let d = 0, reach = { 1: 0 }; d <= MOST_CHANGES; d++) {
    rounds.push(reach);
    const next = {};
    for (let k = -d; k <= d; k += 2) {
      let x = start(reach, k, d);
      while (x < before.length && x - k < after.length && before[x] === after[x - k]) x++;
      next[k] = x;
      if (x < before.length || x - k < after.length) continue;
      const pairs = [];
      for (; d >= 0; d--) {
        for (const first = start(rounds[d], k, d); x > first; x--) pairs.push([x - 1, x - 1 - k]);
        k += goesDown(rounds[d], k, d) ? 1 : -1;
        x = rounds[d][k];
      }
      return pairs.reverse();
    }
    reach = next;
  }
  return [];
}

function diffRows(before, after) {
  const rows = [];
  let [x, y] = [0, 0];
  for (const [sameX, sameY] of [...commonLines(before, after), [before.length, after.length]]) {
    while (x < sameX) rows.push({ sign: "removed", line: before[x++], old: x });
    while (y < sameY) rows.push({ sign: "added", line: after[y++], new: y });
    if (x < before.length) rows.push({ sign: "same", line: before[x++], old: x, new: ++y });
  }
  return rows;
}

function codeRow(run, row) {
  const numbers = [row.old, row.new].map((number) => html("span", { class: "om-gutter", "data-number": number }));
  return html("div", { class: `om-row om-${row.sign}` }, numbers, html("span", {}, highlighted(run.lines[row.line])));
}

// Unchanged lines far from any change wait behind a button.
function folded(run, rows) {
  const isNear = (index) => rows.slice(Math.max(0, index - CONTEXT), index + CONTEXT + 1).some((row) => row.sign !== "same");
  const parts = [];
  for (let index = 0; index < rows.length; ) {
    const first = index;
    while (index < rows.length && !isNear(index)) index++;
    const hidden = rows.slice(first, index);
    const shown = () => hidden.map((row) => codeRow(run, row));
    const unfold = (event) => event.target.replaceWith(...shown());
    parts.push(hidden.length > 2 ? button(`⋯ ${hidden.length} unchanged lines`, unfold, { class: "om-fold" }) : shown());
    if (index < rows.length) parts.push(codeRow(run, rows[index++]));
  }
  return parts;
}

function codeBox(parts) {
  return html("div", { class: "om-code", tabindex: 0 }, html("div", {}, parts));
}

export function diffView(run, beforeFiles, afterFiles) {
  const [before, after] = [new Map(beforeFiles), new Map(afterFiles)];
  const parts = [...new Set([...after.keys(), ...before.keys()])].flatMap((name) => {
    const rows = diffRows(before.get(name) ?? [], after.get(name) ?? []);
    const [added, removed] = ["added", "removed"].map((sign) => rows.filter((row) => row.sign === sign).length);
    return added + removed ? [html("div", { class: "om-file" }, `${name}  +${added} −${removed}`), folded(run, rows)] : [];
  });
  return codeBox(parts.length ? parts : html("div", { class: "om-file" }, "The source is unchanged."));
}

export function sourceView(run, files) {
  const rows = (lines) => lines.map((line, index) => codeRow(run, { sign: "same", line, new: index + 1 }));
  return codeBox(files.map(([name, lines]) => [html("div", { class: "om-file" }, name), rows(lines)]));
}

// Everything that is known about one candidate.

import { diffView, sourceView } from "./code.js";
import { choices, html } from "./dom.js";
import { KINDS, colour, icon } from "./marks.js";

function block(title, note, ...content) {
  return html("section", {}, html("h4", {}, title, note && html("small", {}, note)), content);
}

function counters({ origin, rows }) {
  const tone = (gain) => (gain > 0 ? "om-good" : gain < 0 ? "om-bad" : "om-dim");
  const row = ({ label, before, after, change, gain }) => [
    html("th", { scope: "row" }, label),
    html("td", { class: "om-dim" }, before && `${before} →`),
    html("td", {}, after),
    html("td", { class: tone(gain) }, change),
  ];
  return block("Counters", origin, html("table", { class: "om-counters" }, rows.map((each) => html("tr", {}, row(each)))));
}

function bottlenecks(title, diagnosis, most) {
  const where = (lines) => lines.length > 0 && ` (${lines.map((each) => `${each.file}:${each.line}`).join(", ")})`;
  const item = ({ name, weight, text, lines }) =>
    html("p", {}, html("b", {}, name[0].toUpperCase(), name.slice(1)), `, about ${Math.round(weight * 100)}% of the time. `, text, html("span", { class: "om-dim" }, where(lines)));
  return block(title, diagnosis.origin, diagnosis.bottlenecks.slice(0, most).map(item));
}

function reward(node) {
  const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(3)}`;
  const total = node.reward.reduce((sum, [, value]) => sum + value, 0);
  const terms = node.reward.map(([name, value]) => html("span", { class: "om-term" }, `${name} ${signed(value)}`));
  const hits = node.guardrails.map((text) => html("p", { class: "om-bad" }, `⚠ Guardrail: ${text}.`));
  return block("Reward", signed(total), html("p", {}, terms), hits, node.judgement && html("p", {}, `Judge: ${node.judgement}`));
}

function evidence(run, node) {
  const group = (...blocks) => blocks.some(Boolean) && html("div", {}, blocks);
  const cause = node.speedup && run.nodes[node.parent]?.diagnosis;
  const facts = [...(run.isPast ? [] : node.finals), ...node.facts].map(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]);
  return html(
    "div",
    { class: "om-evidence" },
    group(facts.length > 0 && html("dl", {}, facts), node.parent !== null && node.reward.length > 0 && reward(node)),
    group(node.counters && counters(node.counters)),
    group(
      cause && bottlenecks("Limit before", cause, 1),
      node.diagnosis && node.kind !== "failed" && bottlenecks(cause ? "Limit after" : "Limits", node.diagnosis, cause ? 1 : 3),
    ),
  );
}

function code(run, node) {
  const views = {};
  if (node.parent !== null) views["This edit"] = () => diffView(run.lines, run.nodes[node.parent].files, node.files);
  if (node.parent) views["Since the original"] = () => diffView(run.lines, run.nodes[0].files, node.files);
  views.Source = () => sourceView(run.lines, node.files);
  if (node.reply) views.Reply = () => sourceView(run.lines, node.reply);
  const names = Object.keys(views);
  const pane = html("div", { class: "om-source" }, choices(names, names[0], (name) => pane.lastChild.replaceWith(views[name]())));
  pane.append(views[names[0]]());
  return pane;
}

function heading(run, node) {
  const standing = [KINDS[node.kind].name, node.isPruned && "pruned", node.proposer && `by ${node.proposer}`];
  const about = [`candidate #${node.id}`, ...standing, `source ${node.hash}`].filter(Boolean).join(" · ");
  const title = [icon(node.kind, colour(run, node.speedup)), node.title];
  return [
    html("h3", {}, title, node === run.winner && html("span", { class: "om-badge om-won" }, "★ winner")),
    html("p", { class: "om-dim om-about" }, about),
    node.rationale && html("p", { class: "om-rationale" }, node.rationale),
    node.reason && html("pre", { class: `om-reason om-reason-${node.kind}` }, node.reason),
  ];
}

export function detailView(run, node) {
  const columns = html("div", { class: "om-columns" }, code(run, node), evidence(run, node));
  return html("article", { class: "om-detail", "data-id": node.id }, heading(run, node), columns);
}

// One edit of the winning path: the evidence first, and the code on request.
export function stepView(run, node) {
  const diff = html("details", {}, html("summary", {}, "The diff of this edit"), diffView(run.lines, run.nodes[node.parent].files, node.files));
  return html("article", { class: "om-detail om-step" }, heading(run, node), evidence(run, node), diff);
}

// Which candidates the filter's words and the legend leave on show.

import { KINDS } from "./marks.js";
import { lineage } from "./run.js";

const NUMBERED = /(?:#|\bcandidate\s+#?|^(?=\d+$))(\d+)\b/g; // "#3", "candidate 3", or "3" alone

// Numbers match exactly, any one of them, and words must all occur. A match keeps its ancestors on show.
export function filtered(run, query, hiddenKinds) {
  const asked = query.trim().toLowerCase();
  if (!asked && hiddenKinds.size === 0) return { matches: null, kept: null };
  const ids = new Set([...asked.matchAll(NUMBERED)].map((match) => Number(match[1])));
  const words = asked.replace(NUMBERED, " ").split(/[\s,#]+/).filter(Boolean);
  const text = (node) => `${node.title} ${node.proposer} ${KINDS[node.kind].name} ${node.reason} ${node.rationale}`.toLowerCase();
  const isMatch = (node) => (ids.size === 0 || ids.has(node.id)) && words.every((word) => text(node).includes(word));
  const matches = run.nodes.filter((node) => !hiddenKinds.has(node.kind) && isMatch(node));
  const idsOf = (nodes) => new Set(nodes.map((node) => node.id));
  return { matches: idsOf(matches), kept: idsOf(matches.flatMap((node) => lineage(run, node))) };
}

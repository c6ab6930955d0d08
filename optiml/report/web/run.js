// Reading what payload.py wrote.

const LEAST_TOP = 1.2; // so that noise does not take the colour of a great gain

export function bytesOf(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

export function unpack(packed) {
  return new Response(new Blob([bytesOf(packed)]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// The run as it stood when candidate `until` was its last. Its nodes are linked, each one's best child first.
export function asOf(whole, until = Infinity) {
  const nodes = whole.nodes.slice(0, until + 1).map((node) => ({ ...node, children: [], peak: node.speedup ?? 0, size: 1 }));
  for (const node of nodes) node.isPruned = nodes[node.parent]?.isPruned || (node.prunedAfter !== null && node.prunedAfter <= until);
  for (const node of nodes.slice(1).reverse()) {
    const parent = nodes[node.parent];
    parent.children.push(node);
    parent.peak = Math.max(parent.peak, node.peak);
    parent.size += node.size;
  }
  const isPast = nodes.length < whole.nodes.length;
  const best = nodes.reduce((a, b) => (b.mayLead && !b.isPruned && b.speedup > a.speedup ? b : a));
  const winner = isPast ? undefined : nodes[whole.winner];
  const top = whole.nodes.reduce((most, node) => Math.max(most, node.speedup), LEAST_TOP);
  const run = { ...whole, nodes, isPast, best, winner, top, featured: isPast ? best : nodes[whole.featured] };
  run.onPath = new Set(lineage(run, isPast ? best : winner).map((node) => node.id));
  for (const { children } of nodes) {
    children.sort((a, b) => run.onPath.has(b.id) - run.onPath.has(a.id) || b.peak - a.peak || a.id - b.id);
  }
  return run;
}

export function lineage(run, node) {
  return node ? [...lineage(run, run.nodes[node.parent]), node] : [];
}

export function nameOf(node) {
  return node.parent === null ? "the original" : `#${node.id}`;
}

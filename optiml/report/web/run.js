// Reading what payload.py wrote.

export async function unpack(packed) {
  const binary = atob(packed);
  const bytes = new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
  const run = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  for (const node of run.nodes) Object.assign(node, { children: [], peak: node.speedup ?? 0, size: 1 });
  for (const node of [...run.nodes].reverse()) {
    const parent = run.nodes[node.parent];
    if (!parent) continue;
    parent.children.push(node);
    parent.peak = Math.max(parent.peak, node.peak);
    parent.size += node.size;
  }
  run.winner = run.nodes[run.path.at(-1)];
  run.onPath = new Set(run.path);
  for (const { children } of run.nodes) {
    children.sort((a, b) => run.onPath.has(b.id) - run.onPath.has(a.id) || b.peak - a.peak || a.id - b.id);
  }
  return run;
}

export function lineage(run, node) {
  return node ? [...lineage(run, run.nodes[node.parent]), node] : [];
}

export function sourceOf(run, node) {
  return new Map(node.files).get(run.main).map((line) => `${run.lines[line]}\n`).join("");
}

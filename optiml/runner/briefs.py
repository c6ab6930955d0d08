"""What the model is told about a node."""

from optiml.events import Request
from optiml.records import Attempt, Brief
from optiml.search.state import Search
from optiml.search.tree import Node

_SIBLINGS = 12


def brief_for(search: Search, request: Request) -> Brief:
    assert request.move is not None
    node = search.nodes[request.node]
    broken = None if request.repairs is None else search.nodes[request.repairs]
    tried = [child for child in node.children if child.status not in ("pending", "duplicate") and child is not broken]
    tried.sort(key=lambda child: (not child.by_model, -(search.speedup(child) or 0)))
    earlier = (
        r for r in search.pending.values() if r.node == node.id and r.move == request.move and r.id >= request.id
    )
    return Brief(
        node.edit.program,
        search.started.terms,
        request.move.size,
        search.milliseconds(node),
        search.started.evidence,
        node.diagnosis,
        node.resources,
        path=tuple(_attempt(search, step) for step in reversed(list(node.lineage())[:-1])),
        siblings=tuple(_attempt(search, child) for child in tried[:_SIBLINGS]),
        ordinal=max(0, node.model_calls - sum(1 for _ in earlier)),
        broken=broken.edit if broken else None,
        error=broken.reason if broken else "",
    )


def _attempt(search: Search, node: Node) -> Attempt:
    now, before = search.milliseconds(node), search.milliseconds(node.parent or node)
    if node.status == "valid" and now and before:
        return Attempt(
            node.edit.title, f"{now:.4g} ms {search.started.evidence}, {before / now:.2f}x its parent's speed"
        )
    return Attempt(node.edit.title, f"{node.status}: {' '.join(node.reason.split())[:300]}")

"""What the model is told about a node."""

from optiml.core.events import DRAFT, MODEL, Request
from optiml.core.records import Attempt, Brief
from optiml.search.state import Search
from optiml.search.tree import Node

_SIBLINGS, _COUSINS, _LESSONS = 12, 8, 5


def brief_for(search: Search, request: Request) -> Brief:
    assert request.move is not None
    node = search.nodes[request.node]
    broken = None if request.repairs is None else search.nodes[request.repairs]
    tried = [child for child in node.children if child.status not in ("pending", "duplicate") or _is_draft(child)]
    tried.sort(key=lambda child: (not (child.by_model or _is_draft(child)), -(search.speedup(child) or 0)))
    lineage = list(node.lineage())
    near = {each.id for each in (*lineage, *node.children)}
    cousins = [each for _, _, each in search.model.replies if each.id not in near and each.status != "pending"]
    lessons = [each for each in search.gains.lessons if each.bottleneck == node.bottleneck and each.gain > 1.05]
    lessons = sorted((each for each in lessons if each.proposer != MODEL), key=lambda lesson: -lesson.gain)
    return Brief(
        node.edit.program,
        search.started.terms,
        request.move.size,
        search.milliseconds(node),
        search.started.evidence,
        node.diagnosis,
        node.resources,
        path=tuple(_attempt(search, step) for step in reversed(lineage[:-1])),
        siblings=tuple(_attempt(search, child) for child in tried[:_SIBLINGS]),
        ordinal=node.model_calls,
        broken=broken.edit if broken else None,
        error=broken.reason if broken else "",
        profile=node.profile or node.trace,
        cousins=tuple(_attempt(search, each) for each in cousins[-_COUSINS:]),
        lessons=tuple(lessons[:_LESSONS]),
        ran=broken is not None and broken.verdict is not None,
        has_drafts=any(map(_is_draft, node.children)),
        hints=tuple(search.model.hints),
    )


def _is_draft(node: Node) -> bool:
    return node.move is not None and node.move.rewrite == DRAFT


def _attempt(search: Search, node: Node) -> Attempt:
    """A model's plan is told in its own words, with what limited it."""
    now, before = search.milliseconds(node), search.milliseconds(node.parent or node)
    if node.status == "valid" and now and before:
        outcome = f"{now:.4g} ms {search.started.evidence}, {before / now:.2f}x its parent's speed."
        if node.by_model and node.profile and node.diagnosis and node.diagnosis.bottlenecks:
            outcome += f" {node.diagnosis.bottlenecks[0].text}"
    else:
        outcome = f"{node.status}: {' '.join(node.reason.split())[:300]}"
    plan = f" Its plan: {node.edit.rationale}" if (node.by_model or _is_draft(node)) and node.edit.rationale else ""
    return Attempt(node.edit.title, outcome + plan)

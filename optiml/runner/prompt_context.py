"""What the model is told about a node."""

from optiml.core.events import DRAFT, MODEL, Request
from optiml.core.records import Attempt, Brief
from optiml.search.prompting import partner_of
from optiml.search.reward import cliffs_of
from optiml.search.state import MARGIN, Search
from optiml.search.tree import Node

_SIBLINGS, _COUSINS, _LESSONS, _KNOBS = 8, 8, 5, 16
_REASON_CHARACTERS = 300


def brief_for(search: Search, request: Request) -> Brief:
    assert request.move is not None
    node = search.nodes[request.node]
    best = search.best if search.best is not node and (search.speedup(search.best) or 1) > MARGIN else None
    broken = None if request.repairs is None else search.nodes[request.repairs]
    tried = [child for child in node.children if child.status not in ("pending", "duplicate") or _is_draft(child)]
    tried = [child for child in tried if not _is_knob(child) and child is not best]
    tried.sort(key=lambda child: (child.by_rewrite, -(search.speedup(child) or 0)))
    lineage = list(node.lineage())
    near = {each.id for each in (*lineage, *node.children, best or node)}
    cousins = [each for _, _, each in search.model.replies if each.id not in near and each.status != "pending"]
    lessons = [each for each in search.gains.lessons if each.bottleneck == node.bottleneck and each.gain > 1.05]
    lessons = sorted((each for each in lessons if each.proposer != MODEL), key=lambda lesson: -lesson.gain)
    knobs = [each for each in node.plan.subtree() if _is_knob(each) and each.plan is node.plan]
    knobs.sort(key=lambda each: -(_gain(search, each) or 0))
    partner = partner_of(search, node) if broken is None else None
    times = node.milliseconds if search.is_measured else tuple(each.milliseconds for each in node.forecasts)
    return Brief(
        node.edit.program,
        search.started.terms,
        request.move.size,
        search.milliseconds(node),
        search.started.evidence,
        node.diagnosis,
        node.resources,
        path=tuple(_attempt(search, step) for step in reversed(lineage[:-1]) if not _is_knob(step)),
        siblings=tuple(_attempt(search, child) for child in tried[:_SIBLINGS]),
        ordinal=node.model_calls,
        broken=broken.edit if broken else None,
        error=broken.reason if broken else "",
        profile=node.profile or node.trace,
        cousins=tuple(_attempt(search, each) for each in cousins[-_COUSINS:]),
        lessons=tuple(lessons[:_LESSONS]),
        ran=broken is not None and broken.verdict is not None,
        times=times if len(times) > 1 else (),
        has_drafts=any(map(_is_draft, node.children)),
        hints=tuple(search.model.hints),
        is_warm="warm" in search.started.keywords.get("cache", ""),
        is_models=node.plan.by_model,
        cliffs=tuple(cliffs_of(node)),
        knobs=tuple(_knob(search, each) for each in knobs if each.status != "pending")[:_KNOBS],
        best=_design(search, best) if best else None,
        partner=(partner.edit.program, _design(search, partner)) if partner else None,
    )


def _is_draft(node: Node) -> bool:
    return node.move is not None and node.move.rewrite == DRAFT


def _is_knob(node: Node) -> bool:
    return node.by_rewrite and node.move is not None and node.move.size == "constants"


def _gain(search: Search, node: Node) -> float | None:
    now, before = search.milliseconds(node), search.milliseconds(node.parent or node)
    return before / now if node.status == "valid" and now and before else None


def _knob(search: Search, node: Node) -> Attempt:
    assert node.move is not None
    values, gain = ", ".join(f"{name}={value}" for name, value in node.move.settings.items()), _gain(search, node)
    return Attempt(values, f"{gain:.2f}x" if gain else node.status)


def _attempt(search: Search, node: Node) -> Attempt:
    if gain := _gain(search, node):
        outcome = f"{search.milliseconds(node):.4g} ms {search.started.evidence}, {gain:.2f}x its parent's speed."
    else:
        outcome = f"{node.status}: {' '.join(node.reason.split())[:_REASON_CHARACTERS]}"
    return Attempt(node.edit.title, outcome + ("" if node.by_rewrite else _limit(node) + _plan(node)))


def _design(search: Search, node: Node) -> Attempt:
    """A program with all that led to it."""
    steps = [each.edit.title for each in reversed(list(node.lineage())[:-1]) if not _is_knob(each)]
    outcome = f"{search.milliseconds(node):.4g} ms {search.started.evidence}.{_limit(node)}{_plan(node.plan)}"
    return Attempt("; then ".join(steps) or node.edit.title, outcome)


def _limit(node: Node) -> str:
    bottlenecks = node.diagnosis.bottlenecks if node.diagnosis and node.status == "valid" else ()
    return f" {bottlenecks[0].text}" if bottlenecks else ""


def _plan(node: Node) -> str:
    return f" Its plan: {node.edit.rationale}" if node.edit.rationale else ""

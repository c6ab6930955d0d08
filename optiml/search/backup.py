"""Recording a node's outcome, and backing its reward up the tree."""

import math
from collections.abc import Iterable

from optiml.core.events import COMBINE, MODEL, RETUNE, Judged, Measured
from optiml.core.records import Move, Verdict
from optiml.search.reward import reward_terms
from optiml.search.state import MARGIN, Search
from optiml.search.tree import SURVEY, Node, Status

REPAIRS = 3
_PROGRESS = 1.01  # a timing that gains less over the best was fruitless
_FAILURE_GAIN = 0.8  # what a move that made no usable program counts as having brought


def count_waiting(search: Search, parent: Node, move: Move, change: int) -> None:
    """A proposal is under way (1), or has its outcome (-1)."""
    parent.in_flight[move.rewrite, move.kernel] += change
    if move.rewrite == MODEL:
        search.model.waiting += change
    for ancestor in parent.lineage():
        ancestor.waiting += change


def settle(search: Search, node: Node, status: Status, reason: str) -> None:
    if node.status == "pending" and node.move is not None and node.parent is not None:
        count_waiting(search, node.parent, node.move, -1)
        search.queues["pending"].pop(node.id, None)
    if status in ("valid", "skipped") and (flaw := _inherited_flaw(node)):
        status, reason = "unsupported", flaw
    node.status, node.reason, node.seconds, node.reward_terms = status, reason, search.seconds, {}
    _note_gain(search, node)
    if status in ("valid", "skipped") and (speedup := search.expected_speedup(node)):
        _note_recipe(search, node, speedup)
        node.reward_terms = reward_terms(node, speedup, search.weights)
        if speedup > MARGIN:
            search.gained_at = min(search.gained_at, search.seconds)
        for ancestor in node.lineage():
            ancestor.value = max(ancestor.value, node.reward or 0.0)
        if node.is_eligible and not search.setback(node):
            search.best = max(search.best, node, key=lambda each: search.speedup(each) or 0)
        # A model is shown only what was checked, so in its runs nothing is built on a skipped node.
        if node is not search.root and not node.survey_asked and (status == "valid" or not search.model.is_available):
            _offer_survey(search, node)
        if node.by_model and search.limits.judge and node.parent is not None and node.parent.diagnosis:
            search.queues["judge"][node.id] = node
    elif status != "duplicate":
        _rejected(search, node)
        if node.children:  # they were built on it while it was skipped
            revalue(search, node)


def skipped(search: Search, node: Node) -> None:
    del search.queues["measure"][node.id]
    search.calibration.update([node])
    settle(search, node, "skipped", "it was not timed, and stands by its forecast")
    if node.status == "skipped":
        search.queues["skipped"][node.id] = node
        search.queues["hopeful"] |= _hopeful(search, [node])


def measured(search: Search, node: Node, answer: Measured) -> None:
    node.milliseconds, node.gpu_seconds = answer.milliseconds, answer.gpu_seconds
    if answer.original_ms and node.milliseconds and search.root.milliseconds:
        times = zip(answer.milliseconds, search.root.milliseconds, answer.original_ms, strict=True)
        node.milliseconds = tuple(ms * here / there for ms, here, there in times)
    was_skipped, best, best_ms = node.status == "skipped", search.best, search.best.measured_ms or 0
    node.verdict = answer.verdict
    settle(search, node, *_standing(search, answer.verdict))
    is_fruitless = (search.best.measured_ms or 0) * _PROGRESS > best_ms
    search.closing.fruitless_runs = search.closing.fruitless_runs + 1 if is_fruitless else 0
    if node.audited:
        is_wrong = node.status == "valid" and (node.measured_ms or 0) * MARGIN < best_ms
        search.audits.count(is_wrong=is_wrong)
        if is_wrong and search.audits.disagree:
            search.note(f"Skipping stopped: candidate {node.id} was ruled out by its forecast, yet beat the best.")
    is_anchor = search.calibration.add(node)
    corrected = [each for each in (search.nodes if is_anchor else node.children) if each.status == "skipped"]
    search.calibration.update(corrected)
    for each in corrected:
        each.reward_terms["time"] = math.log(search.expected_speedup(each) or 1)
        _note_gain(search, each)
    if corrected or was_skipped:
        for each in reversed(search.nodes) if is_anchor else node.lineage():
            each.take_value()
    if is_anchor or search.best is not best:
        search.queues["hopeful"] = _hopeful(search, search.queues["skipped"].values())


def examined(search: Search, node: Node, verdict: Verdict) -> None:
    """The full check's verdict replaces the quick one's, and any doubt that the node inherited."""
    was_valid = node.status == "valid"
    node.is_examined, node.verdict = True, verdict
    node.status, node.reason = _standing(search, verdict)
    if node.status != "valid":
        _note_gain(search, node)
        _rejected(search, node)
    if node.status != "valid" or not was_valid:
        revalue(search, node)


def judged(search: Search, node: Node, answer: Judged) -> None:
    node.judgement = answer
    if node.status == "valid" and (speedup := search.speedup(node)):
        node.reward_terms = reward_terms(node, speedup, search.weights)
        revalue(search, node)


def revalue(search: Search, node: Node) -> None:
    """After a node's reward or standing has changed."""
    for each in node.lineage():
        each.take_value()
    eligible = (each for each in search.nodes if each.is_eligible and not search.setback(each))
    search.best = max(eligible, key=lambda each: search.speedup(each) or 0, default=search.root)
    search.queues["hopeful"] = _hopeful(search, search.queues["skipped"].values())


def _note_recipe(search: Search, node: Node, speedup: float) -> None:
    def saved_over(other: Node) -> float:
        return 1 / (search.expected_speedup(other) or 1) - 1 / speedup

    if not node.by_rewrite or node.parent is None or node.move is None:
        return
    if node.move.rewrite == RETUNE:
        of = search.nodes[int(node.move.settings["of"])]
        search.recipes.note_retuned(node, of, saved_over(of))
    elif node.move.rewrite != COMBINE:
        search.recipes.note(node, saved_over(node.parent))


def _offer_survey(search: Search, node: Node) -> None:
    """Most of the rewrites' programs are never built on, so their moves are found only when they are chosen."""
    if node.by_rewrite:
        node.untried = [SURVEY]
        node.find_untried()
    else:
        search.queues["survey"][node.id] = node


def _standing(search: Search, verdict: Verdict) -> tuple[Status, str]:
    if verdict.status != "passed":
        return verdict.status, verdict.reason
    lost = [f"it gives up {name}: {how}" for name, how in verdict.losses.items() if name not in search.started.allow]
    return ("restricted", "; ".join(lost)) if lost else ("valid", "")


def _rejected(search: Search, node: Node) -> None:
    """Offer its repair, and doubt the programs that may share its fault."""
    if node.by_model and node.attempt < REPAIRS and not node.is_pruned:
        search.queues["repair"][node.id] = node
    if node.verdict is not None and node.parent and node.parent.id in search.queues["skipped"]:
        search.queues["suspect"][node.parent.id] = node.parent
    for each in node.subtree():
        if each.status in ("valid", "skipped") and (flaw := _inherited_flaw(each)):
            each.status, each.reason, each.reward_terms, each.value = "unsupported", flaw, {}, -math.inf
        if each.status not in ("valid", "skipped"):
            for name in ("survey", "skipped", "hopeful", "suspect"):
                search.queues[name].pop(each.id, None)


def _inherited_flaw(node: Node) -> str:
    """A rewrite keeps its program's meaning, and so its faults too, whatever the quick check of the outcome says."""
    parent = node.parent
    if parent is None or not node.by_rewrite or node.is_examined:
        return ""
    if flaw := _inherited_flaw(parent):
        return flaw
    is_sound = parent.status in ("valid", "skipped", "pending")
    return "" if is_sound else f"it builds on candidate {parent.id}, which is {parent.status}"


def _hopeful(search: Search, skipped: Iterable[Node]) -> dict[int, Node]:
    best_ms = search.best.measured_ms or math.inf
    return {node.id: node for node in skipped if node.estimate and node.estimate.low_ms * MARGIN < best_ms}


def _note_gain(search: Search, node: Node) -> None:
    if node.move is not None and node.parent is not None:
        speedup = search.expected_speedup(node) if node.status in ("valid", "skipped") else None
        gain = speedup / (search.expected_speedup(node.parent) or 1) if speedup else _FAILURE_GAIN
        search.gains.note(node.move, node.id, gain)

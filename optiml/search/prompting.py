"""How a search spends its calls to a model, and shares its limits with the rewrites."""

import math

from optiml.core.events import DRAFT
from optiml.core.records import Move
from optiml.search import budget, skip_policy
from optiml.search.state import MARGIN, Search
from optiml.search.tree import Node

_REWRITES_PER_REPLY = 12
_REWRITES_BEFORE_ASKING = 24
_CANDIDATES_PER_PROMPT = 3
_LISTED, _LISTED_GAIN = "alternatives", 2.0  # the rewrite that tries listed values, and about the most that one gains
_JOINABLE = 1.3  # how much slower a design may be, and still have something to add
_TUNING_GAIN = 1.1  # about the most that a repaired program, once tuned, is faster than the broken one


def is_worth_counters(search: Search, node: Node) -> bool:
    """A program that no model wrote is shown to be replaced, and for that the trace's counts mostly serve."""
    return node.plan.by_model or skip_policy.needs_profile(search, node)


def must_wait(search: Search) -> bool:
    """So that each prompt builds on what the last ones showed, and the first on the times of all drafts."""
    drafts = (node for node in search.root.children if node.move is not None and node.move.rewrite == DRAFT)
    return search.model.waiting >= search.limits.prompts or any(node.status == "pending" for node in drafts)


def listed_value(search: Search) -> tuple[Node, Move] | None:
    """While a rewrite leads, selection would pass over a slower reply's listed values, which may put it ahead."""
    if search.best.plan.by_model or search.focus is not search.root:
        return None
    least = (search.speedup(search.best) or 1) / _LISTED_GAIN
    near = (node for _, _, node in search.model.replies if node.is_eligible and (search.speedup(node) or 0) > least)
    return next(((node, move) for node in near for move in node.untried if move.rewrite == _LISTED), None)


def partner_of(search: Search, node: Node) -> Node | None:
    """The program that the second request for a model's program asks to join with it.

    It is the fastest of another design that gained by edits of its own, and one with another bottleneck if possible.
    """
    if not node.plan.by_model or node.model_calls != 1:
        return None
    lineage, least = {each.id for each in node.lineage()}, (search.speedup(node) or 1) / _JOINABLE

    def gains_apart(other: Node) -> bool:
        fork = next(each for each in other.lineage() if each.id in lineage)
        return (search.speedup(other) or 0) > max(least, MARGIN * (search.speedup(fork) or 1))

    others = [each for each in search.nodes if each.is_eligible and each.plan.id not in lineage and gains_apart(each)]
    designs = {each.plan.id: each for each in sorted(others, key=lambda each: search.speedup(each) or 0)}.values()
    return max(designs, key=lambda each: (each.bottleneck != node.bottleneck, search.speedup(each) or 0), default=None)


def worth_repairing(search: Search) -> Node | None:
    """Unless it is already known to be slower than the best."""
    bar = (search.speedup(search.best) or 1) / _TUNING_GAIN
    waiting = search.queues["repair"].values()
    return next((node for node in waiting if ((node.milliseconds and search.speedup(node)) or bar) >= bar), None)


def is_rewrites_turn(search: Search) -> bool:
    """Rewrites answer in milliseconds, and would use up a limit before the model has said a word."""
    limit = min(search.limits.candidates or math.inf, search.limits.gpu_runs or math.inf)
    if not search.model.is_available or (limit == math.inf and not search.is_asking):
        return True
    asked, waiting = search.root.model_visits, search.model.waiting
    untried = waiting - len(search.open_prompts)  # replies that have no outcome yet
    if (untried or _is_half_over(search)) if search.is_asking else asked == 0:
        return False
    if any(request.kind == "survey" and search.nodes[request.node].by_model for request in search.pending.values()):
        return False  # or older programs would use up the tuning that a new reply has earned
    has_room = (search.limits.candidates or math.inf) - budget.candidates_used(search) > max(waiting, _kept(search))
    earned = _REWRITES_PER_REPLY * (len(search.model.replies) - untried)
    return has_room and search.root.visits - asked < earned + _head_start(search, limit)


def _head_start(search: Search, limit: float) -> float:
    """The rewrites that need no reply. By hand they come first, so that the prompts can start from their best."""
    if not search.is_asking:
        return limit / 8
    return math.floor(min(_REWRITES_BEFORE_ASKING, (limit - 2 * search.limits.prompts) / 3))


def _kept(search: Search) -> int:
    """The candidates that a round by hand leaves for its prompts and their repairs, unless the limit is tiny."""
    kept = _CANDIDATES_PER_PROMPT * search.limits.prompts
    return kept if search.is_asking and 2 * kept < (search.limits.candidates or 0) else 0


def _is_half_over(search: Search) -> bool:
    """Of this leg's seconds. The rest is for the checks and profiles that its prompts need."""
    return budget.seconds_left(search, search.seconds) < search.seconds - search.prepared_at

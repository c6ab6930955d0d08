"""What to ask for next. These functions read the search and never change it."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal

from optiml.events import MODEL, Finished, Request, RequestKind, Stopped
from optiml.search import budget
from optiml.search.mcts import ROOT_PLANS, select
from optiml.search.state import Search
from optiml.search.tree import Node

Resource = Literal["cpu", "gpu", "model"]
FINALISTS = 3
_CONFIRMATIONS = 4  # rounds, while finalists keep failing the full check
_PROFILE_SHARE, _PROFILE_SECONDS = 0.25, 3.5


@dataclass(frozen=True)
class Moment:
    """What the driver knows and the journal does not."""

    now: float
    free: Collection[Resource]
    backlog: int = 1  # how many candidates may be on their way at once
    worst_cost: Callable[[Request], float] = lambda request: 0.0


def resource_of(search: Search, request: Request) -> Resource:
    if request.move is not None and request.move.rewrite == MODEL:
        return "model"
    return "gpu" if search.is_measured and request.kind in ("measure", "profile", "confirm") else "cpu"


def next_event(search: Search, moment: Moment) -> Request | Stopped | Finished | None:
    """None means: wait for an answer."""
    if search.stop_reason:
        return _conclude(search)
    if search.root.status in ("failed", "unsupported"):
        return Stopped(f"the original cannot be run: {search.root.reason}")
    if search.root.status == "valid" and budget.seconds_left(search, moment.now) <= 0:
        return Stopped("seconds")
    request, reason = _continuation(search, moment), ""
    if request is None:
        request, reason = _expansion(search, moment)
    return request or (None if search.pending else Stopped(reason))


def _request(search: Search, kind: RequestKind, node: Node) -> Request:
    return Request(search.asked.total(), kind, node.id)


def _continuation(search: Search, moment: Moment) -> Request | None:
    """The next step for a program that already exists. Later steps go first, so that results come early."""
    root, queues = search.root, search.queues
    if ("gpu" if search.is_measured else "cpu") in moment.free:
        if root.id in queues["measure"]:
            return _request(search, "measure", root)
        if root.status == "valid" and budget.gpu_runs_left(search) > 0:
            if _is_worth_profiling(search, moment):
                return _request(search, "profile", search.best if root.profile_asked else root)
            if queues["measure"]:
                node = min(queues["measure"].values(), key=lambda node: node.predicted_ms or 0.0)
                return _request(search, "measure", node)
    if "cpu" in moment.free:
        kinds: tuple[RequestKind, ...] = ("trace", "survey", "build")
        for kind in kinds:
            if queues[kind] and (kind != "survey" or _limit_reached(search) == ""):
                return _request(search, kind, max(queues[kind].values(), key=lambda node: (node.value, -node.id)))
    return None


def _is_worth_profiling(search: Search, moment: Moment) -> bool:
    """The original, and then the best so far, as long as profiles take only a share of the GPU."""
    if not search.has_profiler or search.best.profile_asked or _limit_reached(search):
        return False
    if budget.seconds_left(search, moment.now) < _PROFILE_SECONDS / _PROFILE_SHARE:
        return False
    if search.limits.gpu_runs is not None and search.asked["profile"] + 1 > _PROFILE_SHARE * search.limits.gpu_runs:
        return False
    if not search.root.profile_asked:
        return True
    last = max(search.speedup(node) or 1 for node in search.nodes if node.profile_asked)
    has_time = search.has_model or search.profile_seconds + _PROFILE_SECONDS <= _PROFILE_SHARE * moment.now
    return has_time and (search.speedup(search.best) or 1) > 1.05 * last


def _limit_reached(search: Search) -> str:
    if search.limits.candidates is not None and budget.candidates_used(search) >= search.limits.candidates:
        return "candidates"
    return "gpu_runs" if budget.gpu_runs_left(search) <= 0 else ""


def _expansion(search: Search, moment: Moment) -> tuple[Request | None, str]:
    """A new proposal, or the reason to stop if nothing else is under way."""
    if reason := _limit_reached(search):
        return None, reason
    # The model is told the original's diagnosis, so it waits for that.
    is_ready = search.root.status == "valid" and not any(
        r.kind == "profile" and r.node == 0 for r in search.pending.values()
    )
    if search.has_model and is_ready and "model" in moment.free and _is_models_turn(search):
        request = _model_request(search)
        cost = moment.worst_cost(request) if request else 0.0
        if cost > budget.dollars_left(search):
            return None, "dollars"
        if request:
            return replace(request, dollars=cost), ""
    in_progress = search.root.waiting - sum(resource_of(search, r) == "model" for r in search.pending.values())
    may_start = "cpu" in moment.free and in_progress < min(moment.backlog, budget.gpu_runs_left(search))
    if (
        may_start
        and search.limits.rewrites
        and _is_rewrites_turn(search)
        and (choice := select(search, rewrites=True, model=False))
    ):
        return replace(_request(search, "propose", choice[0]), move=choice[1]), ""
    return None, "exhausted"


def _is_models_turn(search: Search) -> bool:
    """Each round of calls waits for the outcome of the last, so that the model builds on what was learned."""
    left = (search.limits.candidates or math.inf) - budget.candidates_used(search)
    has_room = left > 2 * search.model_waiting  # for the repair of each call that is under way
    return bool(search.queues["repair"]) or (search.model_waiting < ROOT_PLANS and has_room)


def _is_rewrites_turn(search: Search) -> bool:
    """Rewrites answer in milliseconds, and would use up a limit before the model has said a word."""
    limit = min(search.limits.candidates or math.inf, search.limits.gpu_runs or math.inf)
    if not search.has_model or limit == math.inf:
        return True
    by_model = search.root.model_visits
    has_room = (search.limits.candidates or math.inf) - budget.candidates_used(search) > search.model_waiting
    return (
        by_model > 0 and has_room and search.root.visits - by_model < 3 * (by_model - search.model_waiting) + limit / 8
    )


def _model_request(search: Search) -> Request | None:
    for broken in search.queues["repair"].values():
        assert broken.parent is not None
        return replace(_request(search, "propose", broken.parent), move=broken.move, repairs=broken.id)
    choice = select(search, rewrites=False, model=True)
    return None if choice is None else replace(_request(search, "propose", choice[0]), move=choice[1])


def _conclude(search: Search) -> Request | Finished | None:
    # A candidate that is being measured holds the device anyway, and may be the best of all.
    if any(request.kind in ("measure", "confirm") for request in search.pending.values()):
        return None
    finalists = _finalists(search) if search.confirmations < _CONFIRMATIONS else []
    if not finalists:
        return Finished()
    return replace(_request(search, "confirm", search.root), finalists=tuple(node.id for node in finalists))


def _finalists(search: Search) -> list[Node]:
    """The fastest programs not yet confirmed. One comes from another branch, in case the first share a fault."""
    confirmed = [node for node in search.nodes if node.status == "valid" and node.confirmation is not None]
    winner = search.winner
    if winner is not None and search.confirmations:
        return []
    # A finalist that was right but gained nothing sets the bar as much as a winner does.
    bar = max([1.0, *(search.speedup(node) or 1 for node in confirmed)])
    hopeful = [
        n for n in search.nodes[1:] if n.status == "valid" and n.confirmation is None and (search.speedup(n) or 0) > bar
    ]
    hopeful.sort(key=lambda node: -(search.speedup(node) or 0))
    chosen = hopeful[: FINALISTS - 1]
    branches = {_branch(node) for node in chosen}
    rest = hopeful[FINALISTS - 1 :]
    return chosen + sorted(rest, key=lambda node: _branch(node) in branches)[:1]


def _branch(node: Node) -> int:
    return list(node.lineage())[-2].id

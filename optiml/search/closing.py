"""The end of a search: its last builds and timings, and the confirmation."""

from dataclasses import replace

from optiml.core.events import COMBINE, Abandoned, Finished, Request, RequestKind, Stopped
from optiml.search import budget
from optiml.search.finalists import FINALISTS, finalists_of
from optiml.search.mcts import likelier_designs
from optiml.search.requests import (
    Moment,
    combination,
    first_timing,
    is_busy,
    limit_reached,
    request_for,
    resource_of,
    second_look,
)
from optiml.search.state import Search

_CONFIRMATIONS = 4  # rounds, while finalists keep failing the full check


def drain(search: Search, moment: Moment) -> Request | Stopped | None:
    """The time is over, but candidates that are nearly built get a moment, and the wins are joined once more."""
    overtime = -budget.seconds_left(search, moment.now)
    is_hopeful = any(likelier_designs(search, search.leader))
    if overtime < (budget.HOPING_SECONDS if is_hopeful else budget.DRAINING_SECONDS):
        if search.queues["trace"] and "cpu" in moment.free:
            return request_for(search, "trace", next(iter(search.queues["trace"].values())))
        if request := first_timing(search, moment):
            return request
        if any(request.kind in ("build", "trace", "measure") for request in search.pending.values()):
            return None
    if search.leader.plan.in_flight[COMBINE, ""]:
        request = _next_step_of_combination(search, moment)
        return request if request or is_busy(search) else Stopped("seconds")
    may_join = overtime < budget.JOINING_SECONDS and not limit_reached(search)
    return (may_join and combination(search)) or Stopped("seconds")


def _next_step_of_combination(search: Search, moment: Moment) -> Request | None:
    if budget.gpu_runs_left(search) <= 0:
        return None
    steps: tuple[RequestKind, ...] = ("build", "trace", "measure")
    waiting = (
        request_for(search, kind, node)
        for kind in steps
        for node in search.queues[kind].values()
        if node.move is not None and node.move.rewrite == COMBINE
    )
    return next((request for request in waiting if resource_of(search, request) in moment.free), None)


def conclude(search: Search, moment: Moment) -> Request | Abandoned | Finished | None:
    # A candidate that is being measured holds the device anyway, and may be the best of all.
    if any(request.kind in ("measure", "examine", "confirm") for request in search.pending.values()):
        return None
    if _has_room_to_close(search, moment) and (request := second_look(search)):
        return request
    finalists = finalists_of(search) if search.closing.confirmations < _CONFIRMATIONS else []
    if finalists:
        return replace(request_for(search, "confirm", search.root), finalists=tuple(node.id for node in finalists))
    return Abandoned(search.open_prompts[0].id) if search.open_prompts and not search.is_asking else Finished()


def _has_room_to_close(search: Search, moment: Moment) -> bool:
    """To time skipped nodes after the search has stopped. The first few are worth overstaying for."""
    if budget.gpu_runs_left(search) <= 0 or search.closing.confirmations >= _CONFIRMATIONS:
        return False
    if search.closing.confirmations and search.winner is not None:
        return False
    overstay = -budget.seconds_left(search, moment.now)
    has_time = search.stop_reason != "interrupted" and overstay < budget.DRAINING_SECONDS + budget.CLOSING_SECONDS
    return has_time or search.closing.runs < FINALISTS

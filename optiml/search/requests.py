"""The requests that a search makes both while it runs and as it ends, and what each one needs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal

from optiml.core.events import COMBINE, Request, RequestKind
from optiml.core.records import Move
from optiml.search import budget, skip_policy
from optiml.search.combining import select_opening, select_union
from optiml.search.mcts import Policy, select_rewrite
from optiml.search.state import Search
from optiml.search.tree import Node

Resource = Literal["cpu", "gpu", "model"]


@dataclass(frozen=True)
class Moment:
    """What the driver knows and the journal does not."""

    now: float
    free: Collection[Resource]
    backlog: int = 1  # how many candidates may be on their way at once
    worded: Callable[[Request], Request] = lambda request: request  # adds the prompt, and the most that it can cost
    policy: Policy = select_rewrite


def resource_of(search: Search, request: Request) -> Resource:
    if request.is_for_model:
        return "model"
    return device_of(search) if request.kind in ("measure", "examine", "profile", "confirm") else "cpu"


def request_for(search: Search, kind: RequestKind, node: Node) -> Request:
    return Request(search.asked.total(), kind, node.id)


def device_of(search: Search) -> Resource:
    return "gpu" if search.is_measured else "cpu"


def is_busy(search: Search) -> bool:
    """Some answer will come in this leg."""
    return len(search.pending) > search.is_asking * len(search.open_prompts)


def limit_reached(search: Search) -> str:
    if budget.candidates_used(search) >= budget.candidate_limit(search):
        return "gpu_runs" if search.limits.candidates is None else "candidates"
    return "gpu_runs" if budget.gpu_runs_left(search) <= 0 else ""


def combination(search: Search) -> Request | None:
    found = (select_opening(search) or select_union(search)) if search.limits.rewrites else None
    return found and replace(request_for(search, "propose", found[0]), move=Move(COMBINE, ""), steps=found[1])


def first_timing(search: Search, moment: Moment) -> Request | None:
    waiting = search.queues["measure"].values()
    if not waiting or device_of(search) not in moment.free or budget.gpu_runs_left(search) <= 0:
        return None
    return request_for(search, "measure", min(waiting, key=lambda node: node.predicted_ms or 0.0))


def second_look(search: Search) -> Request | None:
    """The timing of a node that was skipped."""
    if node := skip_policy.next_to_time(search):
        return request_for(search, "measure", node)
    node = skip_policy.next_to_audit(search)
    return replace(request_for(search, "measure", node), audit=True) if node else None

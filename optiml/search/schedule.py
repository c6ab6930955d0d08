"""What to ask for next. These functions read the search and never change it."""

import math
from dataclasses import replace

from optiml.core.events import Abandoned, Finished, Request, RequestKind, Skipped, Stopped
from optiml.search import budget, skip_policy
from optiml.search.closing import conclude, drain
from optiml.search.mcts import is_premature, select_prompt
from optiml.search.prompting import is_rewrites_turn, is_worth_counters, listed_value, must_wait, worth_repairing
from optiml.search.requests import (
    Moment,
    combination,
    device_of,
    first_timing,
    is_busy,
    limit_reached,
    request_for,
    second_look,
)
from optiml.search.state import MARGIN, Search
from optiml.search.tree import SURVEY, Node
from optiml.search.tuning import select_variation

_PROFILE_SHARE, _PROFILE_SECONDS = 0.25, 3.5
_EXAMINING_SHARE, _EXAMINING_SECONDS = 0.25, 3.0  # for full checks of the rewrites' best program


def next_event(search: Search, moment: Moment) -> Request | Skipped | Stopped | Abandoned | Finished | None:
    """None means: wait for an answer."""
    if node := skip_policy.next_to_skip(search):
        return Skipped(node.id)
    if search.stop_reason:
        return conclude(search, moment)
    if search.root.status in ("failed", "unsupported"):
        return Stopped(f"the original cannot be run: {search.root.reason}")
    if search.root.status == "valid" and budget.seconds_left(search, moment.now) <= 0:
        return drain(search, moment)
    request, reason = _continuation(search, moment), ""
    if request is None:
        request, reason = _expansion(search, moment)
    if request is not None or is_busy(search):
        return request
    if reason == "exhausted" and not search.pending and _may_go_on_if_wrong(search):
        return request_for(search, "examine", search.best)
    return Stopped("waiting" if search.pending else reason)


def _may_go_on_if_wrong(search: Search) -> bool:
    """Moves are passed over for being out of the best program's reach, so that one must be right."""
    is_settled = search.best is search.leader and not search.queues["hopeful"]  # or the closing finds another best
    return is_settled and _needs_examining(search, search.best) and budget.gpu_runs_left(search) > 0


def _continuation(search: Search, moment: Moment) -> Request | None:
    """The next step for a program that already exists. Later steps go first, so that results come early."""
    root, queues = search.root, search.queues
    if device_of(search) in moment.free:
        if root.id in queues["measure"]:
            return request_for(search, "measure", root)
        if root.status == "valid" and budget.gpu_runs_left(search) > 0:
            if _worth_examining(search, moment):
                return request_for(search, "examine", search.best)
            if node := _worth_profiling(search, moment):
                return request_for(search, "profile", node)
            if request := first_timing(search, moment) or second_look(search):
                return request
    if "cpu" in moment.free:
        kinds: tuple[RequestKind, ...] = ("trace", "survey", "build")
        for kind in kinds:
            if queues[kind] and (kind != "survey" or (search.limits.rewrites and not limit_reached(search))):
                return request_for(search, kind, max(queues[kind].values(), key=lambda node: (node.value, -node.id)))
    return None


def _needs_examining(search: Search, node: Node) -> bool:
    return node.parent is not None and not node.is_examined and not _is_awaiting(search, node)


def _is_awaiting(search: Search, node: Node) -> bool:
    return any(r.node == node.id and r.kind in ("examine", "profile") for r in search.pending.values())


def _can_profile(search: Search, node: Node, moment: Moment) -> bool:
    if not search.profiler.is_available or node.profile_asked or limit_reached(search):
        return False
    if budget.seconds_left(search, moment.now) < _PROFILE_SECONDS / _PROFILE_SHARE:
        return False
    return search.limits.gpu_runs is None or search.asked["profile"] + 1 <= _PROFILE_SHARE * search.limits.gpu_runs


def _worth_profiling(search: Search, moment: Moment) -> Node | None:
    """The original, and then the best so far, as long as profiles take only a share of the GPU."""
    root, best = search.root, search.best
    if search.model.is_available:  # its nodes are profiled for its prompts
        return None
    if not _can_profile(search, best, moment) or search.limits.gpu_share < 1:  # the others would all wait for it
        return None
    has_time = search.profiler.seconds + _PROFILE_SECONDS <= _PROFILE_SHARE * moment.now
    if not root.profile_asked and skip_policy.needs_profile(search, root):
        return root if has_time or search.limits.seconds is None else None  # the first designs are timed before it
    if not has_time or not skip_policy.needs_profile(search, best):
        return None
    last = max((search.speedup(node) or 1 for node in search.profiler.nodes), default=1)
    return best if (search.speedup(best) or 1) > 1.05 * last else None


def _worth_examining(search: Search, moment: Moment) -> bool:
    """A fault that the quick check missed would spoil all that is built on the best program.

    The check also shows how much time must be kept back for the last one.
    """
    best, limits = search.best, search.limits
    if search.queues["measure"] or not _needs_examining(search, best):
        return False
    if best.by_model:
        return True
    if limits.seconds is None or limits.gpu_runs is not None or search.examinations.asked_at:
        return False
    share = limits.gpu_share if search.examinations.longest else 1.0  # a search that is cut off still has its first
    affordable = _EXAMINING_SHARE * share * (moment.now - search.prepared_at) - search.examinations.seconds
    if min(affordable, budget.seconds_left(search, moment.now)) < (search.examinations.longest or _EXAMINING_SECONDS):
        return False
    sure = max((search.speedup(node) or 1 for node in search.nodes if node.is_examined and node.is_eligible), default=1)
    return (search.speedup(best) or 1) > MARGIN * sure


def _rewrite(search: Search, moment: Moment) -> Request | None:
    """The leader's own moves come first, then its variations, and then the rest of the tree."""
    if listed := listed_value(search):
        return replace(request_for(search, "propose", listed[0]), move=listed[1])
    if not search.leader.untried and (variation := select_variation(search)):
        return replace(request_for(search, "propose", variation[0]), move=variation[1], steps=variation[2])
    if (choice := moment.policy(search)) is None:
        return None
    node, move = choice
    if move is SURVEY:
        return request_for(search, "survey", node)
    return None if is_premature(search, node, moment.now) else replace(request_for(search, "propose", node), move=move)


def _worth_surveying_ahead(search: Search) -> Node | None:
    """A core that would idle finds the moves of a new design, which is then ready to be built on when it is timed."""
    designs = (node for node in search.queues["pending"].values() if node.by_rewrite and not node.survey_asked)
    return next((node for node in designs if any(step.size == "algorithm" for step in node.steps)), None)


def _expansion(search: Search, moment: Moment) -> tuple[Request | None, str]:
    """A new proposal, or the reason to stop if nothing else is under way."""
    if reason := limit_reached(search):  # a judgement makes no candidate, and needs no GPU
        return (_for_model(search, moment)[0] if search.queues["judge"] else None), reason
    reason = "exhausted"
    if not search.is_asking:
        request, reason = _for_model(search, moment)
        if request is not None:
            return request, reason
    in_progress = search.root.waiting - sum(request.kind == "propose" for request in search.open_prompts)
    room = moment.backlog if skip_policy.is_skipping(search) else min(moment.backlog, budget.gpu_runs_left(search))
    may_start = "cpu" in moment.free and in_progress < room
    is_alone = reason == "dollars" and not search.open_prompts  # rewrites are free, and go on when the money is spent
    has_turn = may_start and search.limits.rewrites and (is_alone or is_rewrites_turn(search))
    if has_turn and (request := combination(search) or _rewrite(search, moment)):
        return request, ""
    if "cpu" in moment.free and search.limits.rewrites and (node := _worth_surveying_ahead(search)):
        return request_for(search, "survey", node), ""
    # A round trip by hand is dear, so its prompts are written last, when all that this leg can learn is known.
    return _for_model(search, moment) if search.is_asking and not is_busy(search) else (None, reason)


def _for_model(search: Search, moment: Moment) -> tuple[Request | None, str]:
    """A prompt, or what must be known before it is written."""
    has_turn = (
        search.model.is_available and search.root.status == "valid" and (search.is_asking or "model" in moment.free)
    )
    request = _next_prompt(search, moment) if has_turn else None
    if request is None or (not request.is_for_model and search.limits.dollars is None):
        return request, "exhausted"
    # No GPU run prepares a prompt that could not be paid for.
    coming = request if request.is_for_model else replace(request, kind="propose", move=select_prompt(search)[1])
    coming = moment.worded(coming)
    if coming.dollars > budget.dollars_left(search):
        return None, "dollars"
    return (coming if request.is_for_model else request), ""


def _next_prompt(search: Search, moment: Moment) -> Request | None:
    for node in search.queues["judge"].values():
        return request_for(search, "judge", node)
    if must_wait(search):
        return None
    if (broken := worth_repairing(search)) and broken.parent is not None:
        return replace(request_for(search, "propose", broken.parent), move=broken.move, repairs=broken.id)
    if (search.limits.candidates or math.inf) - budget.candidates_used(search) <= 2 * search.model.waiting:
        return None  # what is left is kept for the repair of each call that is under way
    node, move = select_prompt(search)
    step: RequestKind
    if _is_awaiting(search, node):
        return None
    if _needs_examining(search, node):  # a fault that the quick check missed would spoil every edit below
        step = "examine"
    elif is_worth_counters(search, node) and _can_profile(search, node, moment):
        step = "profile"
    else:
        return replace(request_for(search, "propose", node), move=move)
    return request_for(search, step, node) if device_of(search) in moment.free else None

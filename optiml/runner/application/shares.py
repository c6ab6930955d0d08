"""Sharing an application's limits and the machine out among its targets, by the time that there is to recover."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from optiml.core.events import ASK, Abandoned, Limits, Steered
from optiml.runner.application.capture import Captured, StoredTarget
from optiml.workers.machine import cores

_SEARCHES_A_CORE = 0.75
_JOBS_A_CORE = 1.25  # since a job spends some of its time waiting
_LEAST_SECONDS = 30.0  # in which a target can be prepared and a few candidates checked
_SHORTEST_LEG = 0.6  # of the heaviest's, so that the light ones are confirmed and gone before it needs the device
_WHOLE_SECONDS, _FEWEST_SECONDS = 116.0, 55.0  # on a GPU by default: for the whole run, and at least for its searches
_EMULATED_SECONDS = 180.0  # for the searches with no GPU, where they follow one another
_OVERRUN, _MOST_OVERRUN_SECONDS = 0.15, 10.0  # kept back for confirmations that wait for each other
_SIBLING = 0.05  # what an instance that was never launched counts for, beside the one that was
_HEAVY = 0.15  # a target with this share of the time is worth waiting for
_GRACE = 0.1  # of the user's seconds, for such a one that has found nothing yet


@dataclass(frozen=True)
class Leg:
    limits: Limits
    steering: Sequence[Steered | Abandoned] = ()
    deadline: float = math.inf  # in seconds since the searches began. It is then given up, however far it got,
    grace: float = 0.0  # or so much later if it has found no gain yet,
    is_heavy: bool = False  # or only once most of its gain is checked


def lanes_for(targets: Sequence[StoredTarget], device: str) -> int:
    """How many searches run side by side. One takes all of a cluster."""
    needs = itertools.accumulate(sorted((each.memory_share for each in targets), reverse=True))
    return 1 if device == "ray" else max(1, min(sum(need < 1 for need in needs), int(_SEARCHES_A_CORE * cores())))


def cores_for(share: float) -> int:
    return max(1, round(_JOBS_A_CORE * cores() * share))


def shares_of(targets: Sequence[StoredTarget]) -> dict[str, float]:
    """By the square root of their time, since a small kernel may hold a large gain."""
    times = {each.name: each.ms for each in targets}
    roots = {each.name: math.sqrt(each.ms or _SIBLING * times.get(each.sibling_of, 0)) or 1e-9 for each in targets}
    return {name: root / sum(roots.values()) for name, root in roots.items()}


def first_legs(limits: Limits, asked: Limits, device: str, captured: Captured) -> dict[str, Leg]:
    """The user's seconds cover the whole run. By default each target gets about as many as one source would."""
    targets = [each for each in captured.targets if not (each.sibling_of and limits.model)]  # replies cost money
    whole = sum(each.ms for each in captured.kernels.values())
    if limits.model == ASK and limits.candidates and asked.candidates is None:  # more of them cost no more calls
        limits = replace(limits, candidates=limits.candidates * len(targets))
    if limits.seconds is None:
        return {name: Leg(share) for name, share in shared_out(limits, targets, device).items()}
    waves = math.ceil(len(targets) / lanes_for(targets, device))
    if asked.seconds is not None:
        left = max(limits.seconds - captured.seconds, 0.0)
        most, deadline, grace = math.inf, left - min(captured.confirming_seconds, left / 2), _GRACE * limits.seconds
    elif captured.is_measured:
        deadline = max(_WHOLE_SECONDS - captured.seconds - captured.confirming_seconds, _FEWEST_SECONDS)
        most, grace = limits.seconds * waves, math.inf
    else:
        most, deadline, grace = min(limits.seconds * waves, _EMULATED_SECONDS), math.inf, 0.0
    seconds = min(most, deadline - min(_OVERRUN * deadline, _MOST_OVERRUN_SECONDS))
    heavy = {each.name for each in targets if each.ms >= min(_HEAVY * whole, targets[0].ms)}
    shares = shared_out(replace(limits, seconds=seconds), targets, device)
    return {
        name: Leg(share, (), deadline, grace if name in heavy else 0.0, name in heavy) for name, share in shares.items()
    }


def shared_out(limits: Limits, targets: Sequence[StoredTarget], device: str) -> dict[str, Limits]:
    """The lightest may get nothing, so that about half of the time goes by weight."""
    shares, lanes = shares_of(targets), lanes_for(targets, device)

    def seconds(whole: float, share: float) -> float:
        if lanes < len(targets):
            return min(whole, _LEAST_SECONDS + share * (lanes * whole - len(targets) * _LEAST_SECONDS))
        return max(whole * max(_SHORTEST_LEG, math.sqrt(share / max(shares.values()))), min(whole, _LEAST_SECONDS))

    def part(share: float) -> Limits:
        return replace(
            limits,
            candidates=limits.candidates and math.floor(limits.candidates * share),
            gpu_runs=limits.gpu_runs and math.floor(limits.gpu_runs * share),
            seconds=limits.seconds and round(seconds(limits.seconds, share), 1),
            gpu_share=round(share if lanes == len(targets) else 1 / lanes, 3),
            dollars=limits.dollars and limits.dollars * share,
            prompts=limits.prompts if limits.model == ASK else max(1, round(limits.prompts * share)),
        )

    parts = {name: part(share) for name, share in shares.items()}
    if len(targets) <= 1:
        return parts
    last = parts[targets[-1].name]
    is_short = limits.seconds is not None and len(targets) > max(
        lanes, math.ceil(lanes * limits.seconds / (2 * _LEAST_SECONDS))
    )
    is_starved = last.candidates == 0 or last.gpu_runs == 0 or is_short
    return shared_out(limits, targets[:-1], device) if is_starved else parts

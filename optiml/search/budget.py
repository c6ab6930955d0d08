"""What a run has used of its limits."""

from optiml.records import Progress
from optiml.search.state import Search

_CONFIRMING_CALLS = 15  # about how often the confirmation calls the original at the timed sizes


def candidates_used(search: Search) -> int:
    return len(search.nodes) - 1 + sum(request.kind == "propose" for request in search.pending.values())


def gpu_runs_used(search: Search) -> int:
    """Each check and timing of a program, each full check, each profile and each confirmation is one run."""
    return sum(search.asked[kind] for kind in ("measure", "examine", "profile", "confirm"))


def gpu_runs_left(search: Search) -> float:
    """One is kept for the confirmation."""
    limit = search.limits.gpu_runs
    return float("inf") if limit is None else limit - 1 - gpu_runs_used(search)


def seconds_left(search: Search, now: float) -> float:
    limit = search.limits.seconds
    reserve = search.limits.reserve_seconds + _CONFIRMING_CALLS * sum(search.root.milliseconds) / 1000
    return float("inf") if limit is None else limit - min(reserve, limit / 2) - now


def dollars_left(search: Search) -> float:
    """Calls under way count at their worst."""
    limit = search.limits.dollars
    return float("inf") if limit is None else limit - search.dollars - sum(r.dollars for r in search.pending.values())


def progress(search: Search, now: float) -> Progress:
    limits = search.limits
    amounts = {
        "candidates": (limits.candidates, len(search.nodes) - 1),
        "GPU runs": (limits.gpu_runs, gpu_runs_used(search)),
        "s": (limits.seconds, round(now)),
        "dollars": (limits.dollars, search.dollars),
    }
    left = {unit: limit - used for unit, (limit, used) in amounts.items() if limit is not None}
    speedup = search.speedup(search.best) or 1.0
    return Progress(len(search.nodes) - 1, speedup, search.started.evidence, left, bool(search.stop_reason))

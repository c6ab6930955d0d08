"""What a run has used of its limits."""

from optiml.search.state import Search


def candidates_used(search: Search) -> int:
    return len(search.nodes) - 1 + sum(request.kind == "propose" for request in search.pending.values())


def gpu_runs_used(search: Search) -> int:
    """Each check and timing of a program, each profile and each confirmation is one run."""
    return search.asked["measure"] + search.asked["profile"] + search.asked["confirm"]


def gpu_runs_left(search: Search) -> float:
    """One is kept for the confirmation."""
    limit = search.limits.gpu_runs
    return float("inf") if limit is None else limit - 1 - gpu_runs_used(search)


def seconds_left(search: Search, now: float) -> float:
    limit = search.limits.seconds
    return float("inf") if limit is None else limit - min(search.limits.reserve_seconds, limit / 2) - now


def dollars_left(search: Search) -> float:
    """Calls under way count at their worst."""
    limit = search.limits.dollars
    return float("inf") if limit is None else limit - search.dollars - sum(r.dollars for r in search.pending.values())

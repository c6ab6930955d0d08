"""What a run has used of its limits."""

from optiml.search.state import Search

_CONFIRMING_CALLS = 8  # about how often the confirmation calls the original at the timed sizes
_CHECKING_MARGIN = 1.3  # a faster program has more branches to test
_TIMING_SECONDS = 1.5  # of a confirmation, beside its full check and its calls
_CANDIDATES_PER_RUN = 10  # when skipping, and nothing but GPU runs is limited
DRAINING_SECONDS = 1.0  # for the candidates that are under way when the time is over
HOPING_SECONDS = 3.0  # the same, while one of them is a likelier design than the best so far
JOINING_SECONDS = 4.0  # in which a last combination may begin, after an earlier one has ended
CLOSING_SECONDS = 1.0  # kept back to time the skipped programs that could still matter


def candidate_limit(search: Search) -> float:
    limits = search.limits
    if limits.candidates is not None:
        return limits.candidates
    if limits.skip and search.is_measured and limits.gpu_runs is not None and limits.seconds is None:
        return _CANDIDATES_PER_RUN * limits.gpu_runs
    return float("inf")


def share_used(search: Search) -> float:
    """Of the candidates or the seconds, whichever is further gone."""
    by_time = search.seconds / search.limits.seconds if search.limits.seconds else 0.0
    return min(1.0, max(by_time, len(search.nodes) / max(candidate_limit(search), 1)))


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
    """Until the search must stop. Time is kept back only if there is something to confirm."""
    limit = search.limits.seconds
    if limit is None:
        return float("inf")
    checking = search.examinations.longest
    reserve = search.limits.reserve_seconds if checking is None else _CHECKING_MARGIN * checking + _TIMING_SECONDS
    reserve += _CONFIRMING_CALLS * sum(search.root.milliseconds) / 1000
    if search.limits.skip and search.is_measured:
        reserve += CLOSING_SECONDS
    deadline = limit - min(reserve, max(0.0, limit - search.prepared_at) / 2)
    return min(limit, max(deadline, search.gained_at)) - now


def dollars_left(search: Search) -> float:
    """Calls under way count at their worst."""
    limit = search.limits.dollars
    promised = sum(request.dollars for request in search.pending.values())
    return float("inf") if limit is None else limit - search.spent.dollars - promised


def amounts_left(search: Search, now: float) -> dict[str, float]:
    limits = search.limits
    amounts = {
        "candidates": (limits.candidates, len(search.nodes) - 1),
        "GPU runs": (limits.gpu_runs, gpu_runs_used(search)),
        "s": (limits.seconds, round(now)),
        "dollars": (limits.dollars, search.spent.dollars),
    }
    return {unit: limit - used for unit, (limit, used) in amounts.items() if limit is not None}

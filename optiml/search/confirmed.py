"""What a finalist's confirmation says."""

import statistics

from optiml.core.events import Finalist


def confirmed_speedup(finalist: Finalist | None) -> tuple[float, float, float]:
    """The geometric mean over the workloads, and its bounds."""
    if finalist is None or not finalist.speedups:
        return 1.0, 1.0, 1.0
    speedup, low, high = zip(*((each.speedup, each.low, each.high) for each in finalist.speedups), strict=True)
    return statistics.geometric_mean(speedup), statistics.geometric_mean(low), statistics.geometric_mean(high)


def is_gain(finalist: Finalist) -> bool:
    """Surely faster overall, and not surely slower on any workload."""
    return confirmed_speedup(finalist)[1] > 1 and all(each.high >= 1 for each in finalist.speedups)


def has_won(finalist: Finalist | None) -> bool:
    return finalist is not None and finalist.verdict is not None and is_gain(finalist)

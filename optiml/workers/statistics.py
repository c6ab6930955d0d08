"""From two lists of times to a speedup with an interval."""

from collections.abc import Sequence

import numpy as np

from optiml.core.records import Speedup

_RESAMPLES = 2000
_TAIL = 0.005  # a 99% interval, because the best of several finalists is picked by it
# What repeating a call cannot average away: where the code and the buffers happen to lie, and the timer's grain.
_BIAS, _BIAS_MS = 0.004, 0.0002


def measured_speedup(workload: str, original: Sequence[float], candidate: Sequence[float]) -> Speedup:
    random = np.random.default_rng(0)
    resampled = [np.median(random.choice(times, (_RESAMPLES, len(times))), axis=1) for times in (original, candidate)]
    low, high = np.quantile(resampled[0] / resampled[1], [_TAIL, 1 - _TAIL])
    before, after = float(np.median(original)), float(np.median(candidate))
    margin = 1 + _BIAS + _BIAS_MS / min(before, after)
    return Speedup(workload, before, after, before / after, float(low) / margin, float(high) * margin)

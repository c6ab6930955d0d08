"""A program's runtime, forecast from the counters of a CPU trace."""

import math
from collections import defaultdict

from optiml.records import BottleneckKind, Card, Forecast, Profile
from optiml.surrogate.bottleneck import CONSTANTS, Constants, causes, launch_ms, resource_ms

# The intervals are a rule of thumb, not a calibration. Two such errors make about 1.3x on a speedup.
ERROR_FACTOR = 1.2
INCOMPLETE_ERROR_FACTOR = 10.0


def forecast(
    profile: Profile,
    card: Card,
    *,
    synchronisations: int = 0,
    allocations: int = 0,
    copied_bytes: int = 0,
    constants: Constants = CONSTANTS,
) -> Forecast:
    """The time of one call. `copied_bytes` are those that cross between host and device."""
    host_ms = synchronisations * constants.synchronisation_ms + allocations * constants.allocation_ms
    host_ms += copied_bytes / (constants.copy_gb_per_s * 1e6)
    blame: dict[BottleneckKind, float] = defaultdict(float, {"launch": host_ms})
    kernel_ms = []
    for kernel in profile.kernels:
        times = resource_ms(kernel, card, constants)
        kernel_ms.append(launch_ms(times, constants))
        limits = causes(kernel, times)
        blame[max(limits, key=limits.__getitem__)] += kernel_ms[-1] * kernel.count
    milliseconds = max(sum(blame.values()), constants.launch_ms)
    known = profile.complete and profile.total("instructions") is not None
    factor = ERROR_FACTOR if known else INCOMPLETE_ERROR_FACTOR
    limiter = max(blame, key=blame.__getitem__)
    return Forecast(milliseconds, milliseconds / factor, milliseconds * factor, limiter, tuple(kernel_ms))


def speedup(original: Forecast, candidate: Forecast) -> tuple[float, float, float]:
    """The ratio of the two times, with its low and high ends. The two errors count as independent."""
    ratio = original.milliseconds / candidate.milliseconds
    down = math.hypot(
        math.log(original.milliseconds / original.low_ms), math.log(candidate.high_ms / candidate.milliseconds)
    )
    up = math.hypot(
        math.log(original.high_ms / original.milliseconds), math.log(candidate.milliseconds / candidate.low_ms)
    )
    return ratio, ratio / math.exp(down), ratio * math.exp(up)

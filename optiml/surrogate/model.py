"""A program's runtime, forecast from the counters of a CPU trace."""

import math
from collections import defaultdict

from optiml.records import BottleneckKind, Call, Calls, Card, Forecast, Profile
from optiml.surrogate.bottleneck import CONSTANTS, Constants, causes, launch_ms, resource_ms

# The intervals are a rule of thumb, not a calibration. Two such errors make about 1.3x on a speedup.
ERROR_FACTOR = 1.2
INCOMPLETE_ERROR_FACTOR = 10.0


def forecast(profile: Profile, card: Card, calls: Calls = (), *, constants: Constants = CONSTANTS) -> Forecast:
    """The time of one call of the entry point, whose launcher made these `calls`."""
    blame: dict[BottleneckKind, float] = defaultdict(float, {"launch": 0.0})
    for call in calls:
        if call.kind.startswith("sync"):
            blame["launch"] += constants.synchronisation_ms
        elif call.kind == "allocate":
            blame["launch"] += constants.allocation_ms
        elif isinstance(call, Call) and call.kind == "copy":
            blame["dram"] += constants.launch_ms / 2 + call.number / (
                card.dram_gb_per_s * constants.dram_efficiency * 1e6
            )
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

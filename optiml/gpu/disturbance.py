"""Noticing what makes a GPU's times less sure: another process's load, and a throttled clock."""

import ctypes
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, replace

from optiml.gpu import resident
from optiml.gpu.detect import Place
from optiml.records import Speedup

_NOTICEABLE = 0.05  # of the GPU's time
_LEAST_WIDENING = 1.1
# nvmlClocksEventReasons. The ordinary power cap is left out: heavy kernels meet it in use as well.
_THROTTLES = {0x08: "a hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "the power brake"}


@dataclass(frozen=True)
class Disturbance:
    share_of_others: float = 0.0
    throttles: frozenset[str] = frozenset()

    @property
    def factor(self) -> float:
        """A long call loses the others' share of the time and a short one may lose none, so a ratio is this far off."""
        if self.share_of_others < _NOTICEABLE and not self.throttles:
            return 1.0
        return max(_LEAST_WIDENING, 1 / (1 - min(self.share_of_others, 0.99)))

    @property
    def note(self) -> str:
        causes = [f"other processes had {self.share_of_others:.0%} of the GPU"] * (self.share_of_others >= _NOTICEABLE)
        causes += [f"the clock was throttled by {cause}" for cause in sorted(self.throttles)]
        widened = f"The interval was widened by {self.factor:.2g}x either way. Measure again on a quiet GPU."
        return f"While the finalists were timed, {' and '.join(causes)}. {widened}" if causes else ""

    def widened(self, speedup: Speedup) -> Speedup:
        return replace(speedup, low=speedup.low / self.factor, high=speedup.high * self.factor)


def worst(seen: Iterable[Disturbance]) -> Disturbance:
    seen = list(seen)
    return Disturbance(max(each.share_of_others for each in seen), frozenset().union(*(e.throttles for e in seen)))


def sense(place: Place) -> Disturbance:
    """Runs inside a worker. The least of two looks, so that one stray pause does not count as load."""
    device = resident.gpu(place.card, place.ordinal or 0)
    reasons = _clock_reasons(place)
    share = min(device.share_of_others(), device.share_of_others())
    return Disturbance(share, frozenset(cause for bit, cause in _THROTTLES.items() if reasons & bit))


def _clock_reasons(place: Place) -> int:
    """0 where the driver's management library cannot tell."""
    handle, reasons = ctypes.c_void_p(), ctypes.c_ulonglong()
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if not nvml.nvmlInit_v2():
            if not nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid.UUID(place.uuid)}".encode(), ctypes.byref(handle)):
                nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle, ctypes.byref(reasons))
            nvml.nvmlShutdown()
    except (OSError, AttributeError):
        return 0
    return reasons.value

"""Noticing what makes a GPU's times less sure: another process's load, a throttled clock, and drift."""

import ctypes
import statistics
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from optiml.core.records import Card, Speedup
from optiml.workers import resident
from optiml.workers.detect import Place

_NOTICEABLE = 0.05  # of the GPU's time
_LEAST_WIDENING = 1.1
_DRIFT, _DRIFT_MS = 1.1, 0.002  # on a quiet GPU, two timings of one program agree more closely
_SLOW_CLOCK = 0.5  # of the card's own. An ordinary power cap, and a lock to the base clock, stay above it
# nvmlClocksEventReasons. The ordinary power cap is left out: heavy kernels meet it in use as well.
_THROTTLES = {0x08: "a hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "the power brake"}


@dataclass(frozen=True)
class Disturbance:
    share_of_others: float = 0.0
    throttles: frozenset[str] = frozenset()
    drift: float = 1.0  # the original's time over its earlier one, if that is notable
    clock: float = 1.0  # over the card's own, if that is notable

    @property
    def factor(self) -> float:
        """One program may be slowed this much and another not at all, so a ratio can be as far off."""
        if not self._causes():
            return 1.0
        return max(_LEAST_WIDENING, 1 / (1 - min(self.share_of_others, 0.99)), self.drift, 1 / self.clock)

    @property
    def note(self) -> str:
        causes = self._causes()
        widened = f"The interval was widened by {self.factor:.2g}x either way. Measure again on a quiet GPU."
        return f"While the finalists were timed, {' and '.join(causes)}. {widened}" if causes else ""

    def widened(self, speedup: Speedup) -> Speedup:
        return replace(speedup, low=speedup.low / self.factor, high=speedup.high * self.factor)

    def _causes(self) -> list[str]:
        causes = [f"other processes had {self.share_of_others:.0%} of the GPU"] * (self.share_of_others >= _NOTICEABLE)
        causes += [f"the clock was throttled by {cause}" for cause in sorted(self.throttles)]
        causes += [f"the clock fell to {self.clock:.0%} of the card's own"] * (self.clock < 1)
        return causes + [f"the original took {self.drift:.2g} times as long as before"] * (self.drift > 1)


def worst(seen: Iterable[Disturbance]) -> Disturbance:
    seen = list(seen)
    return Disturbance(
        max(each.share_of_others for each in seen),
        frozenset().union(*(each.throttles for each in seen)),
        max(each.drift for each in seen),
        min(each.clock for each in seen),
    )


def shown_by(
    samples: Sequence[Sequence[float]], earlier_ms: Sequence[float], clocks_ghz: Sequence[float], card: Card
) -> Disturbance:
    """By the timing itself, since a card can slow down while `sense` finds nothing."""
    pairs = zip(map(statistics.median, samples), earlier_ms, strict=False)
    drift = max((now / then for now, then in pairs if now > _DRIFT * then + _DRIFT_MS), default=1.0)
    clock = sorted(clocks_ghz)[len(clocks_ghz) // 4] / card.clock_ghz
    return Disturbance(drift=drift, clock=max(clock, 0.01) if clock < _SLOW_CLOCK else 1.0)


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

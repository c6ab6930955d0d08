"""Noticing what makes a GPU's times less sure: another process's load, a throttled clock, and drift."""

import contextlib
import statistics
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from optiml.core.records import Card, Speedup
from optiml.toolchain.cards import base_clock_ghz
from optiml.toolchain.driver import management
from optiml.workers import resident
from optiml.workers.detect import Place

_NOTICEABLE = 0.05  # of the GPU's time
_LEAST_WIDENING = 1.1
_DRIFT, _DRIFT_MS = 1.1, 0.002  # on a quiet GPU, two timings of one program agree more closely
_SLOW_CLOCK = 0.5  # of the card's own. An ordinary power cap, and a lock to the base clock, stay above it
_BELOW_BASE = 0.9  # the same bar for a card whose base clock is low, as a share of that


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
        applies = {
            f"other processes had {self.share_of_others:.0%} of the GPU": self.share_of_others >= _NOTICEABLE,
            **{f"the clock was throttled by {cause}": True for cause in sorted(self.throttles)},
            f"the clock fell to {self.clock:.0%} of the card's own": self.clock < 1,
            f"the original took {self.drift:.2g} times as long as before": self.drift > 1,
        }
        return [cause for cause, holds in applies.items() if holds]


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
    clock_ghz, base_ghz = sorted(clocks_ghz)[len(clocks_ghz) // 4], base_clock_ghz(card)
    is_slow = clock_ghz < (_BELOW_BASE * base_ghz if base_ghz else _SLOW_CLOCK * card.clock_ghz)
    return Disturbance(drift=drift, clock=max(clock_ghz / card.clock_ghz, 0.01) if is_slow else 1.0)


def sense(place: Place) -> Disturbance:
    """Runs inside a worker. The least of two looks, so that one stray pause does not count as load."""
    device = resident.gpu(place.card, place.ordinal or 0)
    throttles = _throttles(place)
    return Disturbance(min(device.share_of_others(), device.share_of_others()), throttles)


def is_quiet(place: Place) -> bool:
    """Runs inside a worker, right after a timing, when a healthy card's clock is still up."""
    clock_ghz = resident.gpu(place.card, place.ordinal or 0).clock_ghz()
    return worst([shown_by([], [], [clock_ghz], place.card), sense(place)]).factor == 1


def _throttles(place: Place) -> frozenset[str]:
    """The ordinary power cap is left out: heavy kernels meet it in use as well."""
    from pynvml import NVMLError

    with contextlib.suppress(NVMLError), management() as nvml:
        handle = nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid.UUID(place.uuid)}")
        reasons = nvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
        causes = {
            nvml.nvmlClocksEventReasonHwSlowdown: "a hardware slowdown",
            nvml.nvmlClocksEventReasonSwThermalSlowdown: "heat",
            nvml.nvmlClocksEventReasonHwThermalSlowdown: "heat",
            nvml.nvmlClocksEventReasonHwPowerBrakeSlowdown: "the power brake",
        }
        return frozenset(cause for bit, cause in causes.items() if reasons & bit)
    return frozenset()

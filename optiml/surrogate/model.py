"""A program's runtime on one card, forecast from the counters of a CPU trace."""

import math
from collections import defaultdict
from collections.abc import Sequence

from optiml.core.home import data_dir
from optiml.core.records import BottleneckKind, Calls, Card, Doubt, Forecast, Profile
from optiml.surrogate import local, store
from optiml.surrogate.bottleneck import causes, kernel_ms, resource_ms
from optiml.surrogate.data import Measurement, Observation, card_key
from optiml.surrogate.features import Programs
from optiml.surrogate.learned import FILE, Model, shipped_model

# No data stands behind these error factors. Each says "unsure" in numbers.
_RELATED_CARD = 1.12  # it has the SMs of a card that was measured
_OTHER_CARD = 2.0
_INCOMPLETE_TRACE = 5.0
_NO_TRACE = 20.0
_UNTRACED_ROOFLINES = 3.0


class Surrogate:
    def __init__(self, model: Model, card: Card, measurements: Sequence[Measurement] = ()) -> None:
        """`measurements` are the user's own, on this card."""
        self.model, self.card = model, card
        rows = [each for each in measurements if each.observation.is_complete]
        self._local = local.Local(model, rows) if rows else None
        stretch = self._local.stretch() if self._local else None
        self._stretch, self._card_width = stretch or 1.0, 0.0
        if stretch is None and card_key(card) not in model.calibration.cards:
            is_related = list(card.capability) in model.calibration.capabilities
            self._card_width = math.log(_RELATED_CARD if is_related else _OTHER_CARD)

    @staticmethod
    def load(card: Card, *, learned: bool = True) -> "Surrogate":
        """With what earlier runs measured, and with the user's own model if there is one."""
        if not learned:
            return Surrogate(shipped_model(), card)
        own = data_dir() / FILE
        return Surrogate(Model.load(own) if own.is_file() else shipped_model(), card, store.latest(card, local.ROWS))

    def forecast(self, seen: Observation) -> Forecast:
        if not seen.is_traced:
            ms = self.model.constants.call_ms + _UNTRACED_ROOFLINES * seen.buffer_bytes / self.card.dram_gb_per_s / 1e6
            return Forecast(ms, ms / _NO_TRACE, ms * _NO_TRACE, "dram", doubt="trace")
        programs, calibration = Programs([seen], [self.card]), self.model.calibration
        log_ms, spread, signature = (each[0] for each in self.model.predict(programs))
        shift, left = self._local.correction(signature) if self._local else (0.0, 1.0)
        ms, spread = math.exp(log_ms + shift), spread * left * self._stretch
        unknown = math.hypot(self._card_width, 0 if seen.is_complete else math.log(_INCOMPLETE_TRACE))
        factor = math.exp(math.hypot(spread * calibration.time, unknown))
        doubt: Doubt | None = "trace" if not seen.is_complete else "card" if self._card_width else None
        limiter, launches = self._parts(seen, programs, ms)
        return Forecast(
            ms,
            ms / factor,
            ms * factor,
            limiter,
            launches,
            math.hypot(spread * calibration.ratio, unknown),
            tuple(signature.round(3).tolist()) if seen.is_complete else (),
            doubt,
        )

    def _parts(self, seen: Observation, programs: Programs, ms: float) -> tuple[BottleneckKind, tuple[float, ...]]:
        """The term that most of the time goes to, and each launch's part of `ms`."""
        assert seen.profile is not None
        kernels, constants = seen.profile.kernels, self.model.constants
        launches = kernel_ms(kernels, self.card, constants)
        blame: dict[BottleneckKind, float] = defaultdict(float)
        blame["launch"], blame["dram"] = programs.host_ms(constants)[0], programs.copy_ms(constants)[0]
        blame["launch"] -= constants.call_ms * bool(kernels)  # every call has that, so it counts as the kernels'
        for kernel, times, each in zip(kernels, resource_ms(kernels, self.card, constants), launches, strict=True):
            limits = causes(kernel, times)
            blame[max(limits, key=limits.__getitem__)] += each * kernel.count
        scale = float(ms / sum(blame.values()))
        return max(blame, key=blame.__getitem__), tuple(each * scale for each in launches)


def forecast(profile: Profile, card: Card, calls: Calls = ()) -> Forecast:
    """By the shipped model alone, so it is the same on every machine. The launcher made these `calls`."""
    return Surrogate(shipped_model(), card).forecast(Observation.of(profile, calls))

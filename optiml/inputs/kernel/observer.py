"""Running the original on the emulator at small sizes, on oversized buffers, to see how far it reaches into each."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from optiml.core.formulas import evaluate
from optiml.core.probe import Map, Mode, Probe, Sighting
from optiml.core.scalars import SMALL, is_block_size, is_leading_dimension, satisfying
from optiml.core.task import seed_for
from optiml.core.workload import Generated, Number, Workload
from optiml.inputs.kernel.extent_formulas import Observation, best_formula

ROOM_BYTES = 1 << 29
PATIENCE_SECONDS = 40  # for all of it; most kernels need one or two
_RUN_SECONDS = 2.0  # a call that is forecast to take longer than this in full is only traced
_ENDLESS_SECONDS = 3 * _RUN_SECONDS
_SPANS = {1: (300, 1100), 2: (21, 70), 3: (9, 30), 4: (6, 15)}  # by the number of sizes, to keep the work small
_BLOCK_SIZES = (128, 64, 256, 32)
_LONG = 4099
_QUOTIENT = re.compile(r"([A-Za-z_]\w*) // (\w+)")
_DIVIDES = re.compile(r"([A-Za-z_]\w*) % (\w+) == 0")


class OutOfPatience(Exception):
    pass


class Sample(NamedTuple):
    scalars: dict[str, Number]
    seen: Sighting
    is_whole: bool  # the extents are the true ones, and not lower bounds


@dataclass(frozen=True)
class Observer:
    probe: Probe
    map: Map
    workload: Workload  # its scalars are typical values
    integers: Sequence[str]  # the scalars to vary
    conditions: tuple[str, ...]
    expressions: Sequence[str]  # sizes that the source computes
    limits: Mapping[str, str]  # integer arrays hold limit - 1; those not named, 0
    is_captured: bool = False  # so that an array which cannot be made up has values of its own
    deadline: float = field(default_factory=lambda: time.monotonic() + PATIENCE_SECONDS)
    _seen: dict[str, Sighting] = field(default_factory=dict)

    @property
    def sizes(self) -> list[str]:
        large = (name for name in self.integers if self.workload.scalars[name] > SMALL)
        return [name for name in large if not is_leading_dimension(name) and not is_block_size(name)]

    @property
    def quotients(self) -> list[tuple[str, str]]:
        """("C", "G") if the source computes `C / G`."""
        found = filter(None, map(_QUOTIENT.fullmatch, self.expressions))
        return [(each[1], each[2]) for each in found if each[2] in self.integers]

    def wish(self, turn: int) -> dict[str, Number]:
        """Small values that differ between scalars and between turns, and stay in proportion."""
        scalars, sizes = self.workload.scalars, self.sizes
        low, high = _SPANS.get(len(sizes), (5, 12))
        small = [name for name in self.integers if scalars[name] <= SMALL]
        scalars |= {name: 4 for name in small if scalars[name] > 7}
        floor = max((scalars[name] for name in small), default=0) + 3
        values = [value for value in range(max(low, int(floor)), max(high, int(floor) + 8)) if value % 4]
        chosen: list[int] = []
        for index, name in enumerate(sizes):
            start = seed_for(name, 7 * turn + index) % len(values)
            ring = values[start:] + values[:start]
            chosen.append(next((value for value in ring if value not in chosen), ring[0]))
            scalars[name] = chosen[-1]
        for index, name in enumerate(small):
            scalars[name] += (0, 1, 2, 0, 1, 1, 2)[(turn + turn * index) % 7] if scalars[name] >= 0 else 0
        # Sizes of one magnitude would have a quotient of 0 or 1, which hides all that follows it.
        exact, typical = divisions_in(self.conditions), self.workload.scalars
        large = [(a, b) for a, b in self.quotients if a in sizes and b in sizes and typical[a] >= 2 * typical[b]]
        for whole, part in dict.fromkeys([*exact, *large]):
            if whole in sizes and scalars.get(part):
                times = max(2, scalars[whole] // scalars[part]) + turn % 3
                scalars[whole] = times * scalars[part] + (0 if (whole, part) in exact else 1)
        longest = max((scalars[name] for name in sizes), default=8)
        others = [name for name in self.integers if name not in sizes and name not in small]
        scalars |= {name: longest + 1 + index + turn * (index + 1) for index, name in enumerate(others)}
        return scalars | {name: _BLOCK_SIZES[turn] for name in others if is_block_size(name)}

    def samples(self) -> list[Sample]:
        """Empty if the original does not run at small sizes."""
        samples = self.observe([(self.wish(turn), "run") for turn in range(4 if self.integers else 1)])
        if len(samples) < min(3, len(self.integers) + 1):
            return []
        first, wishes = samples[0].scalars, []
        for name in self.sizes:
            # A precondition may have pulled every wish to one value, which a constant would fit.
            is_stuck = all(each.scalars[name] == first[name] for each in samples)
            lengths = (2 * int(first[name]), 3 * int(first[name])) if is_stuck else (_LONG,)
            wishes += [self._with_long(first, name, length) for length in lengths]
        return samples + self.observe([(wish, "trace") for wish in wishes])

    def _with_long(self, scalars: Mapping[str, Number], name: str, length: int) -> dict[str, Number]:
        leading = [each for each in self.integers if is_leading_dimension(each) and self.workload.scalars[each] > SMALL]
        return {**scalars, name: length} | {each: length + 2 + index for index, each in enumerate(leading)}

    def observe(self, wishes: Sequence[tuple[dict[str, Number], Mode]]) -> list[Sample]:
        """As near to each wish as the conditions allow. Calls that fail or touch nothing are left out."""
        chosen: list[tuple[dict[str, Number], Mode]] = []
        for wish, mode in wishes:
            for growth in (1, 2, 4):  # preconditions may pull several wishes to one place
                grown = wish | {name: wish[name] * growth for name in self.sizes}
                scalars = satisfying(grown, self.conditions, self.integers, self.workload.scalars)
                if scalars is not None and all(scalars != earlier for earlier, _ in chosen):
                    break
            chosen += [(scalars, mode)] if scalars is not None else []
        self._affordable("run")  # once, ahead of the threads
        sightings = zip(chosen, self.map(lambda each: self.see(*each), chosen), strict=True)
        return [
            Sample(scalars, seen, mode == "run")
            for (scalars, mode), seen in sightings
            if not seen.problem and any(seen.extents.values())
        ]

    def see(
        self, scalars: Mapping[str, Number], mode: Mode, contents: Mapping[str, Generated] | None = None
    ) -> Sighting:
        mode = self._affordable(mode)
        allocations = []
        for old in self.workload.allocations:
            limit = evaluate(self.limits.get(old.name, "1"), scalars) if old.element.has_integers else None
            filling = (contents or {}).get(old.name, Generated("highest", limit=limit))
            count = old.count if old.name in self.workload.globals else ROOM_BYTES // old.element.size
            allocations.append(replace(old, count=count, contents=filling))
        workload = replace(
            self.workload, allocations=tuple(allocations), arguments={**self.workload.arguments, **scalars}
        )
        if (key := repr((workload, mode))) not in self._seen:
            self._require_time()
            self._seen[key] = self._unless_endless(workload, mode) if contents else self.probe(workload, mode)
        return self._seen[key]

    def _unless_endless(self, workload: Workload, mode: Mode) -> Sighting:
        """Made-up integers may be counts of trips."""
        seen = self.probe(workload, "glance")
        is_endless = seen.emulated_seconds > _ENDLESS_SECONDS
        return replace(seen, unsupported="It takes too long") if is_endless else self.probe(workload, mode)

    def formulas(self, samples: Sequence[Sample]) -> dict[str, str]:
        """The length of each buffer that is touched and fits a formula."""
        by_extents: dict[tuple[int, ...], str | None] = {}
        formulas = {}
        for name in samples[0].seen.read:
            extents = tuple(each.seen.extents[name] for each in samples)
            if any(extents) and extents not in by_extents:
                self._require_time()
                computed = [*self.expressions, *self.limits.values()]
                by_extents[extents] = best_formula(observations(samples, name), self.integers, computed)
            formulas[name] = by_extents.get(extents)
        return {name: formula for name, formula in formulas.items() if formula}

    def _affordable(self, mode: Mode) -> Mode:
        if mode == "run" and self.is_captured and self.see(self.wish(0), "glance").cut_short:
            raise OutOfPatience  # made-up values keep it looping, and the program's own are at hand
        is_slow = mode == "run" and self.see(self.wish(0), "counters").emulated_seconds > _RUN_SECONDS
        return "trace" if is_slow else mode

    def _require_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfPatience


def divisions_in(conditions: Sequence[str]) -> list[tuple[str, str]]:
    """("C", "G") for `C % G == 0`."""
    return [(found[1], found[2]) for found in map(_DIVIDES.fullmatch, conditions) if found]


def observations(samples: Sequence[Sample], name: str) -> list[Observation]:
    return [Observation(each.scalars, each.seen.extents[name], each.is_whole) for each in samples]


def is_exact(formula: str, name: str, samples: Sequence[Sample]) -> bool:
    return all(evaluate(formula, each.scalars) == each.seen.extents[name] for each in samples if each.is_whole)

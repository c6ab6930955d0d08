"""The tests that one size is crossed with: other values, special ones, nulls, offsets, in-place and empty calls."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from optiml.core.formulas import names_in
from optiml.core.probe import Map, Probe, Sighting
from optiml.core.task import Task, seed_for
from optiml.core.workload import Distribution, Planted, Pointer, Special, Workload
from optiml.verify.constants import Constants
from optiml.verify.exam import Test

WORDS: dict[Distribution, str] = {
    "normal": "normal values",
    "integers": "small integers",
    "large": "large values",
    "shifted": "a large mean with a small spread",
    "negative": "negative values",
    "positive": "positive values",
    "tiny": "tiny values",
    "sparse": "mostly zeros",
    "wide": "a wide range of magnitudes",
    "rising": "rising values",
}
_SPECIAL_WORDS: dict[Special, str] = {
    "nan": "NaNs",
    "-inf": "values of -inf",
    "+inf": "values of +inf",
    "nonfinite": "NaNs and infinities",
    "zeros": "zeros of both signs and subnormals",
    "-0": "zeros, with the sign bit set",
    "huge": "huge values",
    "minute": "minute values",
    "deep": "hugely negative values",
    "high": "hugely positive values",
    "largest": "values near the largest finite one",
}
_SPREAD_WORDS = {
    "few": "a few",
    "sparse": "some",
    "rising": "more and more",
    "falling": "fewer and fewer",
    "stripes": "stripes of",
    "all": "only",
    "leading": "but for the last, only",
}
_NONFINITE = ("nan", "-inf", "+inf", "nonfinite")
_MODERATE, _OVERFLOWING = 2.0**10, 2.0**101  # a sum absorbs its other terms from the first on, and overflows beyond
_HALF_VECTOR = 8  # bytes
_MOST_INPUTS = 4  # that get special values one at a time


@dataclass(frozen=True)
class Crossings:
    """Each method varies a test. `probe` runs the original, and spares the checker the calls that it cannot take."""

    task: Task
    probe: Probe
    map: Map
    ordinary: Distribution = "normal"
    overwritten: frozenset[str] = frozenset()

    def values(self, base: Test, *distributions: Distribution, words: str = "") -> Test:
        """With new values, from the distributions in turn."""
        words = words or WORDS[distributions[0]]
        chosen = [self.ordinary if each == "normal" else each for each in distributions]
        seed = seed_for(f"{base.workload.label} {words}", self.task.seed)
        workload = self.task.shapes.refilled(base.workload, dict(zip(self._buffers(base), cycle(chosen))), seed)
        return replace(base, workload=workload, values=words, quick=False)

    def planted(self, base: Test, planted: Planted, names: Sequence[str] = ()) -> Test:
        """With these values among ordinary ones, in the named buffers or in every input of floats."""
        kind = planted.values
        what = f"values near {_listed(kind)}" if isinstance(kind, tuple) else _SPECIAL_WORDS[kind]
        words = f"{_SPREAD_WORDS[planted.spread]} {what}" + (f" in `{'`, `'.join(names)}`" if names else "")
        test = self.values(base, "normal", words=words)
        workload = test.workload.with_planted(planted, names or self.inputs(base, floats=True))
        return replace(test, workload=workload, purpose="nonfinite" if kind in _NONFINITE else "required", unusual=True)

    def inputs(self, base: Test, *, floats: bool) -> list[str]:
        """The buffers that may be given other values, and that hold floats or else integers."""
        fixed = self.overwritten | self.task.shapes.pinned
        allocations = (base.workload.allocation(name) for name in self._buffers(base) if name not in fixed)
        return [a.name for a in allocations if any(lane.is_float == floats for lane in a.element.lanes)]

    def masked(self, base: Test) -> list[Test]:
        """The two tests on NaN and infinities that find most."""
        kinds: list[Special] = ["-inf", "nonfinite"] if self.inputs(base, floats=True) else []
        return self._survived(base, [self.planted(base, Planted(kind, "rising")) for kind in kinds])

    def masked_start(self, base: Test) -> list[Test]:
        """A running maximum that is still -inf after its first tile makes a NaN."""
        has_floats = self.inputs(base, floats=True)
        return self._survived(base, [self.planted(base, Planted("-inf", "leading"))]) if has_floats else []

    def past_stand_ins(self, base: Test, added: Iterable[float]) -> list[Test]:
        """A large new constant may stand in for an infinity. Only a whole row past it shows that, however long."""
        if not self.inputs(base, floats=True) or not any(_MODERATE < abs(each) < _OVERFLOWING for each in added):
            return []
        return self._survived(base, [self.planted(base, Planted(kind, "all")) for kind in ("deep", "high", "largest")])

    def specials(self, base: Test, constants: Constants, *, to_the_limit: bool) -> list[Test]:
        """The other special values, and those that the code compares with."""
        floats = self.inputs(base, floats=True)
        moderate = tuple(sorted({sign * abs(c) for c in constants.floats if abs(c) <= _MODERATE for sign in (1, -1)}))
        large = tuple(sorted({abs(each) for each in constants.floats if _MODERATE < abs(each) < _OVERFLOWING}))
        plants = [Planted("zeros", "rising"), Planted(moderate, "rising"), Planted("huge", "rising")]
        scalars = {name: each for name, each in base.workload.scalars.items() if name not in self.task.shapes.sizes}
        thresholds = tuple(each for each in scalars.values() if isinstance(each, float) and abs(each) <= _MODERATE)
        plants += [Planted(thresholds, "rising"), Planted("-0", "all")]
        plants += [Planted(self._multiples(base, constants), "rising")] if constants.rounds else []
        plants += [Planted("-inf", "falling"), Planted("nan", "rising"), Planted("+inf", "rising")]
        plants += [Planted("minute", "rising"), Planted(large, "sparse"), Planted(tuple(-c for c in large), "sparse")]
        plants += [Planted("deep", "rising"), Planted("high", "rising")]
        plants += [Planted("largest", "rising")] if to_the_limit else []
        tests = [self.planted(base, Planted("nonfinite", "few"), [name]) for name in floats[:_MOST_INPUTS]]
        tests += [self.planted(base, each) for each in plants if floats and any(each.values)]
        compared = constants.integers | {each for each in scalars.values() if isinstance(each, int)}
        integers = tuple(sorted({each + step for each in compared for step in (-1, 0, 1)}))
        plain = [name for name in self.inputs(base, floats=False) if name not in self.task.shapes.limits]
        tests += [self.planted(base, Planted(integers, "rising"), plain)] if plain and integers else []
        return self._survived(base, tests)

    def nulls(self, base: Test) -> list[Test]:
        """Each pointer that the original can do without, and all of those at once."""

        def without(names: Sequence[str]) -> Test:
            test = self._ordinary(base, f"`{'`, `'.join(names)}` null")
            return replace(test, workload=test.workload.with_arguments(dict.fromkeys(names)))

        def is_accepted(names: Sequence[str]) -> bool:
            seen = self.probe(without(names).workload, "glance")
            return not (seen.problem or seen.suspect) and any(seen.written.values())

        singles = [[name] for name in self.pointers(base.workload)]
        optional = [names for names, fine in zip(singles, self.map(is_accepted, singles), strict=True) if fine]
        together = [name for (name,) in optional]
        return list(map(without, [*optional, together] if len(optional) > 1 and is_accepted(together) else optional))

    def offset(self, base: Test, names: Sequence[str] = ()) -> Test:
        """With the named buffers, or all, one element later."""
        names = list(names or self._movable(base))
        test = self._ordinary(base, f"`{'`, `'.join(names)}` offset by one element")
        return replace(test, workload=test.workload.skewed(names), purpose="alignment")

    def offsets_alone(self, base: Test) -> list[Test]:
        names = self._movable(base)
        return [self.offset(base, [name]) for name in names if len(names) > 1]

    def offsets(self, base: Test) -> list[Test]:
        """All buffers together, each alone, and all at half of a vector's alignment."""
        return self._survived(base, [self.offset(base), *self.offsets_alone(base), self._half_aligned(base)])

    def in_place(self, base: Test, pair: tuple[str, str]) -> Test | None:
        """With an input and an output as one buffer, at sizes that make their lengths the same."""
        source, target = pair
        workload = self._equalised(base.workload, pair)
        if workload is None:
            return None
        test = self._ordinary(replace(base, workload=workload), f"`{source}` and `{target}` as one buffer")
        apart = test.workload.with_contents({target: test.workload.allocation(source).contents})
        together = test.workload.with_arguments({target: Pointer(source)})
        return replace(test, workload=together, purpose="aliasing", dirty=True, alias=pair, apart=apart)

    def empty(self, base: Test) -> list[Test]:
        """Each size zero in turn."""
        workloads = (self.task.shapes.resized(base.workload, {name: 0}) for name in sorted(self.task.shapes.sizes))
        bases = (replace(base, workload=each, unusual=True) for each in workloads if each)
        return self._survived(base, [self.values(each, "normal", words="an empty input") for each in bases])

    def pointers(self, workload: Workload) -> list[str]:
        names = (each.name for each in self.task.subject.signature if each.kind == "pointer")
        return [name for name in names if workload.home(name) and name not in self.task.options.scratch]

    def _half_aligned(self, base: Test) -> Test:
        test, names = self._ordinary(base, f"pointers offset by {_HALF_VECTOR} bytes"), self._movable(base)
        moved = (
            replace(a, skew=_HALF_VECTOR) if a.name in names and _HALF_VECTOR % a.element.size == 0 else a
            for a in test.workload.allocations
        )
        return replace(test, workload=replace(test.workload, allocations=tuple(moved)), purpose="alignment")

    def _multiples(self, base: Test, constants: Constants) -> tuple[float, ...]:
        """Whole and half multiples of 1, of each divisor and of each factor's reciprocal, where roundings differ."""
        scalars = [float(np.float32(each)) for each in base.workload.scalars.values() if isinstance(each, float)]
        units = [abs(each) for each in (*scalars, *sorted(constants.divisors)) if 1e-6 < abs(each) < 1e6]
        units = [1.0, *units[:_MOST_INPUTS], *(1 / each for each in units[:2])]
        return tuple(sign * half * unit / 2 for unit in units for half in range(1, 500, 11) for sign in (1, -1))

    def _buffers(self, base: Test) -> list[str]:
        scratch = {base.workload.home(name) for name in self.task.options.scratch}
        return [each.name for each in base.workload.allocations if each.name not in scratch]

    def _movable(self, base: Test) -> list[str]:
        return [each.name for each in base.workload.allocations if each.name not in base.workload.globals]

    def _ordinary(self, base: Test, words: str) -> Test:
        if callable(self.task.options.tests):  # only the user knows which inputs go together
            return replace(base, values=words, quick=False)
        return self.values(base, "normal", words=words)

    def _equalised(self, workload: Workload, pair: tuple[str, str]) -> Workload | None:
        """`x[rows * ldx]` and `y[rows * ldy]` can be one buffer where `ldx == ldy`."""
        shapes = self.task.shapes
        if not all(map(workload.home, pair)):
            return None
        formulas = [shapes.extents.get(name, "0") for name in pair]
        differing = names_in(formulas[0]) ^ names_in(formulas[1])
        changed: Workload | None = workload
        if formulas[0] != formulas[1]:
            if len(differing) != 2 or len(differing & names_in(formulas[0])) != 1:
                return None
            sizes = {workload.scalars[name] for name in differing}
            changed = shapes.resized(workload, dict.fromkeys(differing, min(sizes))) if len(sizes) > 1 else workload
        lengths = {(changed.allocation(name).element, changed.allocation(name).count) for name in pair if changed}
        return changed if len(lengths) == 1 else None

    def _survived(self, base: Test, tests: Iterable[Test]) -> list[Test]:
        """A crash or a hang of the original would cost a worker, or many seconds."""

        def troubles(seen: Sighting) -> Iterator[bool]:
            return iter((False, False) if seen.refused else (bool(seen.fault) or seen.suspect, seen.cut_short))

        tests = list(tests)
        usual, *seen = self.map(lambda test: self.probe(test.workload, "glance"), [base, *tests])
        worse = (any(now > then for now, then in zip(troubles(each), troubles(usual), strict=True)) for each in seen)
        return [test for test, is_worse in zip(tests, worse, strict=True) if not is_worse]


def _listed(numbers: Sequence[float]) -> str:
    shown = [f"{each:.10g}" for each in sorted(numbers, key=math.fabs)[-4:]]
    return ", ".join([*shown, "others"] if len(numbers) > len(shown) else shown)

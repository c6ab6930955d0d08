"""Watching the original at small sizes, on oversized buffers, to learn how far it reaches into each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from optiml.core.formulas import evaluate, names_in
from optiml.core.probe import Map, Mode, Probe, Sighting
from optiml.core.scalars import SMALL, is_leading_dimension, satisfying
from optiml.core.task import seed_for
from optiml.core.workload import Generated, Number, Workload
from optiml.inputs.kernel import extent_formulas
from optiml.inputs.kernel.extent_formulas import Observation

ROOM_BYTES = 1 << 29
_SPANS = {1: (300, 1100), 2: (21, 70), 3: (9, 30), 4: (6, 15)}  # by the number of sizes, to keep the work small
_IDLE = "It touches none of its buffers there."
_LONG = 4099
_MULTIPLES = tuple(1 << bits for bits in range(1, 11))

Sample = tuple[dict[str, Number], Sighting, bool]  # the scalars, what was seen, and whether every block ran


@dataclass(frozen=True)
class Findings:
    extents: dict[str, str] = field(default_factory=dict)  # a buffer that is absent fits no formula
    limits: dict[str, str] = field(default_factory=dict)
    pinned: frozenset[str] = frozenset()
    untouched: frozenset[str] = frozenset()
    written: frozenset[str] = frozenset()
    reach: dict[str, str] = field(default_factory=dict)  # those extents whose last element is really touched
    layout: tuple[str, ...] = ()  # a leading dimension is at least its row's length
    needs: tuple[str, ...] = ()  # preconditions without which the original overruns a buffer or skips part of one
    problem: str = ""  # why nothing could be learned


@dataclass(frozen=True)
class Survey:
    probe: Probe
    map: Map
    workload: Workload  # its scalars are typical values
    integers: Sequence[str]  # the scalars to vary
    conditions: tuple[str, ...]
    expressions: Sequence[str]
    limits: Mapping[str, str] = field(default_factory=dict)  # integer arrays hold limit - 1; those not named, 0

    def findings(self) -> Findings:
        samples = self._samples()
        found = self._fit(samples) if samples else Findings(problem=self._see(self._wish(0), "run").problem or _IDLE)
        if not samples or self._looks_misaligned(samples, found):
            found = self._with_preconditions() or found
        return found

    def races_on_random_indices(self, found: Findings) -> bool:
        scalars = self._wish(0)
        indices = {name: Generated("normal", limit=evaluate(limit, scalars)) for name, limit in found.limits.items()}
        return bool(self._see(scalars, "races", indices).races)

    def _fit(self, samples: list[Sample]) -> Findings:
        scalars, zeros, _ = samples[0]
        limits, pinned, dependent = self._index_arrays(scalars, zeros, self._formulas(samples))
        if limits:
            samples = replace(self, limits=limits)._samples() or samples
        extents = {name: formula for name, formula in self._formulas(samples).items() if name not in dependent}
        reach = {n: f for n, f in extents.items() if _is_exact(f, n, samples) and not (limits or pinned)}
        layout = []
        for name, formula in extents.items():
            rows = re.fullmatch(r"\((\w+) - 1\) \* (\w+) \+ (\w+)", formula)
            if rows and is_leading_dimension(rows[2]):
                extents[name] = f"{rows[1]} * {rows[2]}"
                layout.append(f"{rows[2]} >= {rows[3]}")
        untouched = {name for name in zeros.read if not any(seen.extents[name] for _, seen, _ in samples)}
        written = {name for name in zeros.read if any(seen.written[name] for _, seen, _ in samples)}
        return Findings(
            extents,
            limits,
            frozenset(pinned),
            frozenset(untouched),
            frozenset(written),
            reach,
            tuple(dict.fromkeys(layout)),
        )

    def _formulas(self, samples: list[Sample]) -> dict[str, str]:
        formulas = {}
        for name in samples[0][1].read:
            seen = [Observation(scalars, sighting.extents[name], whole) for scalars, sighting, whole in samples]
            if any(each.extent for each in seen):
                formulas[name] = (
                    extent_formulas.exact_product(seen, self.integers)
                    or extent_formulas.exact_product(seen, extent_formulas.plain_factors(self.integers))
                    or extent_formulas.exact_product(
                        seen, extent_formulas.derived_factors(self.integers, self.expressions)
                    )
                    or extent_formulas.tight_bound(seen, self.integers)
                )
        return {name: formula for name, formula in formulas.items() if formula}

    # Preconditions on sizes

    def _looks_misaligned(self, samples: list[Sample], found: Findings) -> bool:
        """A kernel with no guard, or a truncated grid, reaches to a multiple of its tile instead of to the size."""
        for name in set(samples[0][1].read) - found.untouched:
            formula = found.extents.get(name)
            if formula is None:
                return not found.pinned
            rounds = "//" in formula and re.match(r"\d+ \*", formula)
            if rounds or (not _is_exact(formula, name, samples) and (name in found.written or formula[0].isdigit())):
                return True
        return False

    def _with_preconditions(self) -> Findings | None:
        """The weakest divisibility under which every extent is a plain product of sizes."""
        sizes = self._sizes
        powers = {name: f"{name} & ({name} - 1) == 0" for name in sizes}
        strict = replace(self, conditions=(*self.conditions, *powers.values()))
        wishes = [{name: 256 << (1 + (i + turn) * turn % 3) for i, name in enumerate(sizes)} for turn in range(3)]
        samples = strict._observe([(self._wish(turn) | wish, "trace") for turn, wish in enumerate(wishes)])
        samples += strict._observe([(self._wish(0) | dict.fromkeys(sizes, 1024) | {n: 8192}, "trace") for n in sizes])
        if len(samples) < 3 or not sizes:
            return None
        found = strict._fit([(scalars, seen, True) for scalars, seen, _ in samples])
        names = set(samples[0][1].read) - found.untouched

        def holds(scalars: dict[str, Number], seen: Sighting) -> bool:
            fits = (evaluate(found.extents.get(name, "0"), scalars) == seen.extents[name] for name in names)
            return not seen.problem and all(fits)

        if not all(holds(scalars, seen) for scalars, seen, _ in samples):
            return None
        base, needs, trial = samples[0][0], [], replace(self, limits=found.limits)
        for name in sizes:
            for multiple in (1, *_MULTIPLES):
                scalars = satisfying(base | {name: 1024 + multiple}, self.conditions, self.integers, base)
                if (
                    scalars
                    and holds(scalars, trial._see(scalars, "trace"))
                    and (scalars[name] != 2048 or multiple == 1)
                ):
                    needs += [f"{name} % {multiple} == 0"] * (multiple > 1)
                    break
            else:
                triple = base | {name: 3072}
                needs.append(f"{name} % 1024 == 0" if holds(triple, trial._see(triple, "trace")) else powers[name])
        return replace(found, needs=tuple(needs)) if needs else None

    # Integer arrays

    def _index_arrays(
        self, scalars: dict[str, Number], zeros: Sighting, formulas: dict[str, str]
    ) -> tuple[dict[str, str], set[str], set[str]]:
        """Those with a validated limit, those that only the user can supply, and the buffers that those reach into."""
        limits, pinned, dependent = {}, set(), set()
        arrays = [a for a in self.workload.allocations if a.element.has_integers and zeros.read[a.name]]
        used = frozenset().union(*map(names_in, formulas.values()))
        constants = sorted({formula for formula in formulas.values() if formula.isdigit() and int(formula) > 1})
        for array in arrays:

            def holding(contents: Generated, name: str = array.name) -> Sighting:
                return self._see(scalars, "run", {name: contents})

            def harmless(limit: int) -> bool:
                seen = holding(Generated("highest", limit=limit))
                return not seen.problem and (seen.extents, seen.instructions) == (zeros.extents, zeros.instructions)

            bounds = {bound: evaluate(bound, scalars) for bound in (*self.integers, *constants)}
            tight = [b for b, value in bounds.items() if value > 1 and harmless(value) and not harmless(value + 1)]
            trials = [holding(Generated("normal")), holding(Generated("normal", limit=100))]
            if tight:
                limits[array.name] = tight[0]
            elif any(seen.problem or seen.extents != zeros.extents for seen in trials):
                # A table that nothing else reaches into takes its length from a scalar that nothing else explains.
                spare = [name for name in self._sizes if name not in used]
                reaches = holding(Generated("highest", limit=7)).extents != zeros.extents
                if array.element.size == 1 and not trials[0].problem and reaches:
                    limits[array.name] = "256" if array.element.name == "uint8" else "128"
                elif len(spare) == 1 and reaches and not trials[1].problem:
                    limits[array.name] = spare[0]
                else:
                    pinned.add(array.name)
                    dependent |= {n for seen in trials for n, end in seen.extents.items() if end > zeros.extents[n]}
        return limits, pinned, dependent

    # Probing

    @property
    def _sizes(self) -> list[str]:
        typical = self.workload.scalars
        return [name for name in self.integers if typical[name] > SMALL and not is_leading_dimension(name)]

    def _wish(self, turn: int) -> dict[str, Number]:
        """Small values that differ between scalars and between turns, and stay in proportion."""
        scalars, sizes = self.workload.scalars, self._sizes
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
        longest = max((scalars[name] for name in sizes), default=8)
        leading = [name for name in self.integers if name not in sizes and name not in small]
        return scalars | {name: longest + 1 + index + turn * (index + 1) for index, name in enumerate(leading)}

    def _samples(self) -> list[Sample]:
        samples = self._observe([(self._wish(turn), "run") for turn in range(4 if self.integers else 1)])
        if len(samples) < min(3, len(self.integers) + 1):
            return []
        leading = [name for name in self.integers if is_leading_dimension(name) and self.workload.scalars[name] > SMALL]
        long = [
            samples[0][0] | {name: _LONG} | {n: _LONG + 2 + i for i, n in enumerate(leading)} for name in self._sizes
        ]
        return samples + self._observe([(wish, "trace") for wish in long])

    def _observe(self, wishes: Sequence[tuple[dict[str, Number], Mode]]) -> list[Sample]:
        chosen: list[tuple[dict[str, Number], Mode]] = []
        for wish, mode in wishes:
            for growth in (1, 2, 4):  # preconditions may pull several wishes to one place
                grown = wish | {name: wish[name] * growth for name in self._sizes}
                scalars = satisfying(grown, self.conditions, self.integers, self.workload.scalars)
                if scalars is not None and all(scalars != earlier for earlier, _ in chosen):
                    break
            chosen += [(scalars, mode)] if scalars is not None else []
        sightings = zip(chosen, self.map(lambda each: self._see(*each), chosen), strict=True)
        return [
            (scalars, seen, mode == "run")
            for (scalars, mode), seen in sightings
            if not seen.problem and any(seen.extents.values())
        ]

    def _see(
        self, scalars: Mapping[str, Number], mode: Mode, contents: Mapping[str, Generated] | None = None
    ) -> Sighting:
        allocations = []
        for old in self.workload.allocations:
            limit = evaluate(self.limits.get(old.name, "1"), scalars) if old.element.has_integers else None
            filling = (contents or {}).get(old.name, Generated("highest", limit=limit))
            count = old.count if old.name in self.workload.globals else ROOM_BYTES // old.element.size
            allocations.append(replace(old, count=count, contents=filling))
        arguments = {**self.workload.arguments, **scalars}
        return self.probe(replace(self.workload, allocations=tuple(allocations), arguments=arguments), mode)


def _is_exact(formula: str, name: str, samples: list[Sample]) -> bool:
    return all(evaluate(formula, scalars) == seen.extents[name] for scalars, seen, whole in samples if whole)

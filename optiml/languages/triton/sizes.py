"""Learning, from calls at other sizes, which axes go together, what they must be, and what sizes the results have."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from optiml.core.errors import UnsupportedError
from optiml.core.formulas import evaluate
from optiml.core.probe import Sighting
from optiml.core.scalars import SMALL
from optiml.core.task import Shapes
from optiml.core.workload import Number, Workload
from optiml.inputs.kernel.extent_formulas import Observation, exact_product, plain_factors
from optiml.languages.triton.arguments import Given, index_limit
from optiml.languages.triton.interface import GAP, Interface, Scalars, Tensor, Value
from optiml.languages.triton.records import Rehearsal, Spec
from optiml.languages.triton.rehearsing import rehearse, side_by_side
from optiml.workers.machine import Workers

_MULTIPLES = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
_FIXED = "fixed"
_MOST_SUBSETS = 12
_RUN_SECONDS = 2.0
_ENOUGH = 0.75  # of how far the given call gets into a tensor; an axis of twice the size leaves half untouched


@dataclass
class Trials:
    """Calls of the original with each axis's size free."""

    spec: Spec
    given: Given
    workers: Workers
    small: dict[str, Number] | None = None  # sizes to start from, at which calls are run whole
    seen: dict[str, tuple[Rehearsal, Sighting]] = field(default_factory=dict)

    @property
    def scalars(self) -> dict[str, Number]:
        return self.small or self.given.scalars[0]

    def call(self, changes: Scalars, interface: Interface | None = None) -> tuple[Rehearsal, Sighting]:
        spec = replace(self.spec, interface=interface or self.spec.interface)
        scalars = self.scalars | dict(changes)
        if (key := repr((scalars, interface))) not in self.seen:
            workload = trial_workload(self.given, spec.interface, scalars)
            seen = (found := rehearse(spec, workload, self.workers))[1]
            is_run = self.small and not (seen.problem or seen.suspect) and seen.emulated_seconds < _RUN_SECONDS
            self.seen[key] = rehearse(spec, workload, self.workers, "run") if is_run else found
        return self.seen[key]

    def telling(self) -> "Trials":
        """In a grid that ignores the sizes, the few programs of a trace need not be those that reach the ends."""
        long, best = [name for name in self.given.sizes if self.scalars[name] > SMALL], self
        halvings = (
            self.scalars | {name: self.scalars[name] // divisor for name in long}
            for divisor in _MULTIPLES
            if long and all(self.scalars[name] % divisor == 0 and self.scalars[name] > SMALL * divisor for name in long)
        )
        sizes, grids = list(halvings), [each.grid for each in self.call({})[0].launches]
        if sizes and [each.grid for each in self.call(sizes[0])[0].launches] == grids:
            smallest_first = (Trials(self.spec, self.given, self.workers, each) for each in reversed(sizes))
            best = next((each for each in smallest_first if each.runs({}) and not each.call({})[1].suspect), self)
        return best if best.call({})[1].emulated_seconds < _RUN_SECONDS else self

    def runs(self, changes: Scalars) -> bool:
        rehearsal, seen = self.call(changes)
        strays = seen.suspect and not self.call({})[1].suspect
        return not (rehearsal.raised or seen.fault or strays) and bool(rehearsal.launches)

    @property
    def is_followed(self) -> bool:
        """The emulator sees the given call to its end, and so how far it gets into each tensor."""
        seen = self.call({})[1]
        return not (seen.unsupported or seen.cut_short)

    def fits(self, changes: Scalars) -> bool:
        """It runs, and leaves no part of a tensor out."""
        usual, now = self.shares({}), self.shares(changes)
        is_whole = all(now[name] >= _ENOUGH * usual[name] for name in usual)
        return self.runs(changes) and (is_whole or not self.is_followed or self.call(changes)[1].cut_short)

    def is_free(self, names: Sequence[str]) -> bool:
        """A persistent kernel's few traced programs say little of how far it gets, so running both ways will do."""
        scaled, doubled = self.scaled(names), {name: 2 * self.scalars[name] for name in names}
        return self.fits(scaled) or (scaled != doubled and self.runs(scaled) and self.runs(doubled))

    def shares(self, changes: Scalars, interface: Interface | None = None) -> dict[str, float]:
        """How far into each tensor the call gets."""
        extents, scalars = self.call(changes, interface)[1].extents, self.scalars | dict(changes)
        inputs = (interface or self.spec.interface).inputs
        return {each.name: extents.get(each.name, 0) / max(evaluate(each.extent, scalars), 1) for each in inputs}

    def scaled(self, names: Sequence[str]) -> dict[str, Number]:
        """A quarter if that is long enough, since a kernel may read only half of an axis."""
        sizes = {name: self.scalars[name] for name in names}
        divisor = next((d for d in (4, 2) if all(n % d == 0 and n // d >= SMALL for n in sizes.values())), None)
        return {name: size // divisor if divisor and not self.small else 2 * size for name, size in sizes.items()}

    def races(self) -> bool:
        """Between programs, when all indices are the same."""
        seen = rehearse(
            self.spec, trial_workload(self.given, self.spec.interface, self.scalars), self.workers, "sampled races"
        )[1]
        return any(place != "shared" for place, _ in seen.races)


def trial_workload(given: Given, interface: Interface, scalars: Scalars) -> Workload:
    """Indices are all zero, which suits any size."""
    limits = {name: "1" for name, each in given.tensors[0].items() if index_limit(each)}
    return interface.workload(Shapes(limits=limits), scalars)


@dataclass(frozen=True)
class Sizes:
    formulas: dict[str, str]  # for each axis, in the names of those that stand for the others
    conditions: tuple[str, ...] = ()
    caps: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [name for name, formula in self.formulas.items() if name == formula]

    def spread(self, changes: Scalars, scalars: Scalars) -> dict[str, Number]:
        return {name: evaluate(formula, {**scalars, **changes}) for name, formula in self.formulas.items()}

    def fixing(self, names: Sequence[str], calls: Sequence[Scalars]) -> "Sizes":
        """To the values that the user gave."""
        values = {name: sorted({each[name] for each in calls}) for name in names}
        single = [name for name in names if len(values[name]) == 1]
        formulas = {
            axis: str(evaluate(formula, calls[0])) if formula.split()[-1] in single else formula
            for axis, formula in self.formulas.items()
        }
        kept = (tuple(each for each in side if each.split()[0] not in names) for side in (self.conditions, self.caps))
        several = tuple(f"{name} in {values[name]}" for name in names if name not in single)
        return Sizes(formulas, (*next(kept), *several), next(kept))


def learn_sizes(trials: Trials) -> Sizes:
    calls, equal = trials.given.scalars, dict[tuple[Number, ...], list[str]]()
    for name in trials.given.sizes:
        equal.setdefault(tuple(each[name] for each in calls), []).append(name)
    parted = (
        side_by_side(lambda names: _parted(trials, names), equal.values())
        if trials.is_followed
        else [[*equal.values()]]
    )
    groups = {group[0]: group for some in parted for group in some}
    formulas = {name: first for first, group in groups.items() for name in group}
    fits = side_by_side(trials.is_free, groups.values())
    stuck = [name for name, is_free in zip(groups, fits, strict=True) if not is_free]
    for short, long in itertools.permutations(list(stuck), 2):  # as the halves of a gated activation's input
        factors = {each[long] / max(each[short], 1) for each in calls}
        is_multiple = len(factors) == 1 and min(factors) > 1 and min(factors).is_integer()
        if is_multiple and {short, long} <= set(stuck) and trials.fits(trials.scaled([*groups[short], *groups[long]])):
            formulas |= dict.fromkeys(groups[long], f"{int(min(factors))} * {short}")
            stuck = [each for each in stuck if each not in (short, long)]
    sizes = Sizes(formulas)
    free = [name for name in sizes.names if name not in stuck]
    needs = dict(_conditions(trials, sizes, free))
    fixed = [name for name, need in needs.items() if need == _FIXED]
    caps = tuple(f"{name} <= {max(each[name] for each in calls)}" for name, need in needs.items() if "&" in need)
    return Sizes(formulas, tuple(each for each in needs.values() if each not in ("", _FIXED)), caps).fixing(
        [*stuck, *fixed], calls
    )


def result_shapes(trials: Trials, sizes: Sizes) -> tuple[Sizes, tuple[Tensor, ...]]:
    """Sizes that a result follows by no formula are fixed."""
    first, calls = trials.call({})[0], trials.given.scalars
    side_by_side(trials.call, calls)
    fresh = [each for each in first.returned if each.shape is not None]

    def observations(name: str, axis: int) -> Iterator[Observation]:
        for rehearsal, seen in list(trials.seen.values()):
            shape = next((each.shape for each in rehearsal.returned if each.name == name), None)
            is_tied = sizes.spread({}, rehearsal.scalars).items() <= rehearsal.scalars.items()
            if shape and axis < len(shape) and is_tied and not seen.fault:
                yield Observation(rehearsal.scalars, shape[axis])

    axes = [(each.name, axis) for each in fresh for axis in range(len(each.shape or ()))]
    for axis in axes:
        for name in sorted(sizes.names, key=calls[0].__getitem__):  # windows first
            seen, others = list(observations(*axis)), [each for each in sizes.names if each != name]
            alone = (each for each in seen if all(each.scalars[other] == trials.scalars[other] for other in others))
            if any(each.extent != seen[0].extent for each in alone) and not _formula(seen, sizes.names):
                sizes = sizes.fixing([name], calls)
    formulas = {each: _formula(list(observations(*each)), sizes.names) for each in axes}
    if not all(formulas.values()):
        raise UnsupportedError("The shapes of its results follow no formula in its arguments'. Give one workload.")
    shapes = {
        each.name: tuple(formula for (name, _), formula in formulas.items() if name == each.name) for each in fresh
    }
    return sizes, tuple(Tensor(each.name, each.text, shapes[each.name]).laid_out() for each in fresh)


def views_taken(trials: Trials) -> dict[str, tuple[str, ...]]:
    """For each contiguous tensor that the original also reads to its end as a view, the pads of that view."""
    interface = trials.spec.interface

    def pads_of(index: int) -> tuple[str, ...]:
        tensor = interface.inputs[index]
        rows = (f"{index + 1} * {GAP}", *tensor.pads[2:]) if len(tensor.pads) > 1 else ()  # no two strides alike
        for pads in ((f"({GAP} > 1)", *rows), ("0", *rows))[: len(tensor.pads)]:
            inputs = tuple(replace(each, pads=pads) if each is tensor else each for each in interface.inputs)
            viewed = replace(interface, inputs=inputs, scalars=interface.scalars | {GAP: "int64"})
            if not trials.call({GAP: 2}, viewed)[1].problem and trials.shares({GAP: 2}, viewed)[tensor.name] == 1:
                return pads
        return ()

    if not trials.is_followed:
        return {}
    plain = [at for at, each in enumerate(interface.inputs) if each == each.laid_out()]
    return {
        interface.inputs[at].name: pads for at, pads in zip(plain, side_by_side(pads_of, plain), strict=True) if pads
    }


def _parted(trials: Trials, names: list[str]) -> list[list[str]]:
    """Axes of one size need not be the same axis: a square product has three."""
    inputs = trials.spec.interface.inputs
    ends = {name: at - len(each.shape) for each in inputs for at, name in enumerate(each.shape)}
    aligned = ([name for name in names if ends.get(name, -1) == end] for end in sorted(set(ends.values())))
    leading = [each.shape[0] for each in inputs if each.shape and each.shape[0] in names]
    owners = {name: each.name for each in inputs for name in each.shape}
    if any(name not in owners for name in names) and len(set(map(owners.get, names))) == len(names):
        return [names]  # an argument that names a size says what the axes of that size are
    pairs = ([a, b] for a, b in itertools.combinations(names, 2) if owners.get(a) != owners.get(b))
    subsets = (*aligned, leading, *([name] for name in names), *pairs)
    for subset in list(dict.fromkeys(tuple(each) for each in subsets if 0 < len(each) < len(names)))[:_MOST_SUBSETS]:
        rest = [name for name in names if name not in subset]
        if trials.fits(trials.scaled(subset)) and trials.fits(trials.scaled(rest)):
            return [*_parted(trials, list(subset)), *_parted(trials, rest)]
    return [names]


def _conditions(trials: Trials, sizes: Sizes, names: list[str]) -> Iterator[tuple[str, str]]:
    """What the original needs of each size. Those before it stay awkward, so that no product hides a need."""

    def multiple(name: str, unit: int) -> int:
        """An odd one, near the given size."""
        size = int(trials.scalars[name])
        return size - unit if size > 4 * unit else size + unit if size > unit else 3 * unit

    def runs(changes: Scalars) -> bool:
        return trials.runs(sizes.spread(changes, trials.scalars))

    odd = {name: size - 1 | 1 if (size := int(trials.scalars[name])) > SMALL else 2 * size + 1 for name in names}
    side_by_side(runs, ({name: size} for name, size in odd.items()))  # from which the results' shapes are learned
    if runs(odd):
        return
    awkward: dict[str, Number] = {}
    ones = [name for name in names if trials.scalars[name] == 1]  # last, since they may be broadcast
    for name in (*(each for each in reversed(names) if each not in ones), *ones):
        size = int(trials.scalars[name])
        tries = {1: odd[name]} | {unit: multiple(name, unit) for unit in _MULTIPLES if size % unit == 0}
        unit = next((unit for unit, other in tries.items() if runs(awkward | {name: other})), None)
        if unit:
            awkward[name] = tries[unit]
            yield name, f"{name} % {unit} == 0" if unit > 1 else ""
        elif size & (size - 1) == 0:
            yield name, f"{name} & ({name} - 1) == 0" if size > 1 else _FIXED


def _formula(seen: Sequence[Observation], names: Sequence[str]) -> str:
    products = (exact_product(seen, each) for each in (names, plain_factors(names)))
    sums = (f"{name} + {seen[0].extent - seen[0].scalars[name]}" for name in names)
    formulas = itertools.chain(
        [str(seen[0].extent)], names, products, sums, map(" + ".join, itertools.combinations(names, 2))
    )
    exact = (each for each in formulas if each and all(evaluate(each, o.scalars) == o.extent for o in seen))
    return next((each if each.isalnum() or each.isidentifier() else f"({each})" for each in exact), "")


def substituted(interface: Interface, formulas: Mapping[str, str]) -> Interface:
    """With each axis's formula in place of its own scalar."""

    def value(old: Value) -> Value:
        return replace(
            old, scalar=formulas.get(old.scalar, old.scalar), items=old.items and tuple(map(value, old.items))
        )

    spelled = {name: each if " " not in each else f"({each})" for name, each in formulas.items()}
    return Interface(
        {name: value(each) for name, each in interface.arguments.items()},
        tuple(replace(each, shape=tuple(spelled[axis] for axis in each.shape)) for each in interface.inputs),
        {name: dtype for name, dtype in interface.scalars.items() if formulas.get(name, name) == name},
    )

"""Which integer arrays steer the original, and the range of values that is valid for each."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from optiml.core.formulas import evaluate, names_in
from optiml.core.probe import Sighting
from optiml.core.workload import Allocation, Generated, Number
from optiml.inputs.kernel.extent_formulas import exact_product
from optiml.inputs.kernel.observer import Observer, Sample, observations

_LIMITS = (7, 102)  # whose highest values have few remainders in common
_TRIPS, _MORE_WORK = (3, 7), 1.5  # limits at which a loop makes two trips and six, and what that adds to the work


@dataclass
class IndexArrays:
    limits: dict[str, str] = field(default_factory=dict)  # their values lie in [0, limit)
    data: set[str] = field(default_factory=set)  # their values choose branches, and address nothing
    pinned: set[str] = field(default_factory=set)  # only the user knows their valid values
    unbounded: set[str] = field(default_factory=set)  # the pinned ones that a range would do for
    dependent: set[str] = field(default_factory=set)  # the buffers that pinned ones reach into


def index_arrays(observer: Observer, samples: Sequence[Sample], formulas: Mapping[str, str]) -> IndexArrays:
    """`samples` and `formulas` are for arrays of zeros."""
    found, (scalars, zeros, _) = IndexArrays(dict(observer.limits)), samples[0]
    explained = frozenset().union(*map(names_in, formulas.values()))
    spare = [name for name in observer.sizes if name not in explained]
    constants = sorted({formula for formula in formulas.values() if formula.isdigit() and int(formula) > 1})
    integers = [each for each in observer.workload.allocations if each.element.has_integers]
    arrays = [each for each in integers if zeros.read[each.name] and each.name not in found.limits]
    if observer.is_captured and any(observer.map(functools.partial(_counts_trips, observer, scalars), arrays)):
        found.pinned |= {each.name for each in arrays}  # long made-up loops would take the emulator many seconds
        found.dependent |= set(zeros.read)
        return found
    for array in arrays:
        if limit := _guarded_limit(observer, samples[0], array, [*observer.integers, *constants]):
            found.limits[array.name] = limit
            continue
        wild, modest = (observer.see(scalars, "run", {array.name: Generated("normal", limit=n)}) for n in (None, 100))
        if not any(seen.problem or seen.extents != zeros.extents for seen in (wild, modest)):
            continue
        low, high = (observer.see(scalars, "run", {array.name: Generated("highest", limit=n)}) for n in _LIMITS)
        tables = _further(low, zeros)
        if tables and not _further(high, low) and all(_stays_within(seen, low) for seen in (wild, modest)):
            found.data.add(array.name)
            continue
        if tables and zeros.written[array.name] == zeros.read[array.name] == 1:
            limit = "1"  # a counter, such as that of a compaction, which starts at zero
        elif tables and array.element.size == 1 and not wild.problem:
            limit = "256" if array.element.name == "uint8" else "128"
        elif tables and not modest.problem:
            # A table that nothing else reaches into takes its length from a scalar that nothing else explains.
            limit = spare[0] if len(spare) == 1 else _limit_from_strides(observer, samples, array, tables)
        if limit:
            found.limits[array.name] = limit
        else:
            found.pinned.add(array.name)
            found.unbounded |= {array.name} if tables and [lane.width for lane in array.element.lanes] == [1] else set()
            found.dependent |= {
                name for seen in (wild, modest) for name, n in seen.extents.items() if n > zeros.extents[name]
            }
    return found


def _counts_trips(observer: Observer, scalars: Mapping[str, Number], array: Allocation) -> bool:
    few, more = (observer.see(scalars, "glance", {array.name: Generated("highest", limit=n)}) for n in _TRIPS)
    return more.instructions > _MORE_WORK * few.instructions > 0


def _guarded_limit(observer: Observer, zeros: Sample, array: Allocation, bounds: Sequence[str]) -> str | None:
    """The bound below which values change nothing, and at which they do."""

    def is_harmless(limit: int) -> bool:
        seen = observer.see(zeros.scalars, "run", {array.name: Generated("highest", limit=limit)})
        return not seen.problem and (seen.extents, seen.instructions) == (zeros.seen.extents, zeros.seen.instructions)

    values = {bound: value for bound in bounds if (value := evaluate(bound, zeros.scalars)) > 1}
    if not values or is_harmless(max(values.values()) + 1):
        return None
    return next((bound for bound, value in values.items() if is_harmless(value) and not is_harmless(value + 1)), None)


def _limit_from_strides(observer: Observer, zeros: Sequence[Sample], array: Allocation, tables: set[str]) -> str | None:
    """Where each batch has a table of its own, just one size makes the last table as long as the others."""

    def are_products(samples: Sequence[Sample]) -> bool:
        return bool(samples) and all(exact_product(observations(samples, n), observer.integers) for n in tables)

    if are_products(zeros) or not all(zeros[0].seen.extents[name] for name in tables):
        return None
    trials = {size: replace(observer, limits={**observer.limits, array.name: size}) for size in observer.sizes}
    fitting = [size for size, trial in trials.items() if are_products(trial.samples())]
    return fitting[0] if len(fitting) == 1 else None


def _stays_within(seen: Sighting, bound: Sighting) -> bool:
    return not seen.problem and all(extent <= bound.extents[name] for name, extent in seen.extents.items())


def _further(seen: Sighting, zeros: Sighting) -> set[str]:
    return {name for name, extent in seen.extents.items() if extent != zeros.extents[name]}

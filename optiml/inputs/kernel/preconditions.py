"""The sizes that the original was written for, such as `rows % 32 == 0`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from optiml.core.formulas import evaluate
from optiml.core.probe import Sighting
from optiml.core.scalars import satisfying
from optiml.core.workload import Number
from optiml.inputs.kernel.extents import Findings, fit
from optiml.inputs.kernel.observer import Observer, Sample, is_exact

_LARGEST_TILES = (1024, 64)  # the second is for buffers with so many axes that the first leaves them no room
_EVEN = 0.01  # how much two steps of an extent may differ, as those of a square do


def with_preconditions(observer: Observer, samples: Sequence[Sample], found: Findings) -> Findings:
    """`found`, under the weakest divisibility at which every buffer has a plain length, if it takes any."""
    sound = {name: formula for name, formula in found.extents.items() if not _is_suspect(name, samples, found)}
    unexplained = {each.name for each in observer.workload.allocations} - found.untouched - set(sound)
    if not unexplained or (found.pinned and unexplained.isdisjoint(found.extents)):
        return found
    sizes = [name for name in observer.sizes if _moves_in_steps(observer, name)]
    return next(filter(None, (_aligned(observer, sizes, tile, sound) for tile in _LARGEST_TILES if sizes)), found)


def _is_suspect(name: str, samples: Sequence[Sample], found: Findings) -> bool:
    """A kernel with no guard, or a truncated grid, reaches to a multiple of its tile instead of to the size."""
    formula = found.reach.get(name, found.extents[name])
    is_rounded = "//" in formula and bool(re.match(r"\d+ \*", formula))
    return is_rounded or (not is_exact(formula, name, samples) and (name in found.written or formula[0].isdigit()))


def _moves_in_steps(observer: Observer, size: str) -> bool:
    """Whether some extent follows this size other than evenly, or the original fails at some of its values."""
    tile = _LARGEST_TILES[0]
    wishes = [observer.wish(0) | {size: value} for value in (tile, tile + 1, tile + 2, 2 * tile)]
    points = [satisfying(wish, observer.conditions, observer.integers, observer.workload.scalars) for wish in wishes]
    sightings = list(observer.map(lambda scalars: observer.see(scalars, "trace"), filter(None, points)))
    if len(sightings) < len(wishes) or any(seen.problem or not any(seen.extents.values()) for seen in sightings):
        return True
    extents = zip(*(seen.extents.values() for seen in sightings), strict=True)
    return any(far != a and (b == a or abs((c - b) - (b - a)) > _EVEN * (b - a)) for a, b, c, far in extents)


def _aligned(observer: Observer, sizes: Sequence[str], tile: int, sound: Mapping[str, str]) -> Findings | None:
    """The extents that are not `sound` are fitted at powers of two, and then tried at ever rounder other sizes."""
    powers = {name: f"{name} & ({name} - 1) == 0" for name in sizes}
    strict = replace(observer, conditions=(*observer.conditions, *powers.values()))
    shifted = [{name: tile // 2 << (i + turn) * turn % 3 for i, name in enumerate(sizes)} for turn in range(3)]
    wishes = [observer.wish(turn) | wish for turn, wish in enumerate(shifted)]
    wishes += [observer.wish(3) | dict.fromkeys(sizes, tile) | {name: 8 * tile} for name in sizes]
    samples = [each._replace(is_whole=True) for each in strict.observe([(wish, "trace") for wish in wishes])]
    if len(samples) < 3:
        return None
    found = fit(strict, samples)
    trial, base = replace(observer, limits=found.limits), samples[0].scalars
    touched = set(samples[0].seen.read) - found.untouched - set(sound)

    def fits(scalars: dict[str, Number], seen: Sighting) -> bool:
        lengths = found.extents | found.reach
        return not seen.problem and all(evaluate(lengths.get(n, "0"), scalars) == seen.extents[n] for n in touched)

    def holds_at(name: str, value: int) -> bool:
        scalars = satisfying(base | {name: value}, observer.conditions, observer.integers, base)
        return bool(scalars and fits(scalars, trial.see(scalars, "trace")))

    if not all(fits(each.scalars, trial.see(each.scalars, "trace")) for each in samples):
        return None
    needs = []
    for name in sizes:
        multiples = (1 << bits for bits in range(tile.bit_length()))
        multiple = next((each for each in multiples if holds_at(name, tile + each if each < tile else 3 * tile)), None)
        if not multiple and holds_at(name, 3 * tile // 4):  # it has an upper bound, and need be no power of two
            return None
        if multiple != 1:
            needs.append(f"{name} % {multiple} == 0" if multiple else powers[name])
    return replace(found, extents={**found.extents, **sound}, needs=tuple(needs)) if needs else None

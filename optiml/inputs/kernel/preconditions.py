"""The sizes that the original was written for, such as `rows % 32 == 0`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from optiml.core.formulas import broken, evaluate
from optiml.core.scalars import is_block_size, satisfying
from optiml.core.workload import Number
from optiml.inputs.kernel.extents import Findings, fit
from optiml.inputs.kernel.observer import Observer, Sample, divisions_in, is_exact

_LARGEST_TILES = (1024, 64)  # the second is for buffers with so many axes that the first leaves them no room
_RUNNING_TILES = (256, 32)  # likewise, where every size is that long at once
_MULTIPLES = tuple(1 << bits for bits in range(11))

Holds = Callable[[dict[str, Number]], bool]  # whether the fitted extents are the true ones at these scalars


def with_preconditions(
    observer: Observer, samples: Sequence[Sample], found: Findings, given: Mapping[str, Number]
) -> Findings:
    """`found`, under the weakest divisibility at which every buffer has a plain length, if it takes any."""
    unexplained = _unexplained(observer, samples, found)
    sound = {name: formula for name, formula in found.extents.items() if name not in unexplained}
    if not unexplained or (found.pinned and unexplained.isdisjoint(found.extents)):
        return found
    observer = replace(observer, limits=found.limits)
    if divided := _with_exact_quotients(observer, unexplained, given):
        return divided
    sizes = [name for name in observer.sizes if _moves_in_steps(observer, name)]
    rough = {name for name in sound if not is_exact(found.unpadded[name], name, samples)}
    trials = (_aligned(observer, sizes, tile, sound, rough) for tile in _LARGEST_TILES if sizes)
    return next(filter(None, trials), found)


def needs_to_run(observer: Observer) -> tuple[str, ...]:
    """The divisibility without which the original faults, as one that loads vectors or asserts its tiles does."""

    def runs(scalars: dict[str, Number]) -> bool:
        return not broken(observer.conditions, scalars) and not observer.see(scalars, "trace").problem

    sizes, wish = observer.sizes, observer.wish(0)
    for tile in _RUNNING_TILES if sizes and observer.see(wish, "run").fault else ():
        if runs(base := wish | dict.fromkeys(sizes, tile)):
            odd = wish | {name: int(wish[name]) | 1 for name in sizes}
            return _of_a_product(runs, odd, sizes) or _of_each(runs, base, sizes, tile)
    return ()


def with_needs(found: Findings, earlier: Sequence[str]) -> Findings:
    """With the preconditions under which it was found, but for a multiple that one of its own makes larger."""
    raised = {size for size, unit in divisions_in(found.needs) if unit.isdigit()}
    weaker = {f"{size} % {unit} == 0" for size, unit in divisions_in(earlier) if unit.isdigit() and size in raised}
    return replace(found, needs=tuple(dict.fromkeys([*(each for each in earlier if each not in weaker), *found.needs])))


def _unexplained(observer: Observer, samples: Sequence[Sample], found: Findings) -> set[str]:
    touched = {each.name for each in observer.workload.allocations} - found.untouched
    return {name for name in touched if name not in found.extents or _is_suspect(name, samples, found)}


def _is_suspect(name: str, samples: Sequence[Sample], found: Findings) -> bool:
    """A kernel with no guard, or a truncated grid, reaches to a multiple of its tile instead of to the size."""
    formula = found.unpadded[name]
    is_rounded = "//" in formula and bool(re.match(r"\d+ \*", formula))
    return is_rounded or (not is_exact(formula, name, samples) and (name in found.written or formula[0].isdigit()))


def _with_exact_quotients(observer: Observer, unexplained: set[str], given: Mapping[str, Number]) -> Findings | None:
    """One size may have to divide another, as the groups of a norm do its channels. The given ones must too."""
    divisions = [f"{whole} % {part} == 0" for whole, part in observer.quotients]
    divisions = [each for each in divisions if evaluate(each, given) and each not in observer.conditions]
    for needs in dict.fromkeys([*((each,) for each in divisions), tuple(divisions)] if divisions else []):
        strict = replace(observer, conditions=(*observer.conditions, *needs))
        if samples := strict.samples():
            found = fit(strict, samples)
            if _unexplained(strict, samples, found) < unexplained:
                return with_needs(with_preconditions(strict, samples, found, given), needs)
    return None


def _moves_in_steps(observer: Observer, size: str) -> bool:
    """Whether some extent is no smooth function of this size, or the original fails at some of its values."""
    tile = _LARGEST_TILES[0]
    wishes = [observer.wish(0) | {size: value} for value in (tile, 2 * tile, 3 * tile, tile + 1)]
    points = [satisfying(wish, observer.conditions, observer.integers, observer.workload.scalars) for wish in wishes]
    sightings = list(observer.map(lambda scalars: observer.see(scalars, "trace"), filter(None, points)))
    if len(sightings) < len(wishes) or any(seen.problem or not any(seen.extents.values()) for seen in sightings):
        return True
    # The parabola through the three round sizes says what the one beside the first should give.
    extents, t = zip(*(seen.extents.values() for seen in sightings), strict=True), Fraction(1, tile)
    return any(a + t * (b - a) + t * (t - 1) / 2 * (c - 2 * b + a) != beside for a, b, c, beside in extents)


def _aligned(
    observer: Observer, sizes: Sequence[str], tile: int, sound: Mapping[str, str], rough: set[str]
) -> Findings | None:
    """The extents that are not `sound` are fitted at powers of two, and then tried at ever rounder other sizes.

    So are the `rough` ones among them, which are only bounds, if they turn out to have an exact formula there.
    """
    strict = replace(observer, conditions=(*observer.conditions, *map(_power_of_two, sizes)))
    shifted = [{name: tile // 2 << (i + turn) * turn % 3 for i, name in enumerate(sizes)} for turn in range(3)]
    wishes = [observer.wish(turn) | wish for turn, wish in enumerate(shifted)]
    wishes += [observer.wish(3) | dict.fromkeys(sizes, tile) | {name: 8 * tile} for name in sizes]
    samples = [each._replace(is_whole=True) for each in strict.observe([(wish, "trace") for wish in wishes])]
    if len(samples) < 3:
        return None
    found = fit(strict, samples)
    trial, lengths = replace(observer, limits=found.limits), found.unpadded
    exact = {name for name in rough if name in lengths and is_exact(lengths[name], name, samples)}
    sound = {name: formula for name, formula in sound.items() if name not in exact}
    touched = set(samples[0].seen.read) - found.untouched - set(sound)

    # How much of a table is used depends on the indices, and says nothing of the sizes.
    tables = {name for name in touched if found.limits and lengths.get(name, "").isdigit()}

    def holds(wish: dict[str, Number]) -> bool:
        for name, unit in divisions_in(observer.conditions):  # upwards, since the nearest multiple is a whole tile
            wish = wish | {name: wish[name] + -wish[name] % int(unit)} if unit.isdigit() and int(unit) else wish
        scalars = satisfying(wish, observer.conditions, observer.integers, samples[0].scalars)
        seen = trial.see(scalars, "trace") if scalars else None
        if not scalars or not seen or seen.problem:
            return False
        spare = {name: evaluate(lengths.get(name, "0"), scalars) - seen.extents[name] for name in touched}
        return all(each == 0 or (each > 0 and name in tables) for name, each in spare.items())

    if not all(holds(each.scalars) for each in samples):
        return None
    # A tile may be as wide as a block, so the needs are those of the widest block that was tried.
    base = max(samples, key=lambda each: [n for name, n in each.scalars.items() if is_block_size(name)]).scalars
    odd = base | {name: int(observer.wish(0)[name]) | 1 for name in sizes}
    needs = _of_a_product(holds, odd, sizes) or _of_each(holds, base, sizes, tile)
    return replace(found, extents={**found.extents, **sound}, needs=needs) if needs or (tables and holds(odd)) else None


def _of_a_product(holds: Holds, odd: dict[str, Number], sizes: Sequence[str]) -> tuple[str, ...]:
    """A kernel that runs over several axes as one is content if any one of them is round."""
    tile = _LARGEST_TILES[0]
    factors = [name for name in sizes if len(sizes) > 1 and holds(odd | {name: tile})]
    multiple = _least_multiple(holds, odd, factors[0], tile) if len(factors) > 1 else None
    return (f"{' * '.join(factors)} % {multiple} == 0",) if multiple and multiple > 1 else ()


def _of_each(holds: Holds, base: dict[str, Number], sizes: Sequence[str], tile: int) -> tuple[str, ...]:
    multiples = {name: _least_multiple(holds, base, name, tile) for name in sizes}
    if any(not each and holds(base | {name: 3 * tile // 4}) for name, each in multiples.items()):
        return ()  # that size has an upper bound, and need be no power of two
    needs = {name: f"{name} % {each} == 0" if each else _power_of_two(name) for name, each in multiples.items()}
    return tuple(need for name, need in needs.items() if multiples[name] != 1)


def _least_multiple(holds: Holds, base: dict[str, Number], size: str, tile: int) -> int | None:
    values = {each: tile + each if each < tile else 3 * tile for each in _MULTIPLES if each <= tile}
    return next((each for each, value in values.items() if holds(base | {size: value})), None)


def _power_of_two(size: str) -> str:
    return f"{size} & ({size} - 1) == 0"

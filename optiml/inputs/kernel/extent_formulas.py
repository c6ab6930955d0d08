"""Finding the formula behind a buffer's extents at several sizes."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from optiml.core.formulas import evaluate, names_in
from optiml.core.scalars import is_exponent

Scalars = Mapping[str, int | float]
MOST_FACTORS = 6
_LOOSE, _MOST_SLACK = 1.25, 4  # of a bound over the true extent
_MOST_SIZES = 24  # that are tried as a bound's factors


@dataclass(frozen=True)
class Observation:
    scalars: Scalars
    extent: int
    whole: bool = True  # if only some blocks ran, the true extent may be larger


class _Cover(NamedTuple):
    formula: str
    slack: float  # its largest ratio to an extent


def best_formula(observations: Sequence[Observation], names: Sequence[str], from_source: Sequence[str]) -> str | None:
    """The simplest kind that fits."""
    computed = [each.removeprefix("1 * ") for each in from_source if names_in(each) <= set(names)]
    sums = [f"{a} + {b}" for a, b in itertools.combinations(names, 2)]
    return (
        exact_product(observations, [*names, *(f"1 << {name}" for name in names if is_exponent(name, computed))])
        or exact_product(observations, plain_factors(names))
        or exact_product(observations, derived_factors(names, computed))
        or pitched_rows(observations, names, names, names)
        or pitched_rows(observations, names, [*names, *computed], [*names, *sums])
        or tight_bound(observations, names, computed)
    )


def plain_factors(names: Sequence[str]) -> list[str]:
    """The scalars, and their counts of packs or tiles."""
    packs = [f"{name} // {1 << bits}" for bits in range(1, 11) for name in names]
    tiles = [f"({name} + {(1 << bits) - 1}) // {1 << bits}" for bits in range(1, 13) for name in names]
    return [*names, *packs, *tiles]


def derived_factors(names: Sequence[str], computed: Sequence[str]) -> list[str]:
    """Also what the source computes, and the usual shapes of halos, windows and triangles."""
    factors = [*names, *computed]
    factors += [f"{a} {sign} {c}" for c in (*range(1, 9), 16, 32) for sign in "+-" for a in names]
    factors += [f"2 * {a} + 1" for a in names]
    factors += [f"{a} * ({a} {sign} 1) // 2" for sign in "+-" for a in names]
    for a, b in itertools.permutations(names, 2):
        factors += [f"{a} + {b}", f"{a} - {b}", f"{a} + {b} - 1", f"{a} - {b} + 1", f"{a} + 2 * {b}", f"{a} - 2 * {b}"]
        factors += [f"{a} // {b}", f"({a} + {b} - 1) // {b}"]
    for a, b, c in itertools.permutations(names[:8], 3):
        factors += [f"({a} - {b}) // {c} + 1", f"({a} - 1) * {b} + {c}"]
    return factors + plain_factors(names)


def exact_product(observations: Sequence[Observation], factors: Sequence[str]) -> str | None:
    """The shortest product of factors and a constant that gives every extent."""
    for trusted in (observations, [each for each in observations if each.whole]):
        extents = tuple(each.extent for each in trusted)
        if not extents or 0 in extents:
            continue
        columns: dict[tuple[int, ...], str] = {}
        for factor, column in _columns(trusted, factors).items():
            if len(set(column)) > 1:
                columns.setdefault(column, factor)
        for chosen, constant in _factorings(extents, list(columns.items())):
            formula = _product(chosen, constant)
            if all((evaluate(formula, each.scalars) or 0) >= each.extent for each in observations):
                return formula
    return None


def pitched_rows(
    observations: Sequence[Observation], names: Sequence[str], pitches: Sequence[str], widths: Sequence[str]
) -> str | None:
    """A product of rows, each `width` long and `pitch` apart."""
    whole = [each for each in observations if each.whole]
    columns = _columns(whole, [*pitches, *widths])
    for pitch, width in itertools.product(pitches, widths):
        if pitch == width or pitch not in columns or width not in columns:
            continue
        spans = [divmod(e.extent - w, p) for e, p, w in zip(whole, columns[pitch], columns[width], strict=True)]
        if not any(rest for _, rest in spans):
            counts = [replace(each, extent=count + 1) for each, (count, _) in zip(whole, spans, strict=True)]
            formula = (rows := exact_product(counts, names)) and f"({rows} - 1) * {_operand(pitch)} + {width}"
            if formula and all((evaluate(formula, each.scalars) or 0) >= each.extent for each in observations):
                return formula
    return None


def tight_bound(observations: Sequence[Observation], names: Sequence[str], computed: Sequence[str]) -> str | None:
    """The smallest product of scalars that covers every extent, for buffers whose edges go untouched.

    Only where that is loose do the source's own sizes count too, and each scalar with the ghost cells of another.
    """
    plain = _least_cover(observations, names, min(MOST_FACTORS, len(names) + 2))
    if plain and plain.slack <= _LOOSE:
        return plain.formula
    margins = {rest for each in computed for name, plus, rest in [each.partition(" + ")] if plus and name in names}
    factors = dict.fromkeys([*names, *(f"{name} + {each}" for each in sorted(margins) for name in names), *computed])
    richer = _least_cover(observations, list(factors)[:_MOST_SIZES], min(3, len(names)))
    best = richer if richer and richer.slack <= _LOOSE else plain
    return best.formula if best else None


def _least_cover(observations: Sequence[Observation], factors: Sequence[str], most: int) -> _Cover | None:
    """A constant comes last where the extents differ, as those of a list that the data decide do."""
    columns, covers = _columns(observations, factors), []
    differ = len({each.extent for each in observations}) > 1
    for degree in range(most + 1):
        for chosen in itertools.combinations_with_replacement(columns, degree):
            sizes = [(each, math.prod(columns[f][at] for f in chosen)) for at, each in enumerate(observations)]
            constant = max(1, math.ceil(max(each.extent / size for each, size in sizes)))
            slack = [constant * size / max(each.extent, 1) for each, size in sizes if each.whole]
            if slack and max(slack) <= _MOST_SLACK:
                covers.append(((differ and not chosen, sum(slack)), _Cover(_product(chosen, constant), max(slack))))
    return min(covers, key=lambda each: each[0])[1] if covers else None


def _columns(observations: Sequence[Observation], factors: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """The values of each factor that is always a positive integer."""
    columns = {factor: tuple(evaluate(factor, each.scalars) for each in observations) for factor in factors}
    return {factor: column for factor, column in columns.items() if all(isinstance(n, int) and n > 0 for n in column)}


def _factorings(
    extents: tuple[int, ...], columns: list[tuple[tuple[int, ...], str]]
) -> Iterator[tuple[list[str], int]]:
    """Each way to divide the extents down to a constant, those with fewer factors first."""
    level: list[tuple[tuple[int, ...], list[str], int]] = [(extents, [], 0)]
    for _ in range(MOST_FACTORS + 1):
        found = [(chosen, rest[0]) for rest, chosen, _ in level if len(set(rest)) == 1]
        yield from sorted(found, key=lambda each: len(_product(*each)))
        level = [
            (tuple(a // b for a, b in zip(rest, column, strict=True)), [*chosen, factor], index)
            for rest, chosen, start in level[:500]
            for index, (column, factor) in enumerate(columns[start:], start)
            if all(a % b == 0 for a, b in zip(rest, column, strict=True))
        ]


def _product(factors: Sequence[str], constant: int) -> str:
    terms = list(factors) if constant == 1 and factors else [str(constant), *factors]
    return " * ".join(map(_operand, terms)) if terms[1:] else terms[0]


def _operand(term: str) -> str:
    return term if term.isalnum() or term.isidentifier() else f"({term})"

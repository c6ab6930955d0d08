"""Finding the formula behind a buffer's extents at several sizes."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from optiml.core.formulas import evaluate, names_in

Scalars = Mapping[str, int | float]
MOST_FACTORS = 6


@dataclass(frozen=True)
class Observation:
    scalars: Scalars
    extent: int
    whole: bool = True  # if only some blocks ran, the true extent may be larger


def best_formula(observations: Sequence[Observation], names: Sequence[str], from_source: Sequence[str]) -> str | None:
    """The simplest kind that fits."""
    return (
        exact_product(observations, names)
        or exact_product(observations, plain_factors(names))
        or exact_product(observations, derived_factors(names, from_source))
        or pitched_rows(observations, names)
        or tight_bound(observations, names)
    )


def plain_factors(names: Sequence[str]) -> list[str]:
    """The scalars, and their counts of packs or tiles."""
    packs = [f"{name} // {1 << bits}" for bits in range(1, 11) for name in names]
    tiles = [f"({name} + {(1 << bits) - 1}) // {1 << bits}" for bits in range(1, 13) for name in names]
    return [*names, *packs, *tiles]


def derived_factors(names: Sequence[str], from_source: Sequence[str]) -> list[str]:
    """Also what the source computes, and the usual shapes of halos and windows."""
    factors = [*names, *(each.removeprefix("1 * ") for each in from_source if names_in(each) <= set(names))]
    factors += [f"{a} {sign} {c}" for c in (*range(1, 9), 16, 32) for sign in "+-" for a in names]
    factors += [f"2 * {a} + 1" for a in names]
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
        for factor in factors:
            column = tuple(evaluate(factor, each.scalars) for each in trusted)
            if all(isinstance(value, int) and value > 0 for value in column) and len(set(column)) > 1:
                columns.setdefault(column, factor)
        for chosen, constant in _factorings(extents, list(columns.items())):
            formula = _product(chosen, constant)
            if all((evaluate(formula, each.scalars) or 0) >= each.extent for each in observations):
                return formula
    return None


def pitched_rows(observations: Sequence[Observation], names: Sequence[str]) -> str | None:
    """A product of rows, each `width` long and `pitch` apart."""
    whole = [each for each in observations if each.whole]
    for pitch, width in itertools.permutations(names, 2):
        if all(
            each.scalars[pitch] > 0 and (each.extent - each.scalars[width]) % each.scalars[pitch] == 0 for each in whole
        ):
            counts = [replace(e, extent=int((e.extent - e.scalars[width]) // e.scalars[pitch]) + 1) for e in whole]
            formula = (rows := exact_product(counts, names)) and f"({rows} - 1) * {pitch} + {width}"
            if formula and all(evaluate(formula, each.scalars) >= each.extent for each in observations):
                return formula
    return None


def tight_bound(observations: Sequence[Observation], names: Sequence[str]) -> str | None:
    """The smallest product of scalars that covers every extent, for buffers whose edges go untouched.

    A constant comes last where the extents differ, as those of a list that the data decide do.
    """
    best: tuple[tuple[bool, float], str] | None = None
    differ = len({each.extent for each in observations}) > 1
    for degree in range(min(MOST_FACTORS, len(names) + 2) + 1):
        for chosen in itertools.combinations_with_replacement(names, degree):
            sizes = [math.prod(each.scalars[name] for name in chosen) for each in observations]
            if min(sizes) <= 0:
                continue
            constant = max(
                1, math.ceil(max(each.extent / size for each, size in zip(observations, sizes, strict=True)))
            )
            slack = [
                constant * s / max(each.extent, 1) for each, s in zip(observations, sizes, strict=True) if each.whole
            ]
            rank = (differ and not chosen, sum(slack))
            if slack and max(slack) <= 4 and (best is None or rank < best[0]):
                best = rank, _product(chosen, constant)
    return best[1] if best else None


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
    return " * ".join(
        term if term.isalnum() or term.isidentifier() or len(terms) == 1 else f"({term})" for term in terms
    )

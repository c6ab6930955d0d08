"""Several axes or loop counters as the digits of one flat index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from optiml.source.ctype import INT
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, ZERO, Axis, Counted, Domain, Poly, ceil_div
from optiml.source.kernel.facts import divisor_tests
from optiml.source.kernel.statements import digits_of
from optiml.source.syntax import Binary, Cast, Declare, Expr, Name, Type, number

LARGEST_EXTENT = 2**30  # so that a tile's coordinates fit an int
UNKNOWN_EXTENT = 1024  # assumed where the timed workload does not tell


@dataclass(frozen=True)
class Digit:
    """A variable that takes the values `start + step * n`, for n below `extent`."""

    name: str
    type: Type
    start: Poly
    step: Poly
    extent: Poly
    remark: str = ""


Digits = tuple[Digit, ...]  # fastest first


def of_axis(axis: Axis) -> Digit:
    return Digit(axis.name, Type(axis.type.name), axis.lower, ONE, axis.extent, axis.remark)


def of_loop(loop: Counted, domain: Domain) -> Digit:
    scope = domain.scope
    start, stop = scope.form(loop.start), scope.form(loop.stop)
    if not all(map(scope.is_size, (start, stop, loop.step))):
        raise Declined(f"the range of `{loop.counter}` is not the same for all points", "loop")
    trips, step = loop.trips(scope), loop.step.constant
    if trips is None and (step is None or step <= 0):
        raise Declined(f"the trips of the loop over `{loop.counter}` cannot be counted", "loop")
    trips = trips or scope.form(ceil_div(stop - start, step or 1))
    return Digit(loop.counter, loop.type if loop.type.name != "auto" else INT, start, loop.step, trips)


def extent(digits: Sequence[Digit]) -> Poly:
    return math.prod((digit.extent for digit in digits), start=ONE)


def timed_extent(digits: Sequence[Digit], domain: Domain) -> int:
    return math.prod(max(domain.kernel.facts.timed(digit.extent) or UNKNOWN_EXTENT, 1) for digit in digits)


def declarations(digits: Sequence[Digit], flat: str | Expr) -> tuple[Declare, ...]:
    """The digits of the int `flat`, under their own names."""
    found = []
    values = digits_of(Name(flat) if isinstance(flat, str) else flat, [digit.extent.narrow_expr() for digit in digits])
    for digit, value in zip(digits, values, strict=False):
        if digit.step != ONE:
            value = Binary("*", value if digit.type == INT else Cast(digit.type, value), digit.step.expr())
        if digit.start != ZERO:
            below = digit.start.constant is not None and digit.start.offset < 0
            value = Binary("-", value, (-digit.start).expr()) if below else Binary("+", value, digit.start.expr())
        found.append(Declare(Type(digit.type.name, qualifiers=("const",)), digit.name, value, remark=digit.remark))
    return tuple(found)


def range_tests(digits: Sequence[Digit]) -> list[Expr]:
    """The host's tests that the flat index has values, and that they fit an int."""
    tests = [test for digit in digits for test in divisor_tests(digit.extent.expr())]
    tests += [Binary(">", digit.extent.expr(), number(0)) for digit in digits if (digit.extent.constant or 0) <= 0]
    whole = extent(digits)
    if whole.atoms:
        tests.append(
            Binary("<=", whole.expr(wide=True), Binary("<<", number(1), number(LARGEST_EXTENT.bit_length() - 1)))
        )
    return tests

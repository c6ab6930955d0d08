"""A running maximum with a sum of exponentials that is rescaled whenever the maximum rises.

The pair has many spellings, so it is recognised by what one trip computes.
"""

import itertools
from dataclasses import dataclass

from optiml.rewrites.loops.symbolic_trip import EXPONENTIALS, Trip, symbol
from optiml.source.ctype import DOUBLE, FLOAT
from optiml.source.kernel import Scope
from optiml.source.syntax import Body, Call, Name, Type
from optiml.source.trees import find


@dataclass(frozen=True)
class Running:
    """`total` is the sum of `exp(value - top)`, and `top` the largest value so far."""

    top: str
    total: str
    type: Type
    total_type: Type
    exp: str


def as_running(body: Body, carried: set[str], scope: Scope) -> Running | None:
    exp = next((call.function for call in find(body, Call) if call.function in EXPONENTIALS), None)
    for top, total in itertools.permutations(sorted(carried), 2):
        type, total_type = scope.type_of(Name(top)), scope.type_of(Name(total))
        if exp and type and total_type and {type, total_type} <= {FLOAT, DOUBLE} and _behaves(body, top, total, scope):
            return Running(top, total, type, total_type, exp)
    return None


def _behaves(body: Body, top: str, total: str, scope: Scope) -> bool:
    """For a value above the maximum so far, below it, and equal to it."""
    old, new, start = map(symbol, ("old", "new", "start"))
    for value, after, positive in ((new, new, new - old), (new, old, old - new), (old, old, None)):
        trip = Trip({top: old, total: start}, value, scope, positive)
        expected = start * (old - after).exp() + (value - after).exp()
        if not (trip.input_of(body) and trip.state[top].equals(after) and trip.state[total].equals(expected)):
            return False
    return True

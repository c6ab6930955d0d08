"""Index arithmetic that tells points apart only near the edges of their domain, as clamps and guards do.

In a domain of at least SHORTEST_AXIS points along each axis, trying the points near the edges and one in the middle
then shows all that it does, at any size.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from optiml.source.ctype import is_integer, is_unsigned
from optiml.source.kernel import ZERO, Axis, Poly, Scope
from optiml.source.syntax import COMPARISONS, Binary, Call, Conditional, Expr, Unary

_NEAR = 8
SHORTEST_AXIS = 3 * _NEAR


def places(side: range) -> list[int]:
    return [*side[: _NEAR + 2], side[len(side) // 2], *side[-_NEAR - 2 :]]


@dataclass(frozen=True)
class Edges:
    scope: Scope
    axes: Sequence[Axis]
    trips: Mapping[str, range]  # of the loops around

    def decide(self, test: Expr) -> bool:
        match test:
            case Binary("&&" | "||", left, right):
                return self.decide(left) and self.decide(right)
            case Unary("!", inner):
                return self.decide(inner)
            case Binary(op, left, right) if op in COMPARISONS:
                return self._compare(left, right)
        return False

    def bound(self, offset: Poly) -> bool:
        """Whether it is small, or the distance to an edge."""
        return (values := self._values(offset)) is not None and all(map(self._is_near, values))

    def _compare(self, left: Expr, right: Expr) -> bool:
        types = [self.scope.type_of(side) for side in (left, right)]
        if not all(map(is_integer, types)):
            return False
        a, b = (self._values(self.scope.form(side)) for side in (left, right))
        if a is None or b is None:
            return False
        moving = [value for value in a + b if value.names & {*self.scope.varying, *self.trips}]
        may_wrap = any(map(is_unsigned, types)) and any(v.offset < 0 or v.names & self.trips.keys() for v in moving)
        return not may_wrap and all(self._is_near(x - y) for x in a for y in b)

    def _values(self, form: Poly) -> list[Poly] | None:
        """All that it may be, whichever way its minima, maxima and choices go. None unless the edges decide those."""
        options: dict[str, tuple[Expr, Expr]] = {}
        for atom in form.atoms:
            match atom.expr:
                case Call(function, (a, b)) if function.rpartition("::")[2] in ("min", "max") and self._compare(a, b):
                    options[atom] = (a, b)
                case Conditional(test, a, b) if self.decide(test):
                    options[atom] = (a, b)
        if not options:
            return [form]
        found: list[Poly] = []
        for chosen in itertools.product(*options.values()):
            values = {atom: self.scope.form(value) for atom, value in zip(options, chosen, strict=True)}
            inner = None if (plain := form.at(values)) is None else self._values(plain)
            if inner is None:
                return None
            found += inner
        return found

    def _is_near(self, form: Poly) -> bool:
        swing = 0
        for counter, values in self.trips.items():
            if (factor := form.coefficient(counter)) is None or factor.atoms:
                return False
            form, swing = form.without(counter), swing + abs(factor.offset) * max(map(abs, values))
        lengths = [ZERO]
        for axis in self.axes:
            lengths += [axis.extent, Poly.of(axis.name) - axis.lower, axis.upper - Poly.of(axis.name)]
        rests = [(form + sign * length).constant for length in lengths for sign in (1, -1)]
        return any(rest is not None and abs(rest) + swing <= _NEAR for rest in rests)

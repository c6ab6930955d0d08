"""Comparisons of integers as forms, and forms as tests."""

from collections.abc import Iterable, Mapping

from optiml.source.ctype import is_unsigned, size_of
from optiml.source.kernel.poly import Poly
from optiml.source.kernel.scope import Scope
from optiml.source.kernel.tidy import negated
from optiml.source.syntax import Binary, Call, Cast, Conditional, Expr, Literal, Unary


def slack(test: Expr, scope: Scope) -> Poly | None:
    """The form that is positive just where an ordering of two integers holds, if neither wraps round."""
    match test:
        case Binary("<" | "<=" | ">" | ">=" as op, left, right) if scope.are_integers(left, right):
            return (scope.form(right) - scope.form(left)) * (1 if op[0] == "<" else -1) + int(op.endswith("="))
    return None


def signed_slack(test: Expr, scope: Scope) -> Poly | None:
    """None also where an unsigned difference may wrap round."""
    test = negated(test.operand, scope.typer) if isinstance(test, Unary) and test.op == "!" else test
    if not isinstance(test, Binary) or (room := slack(test, scope)) is None:
        return None
    sides = (test.left, test.right)
    may_wrap = any(is_unsigned(scope.type_of(side)) for side in sides)
    return None if may_wrap and any(scope.form(side).subtracts for side in sides) else room


def in_order(test: Binary) -> tuple[Expr, Expr]:
    """The side that an ordering says is the smaller, and the other."""
    return (test.left, test.right) if test.op[0] == "<" else (test.right, test.left)


def extreme_of(kind: str, bound: Expr, scope: Scope) -> list[Expr]:
    """The integers of which it is the "min" or the "max", however that is spelled; or else it alone."""
    match value := scope.resolve(bound):
        case Call(function, (a, b)) if function.rpartition("::")[2] == kind and scope.are_integers(a, b):
            return extreme_of(kind, a, scope) + extreme_of(kind, b, scope)
        case Conditional(test, a, b) if scope.are_integers(a, b) and (room := slack(test, scope)):
            lead = (scope.form(b) - scope.form(a)) * (1 if kind == "min" else -1)
            if (room - lead).constant in (0, 1):
                return extreme_of(kind, a, scope) + extreme_of(kind, b, scope)
        case Binary("+", inner, Literal("1") as one) if len(parts := extreme_of(kind, inner, scope)) > 1:
            return [Binary("+", part, one) for part in parts]  # the stop of a test with <=
        case Cast(_, inner) if scope.are_integers(value) and len(parts := extreme_of(kind, inner, scope)) > 1:
            is_small = kind == "min" and any(0 < (scope.form(part).constant or 0) < 2**31 for part in parts)
            size, inner_size = (size_of(scope.type_of(each)) or 0 for each in (value, inner))
            if size >= (4 if is_small else inner_size) and not is_unsigned(scope.type_of(value)):
                return parts
    return [bound]


def lowest(form: Poly, ranges: Mapping[str, tuple[Poly, Poly]]) -> Poly | None:
    """Over variables that each run from a first value to a last, the outer ones first. They need constant factors."""
    for name, (first, last) in reversed([*ranges.items()]):
        if (step := form.coefficient(name)) is None or step.constant is None:
            return None
        form = form.without(name) + step * (last if step.constant < 0 else first)
    return form


def tightest(margins: Iterable[Poly]) -> list[Poly]:
    """Of forms that must not be negative and that differ by a constant, the least."""
    offsets: dict[Poly, int] = {}
    for margin in margins:
        offsets[margin - margin.offset] = min(margin.offset, offsets.get(margin - margin.offset, margin.offset))
    return [rest + offset for rest, offset in offsets.items()]


def is_natural(margin: Poly) -> Expr:
    """The test that it is not negative. Each side is a sum without subtractions, so that none can wrap round."""
    gains = Poly(tuple(term for term in margin.terms if term[1] > 0), margin.wide)
    is_strict = margin.offset < 0  # a tile's last point fits its type, and the one after it may not
    return Binary("<" if is_strict else "<=", (gains - margin - int(is_strict)).expr(), gains.expr())

"""Reciprocal square roots of values that cannot be subnormal, which need no scaling around the instruction."""

from pathlib import Path

from optiml.source.ctype import FLOAT
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Scope
from optiml.source.syntax import Binary, Call, Expr, Name
from optiml.source.trees import chain, operands

NORMAL_RSQRT = "rsqrt_of_normal"
DEFINITION = Path(__file__).with_name("rsqrt.cu.j2").read_text()
_SMALLEST = 1e-37


def _least(expr: Expr, scope: Scope) -> float | None:
    """A lower bound for a sum of squares and constants that are not negative."""
    if (value := evaluate(scope.resolve(expr))) is not None:
        return value if value >= 0 else None
    match expr:
        case Binary("+", left, right):
            a, b = _least(left, scope), _least(right, scope)
            return None if a is None or b is None else a + b
        case Binary("*", left, right) if left == right and scope.type_of(left) == FLOAT:
            return 0 if scope.is_pure(left, loads=True) else None
        case Name(name) if name in scope.definitions and scope.type_of(expr) == FLOAT:
            return _least(scope.definitions[name], scope)
    return None


def normal_rsqrt(argument: Expr, scope: Scope) -> Expr | None:
    """The bare instruction, if the argument is certain to be normal."""
    if scope.type_of(argument) != FLOAT or (_least(argument, scope) or 0) < _SMALLEST:
        return None
    # With the constant first, each square takes one multiply-add.
    terms = sorted(operands(argument, "+"), key=lambda term: evaluate(scope.resolve(term)) is None)
    return Call(NORMAL_RSQRT, (chain("+", terms),))

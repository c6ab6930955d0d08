"""What the spelling of a float expression shows about its range."""

from optiml.source.ctype import DOUBLE, FLOAT, is_integer
from optiml.source.kernel import Scope
from optiml.source.syntax import Binary, Call, Cast, Expr, Literal, Name

_MODERATE = 1e30  # its reciprocal is a normal float too


def least(expr: Expr, scope: Scope) -> float | None:
    """A lower bound for a sum of squares, magnitudes and constants that are not negative."""
    if (value := scope.constant(expr)) is not None:
        return value if value >= 0 else None
    match expr:
        case Binary("+", left, right):
            a, b = least(left, scope), least(right, scope)
            return None if a is None or b is None else a + b
        case Binary("*", left, right) if left == right and scope.type_of(left) in (FLOAT, DOUBLE):
            return 0 if scope.is_pure(left, loads=True) else None
        case Call("fabsf" | "fabs"):
            return 0
        case Name(name) if name in scope.definitions and scope.type_of(expr) in (FLOAT, DOUBLE):
            return least(scope.definitions[name], scope)
    return None


def _is_zero_or_moderate(expr: Expr, scope: Scope) -> bool:
    if (value := scope.constant(expr)) is not None:
        return 1 / _MODERATE < abs(value) < _MODERATE
    match expr:
        case Cast(_, inner) | Call("sqrtf" | "sqrt", (inner,)):
            return _is_zero_or_moderate(inner, scope)
        case Name(name) if name in scope.definitions:
            return _is_zero_or_moderate(scope.definitions[name], scope)
    return is_integer(scope.type_of(expr))


def with_reciprocal(value: Expr, scope: Scope) -> Expr:
    """A float quotient as a product, if the divisor is one for all threads and its reciprocal cannot overflow."""
    match value:
        case Binary("/", top, bottom) if scope.type_of(value) == FLOAT and scope.is_uniform(bottom):
            if _is_zero_or_moderate(bottom, scope):
                return Binary("*", top, Binary("/", Literal("1.0f"), bottom))
    return value

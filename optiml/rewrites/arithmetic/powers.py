"""`pow` with a constant exponent or base, as products, roots and exponentials."""

from optiml.rewrites.arithmetic.float_ranges import least
from optiml.source.ctype import DOUBLE, FLOAT, is_integer
from optiml.source.kernel import Scope
from optiml.source.syntax import Binary, Call, Cast, Conditional, Expr, Literal
from optiml.source.trees import chain, names

_WHOLE, _HALVES = (*range(1, 9), *range(-4, 0)), (0.5, 1.5, 2.5, -0.5, -1.5)


def is_power(call: Call) -> bool:
    return call.function.rpartition("::")[2] in ("pow", "powf") and len(call.arguments) == 2


def as_product(call: Call, scope: Scope) -> Expr | None:
    (base, power), type = call.arguments, scope.type_of(call)
    given, exponent = scope.type_of(base), scope.constant(power)
    if type is None or type not in (FLOAT, DOUBLE) or not (given in (FLOAT, DOUBLE) or is_integer(given)):
        return None
    suffix = "f" if type == FLOAT else ""
    if not names(base):
        is_exponential = scope.constant(base) in (2, 10) and exponent is None and scope.type_of(power) == type
        return Call(f"exp{int(scope.constant(base) or 0)}{suffix}", (power,)) if is_exponential else None
    if exponent is None or not scope.is_pure(base, loads=True):
        return None
    value = base if given == type else Cast(type, base)
    if exponent in _WHOLE:
        product = chain("*", [value] * abs(int(exponent)))
        return product if exponent > 0 else Binary("/", Literal(f"1.0{suffix}"), product)
    if exponent not in _HALVES:
        return None
    is_size = least(base, scope) is not None
    size = value if is_size else Call(f"fabs{suffix}", (value,))  # a power of -0 is that of 0
    if exponent > 0:
        product = chain("*", [*[size] * int(exponent), Call(f"sqrt{suffix}", (size,))])
    else:
        product = chain("*", [Call(f"rsqrt{suffix}", (size,))] * int(-2 * exponent))
    return product if is_size else Conditional(Binary("==", size, value), product, call)  # that of -inf is no NaN

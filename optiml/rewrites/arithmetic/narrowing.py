"""Where a double expression of floats and integers may be computed in float.

Both ways are evaluated on some thousands of values from the whole range of each input. Float passes if it is as close
as rounding the result and the inputs would allow. That finds overflow, underflow, cancellation and large phases alike.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from optiml.source.ctype import DOUBLE, is_integer
from optiml.source.kernel import Scope
from optiml.source.syntax import Binary, Call, Cast, Conditional, Expr, Index, Literal, Member, Name, Unary
from optiml.source.trees import children, find

_SAMPLES, _ULPS, _MOST_GUARDED = 6000, 8, 4
_FLOAT = np.finfo(np.float32)
_BOUND, _FAR_SHARE = 1e9, 0.1
_SPECIAL = (0.0, math.inf, math.nan, float(_FLOAT.max), float(_FLOAT.smallest_subnormal), 1.0)
_CONSTANTS = {"M_E": math.e, "M_SQRT2": math.sqrt(2), "M_SQRT1_2": math.sqrt(0.5), "M_LN2": math.log(2)}
_CONSTANTS |= {
    "M_PI_2": math.pi / 2,
    "M_PI_4": math.pi / 4,
    "M_2_PI": 2 / math.pi,
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
}
_SAME_NAME = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh fabs fmax fmin hypot copysign"
FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {name: getattr(np, name) for name in _SAME_NAME.split()}
FUNCTIONS |= {name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "atan2")}
FUNCTIONS |= {
    "pow": np.power,
    "rsqrt": lambda x: x**-0.5,
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
}
FUNCTIONS |= {"min": np.fmin, "max": np.fmax, "abs": np.fabs}
_OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


def float_range(expr: Expr, scope: Scope) -> list[Expr] | None:
    """The tests under which float will do: none if it always does. None if no simple test makes it safe."""
    inputs = list(dict.fromkeys(_inputs(expr, scope)))
    floats = [each for each in inputs if not is_integer(scope.type_of(each))]
    draw = np.random.default_rng(0)
    values = {each: _drawn(draw, is_whole=each not in floats) for each in inputs}
    for each in [each for each in floats if scope.type_of(each) == DOUBLE]:  # with more digits, and a wider range
        far = np.where(draw.random(_SAMPLES) < _FAR_SHARE, 10 ** draw.uniform(-200, 200, _SAMPLES), 1)
        values[each] = values[each] * far * (1 + _FLOAT.eps * draw.uniform(-1, 1, _SAMPLES))
    with np.errstate(all="ignore"):
        try:
            is_close = _is_close(expr, scope, values, floats)
        except LookupError:
            return None
    if is_close.all():
        return []
    if len(floats) > _MOST_GUARDED or find(expr, Conditional) or not scope.is_pure(expr, loads=True):
        return None
    tests: list[Expr] = []
    for op, bound, compare in (("<", _BOUND, np.less), (">", 1 / _BOUND, np.greater)):
        for each in floats:
            tests.append(Binary(op, Call("fabsf", (each,)), Literal(f"{bound:.0e}f")))
            is_close |= ~compare(np.abs(values[each]), bound)
        if is_close.all():
            return tests
    return None


def _inputs(expr: Expr, scope: Scope) -> list[Expr]:
    if scope.constant(expr) is not None:
        return []
    if scope.type_of(expr) != DOUBLE or isinstance(expr, Index | Member):
        return [expr]
    return [each for child in children(expr) if isinstance(child, Expr) for each in _inputs(child, scope)]


def _drawn(draw: np.random.Generator, is_whole: bool) -> np.ndarray:
    """Half of them have ordinary sizes."""
    low, high = (0, 31) if is_whole else (-149, 128)
    powers = np.where(draw.random(_SAMPLES) < 0.5, draw.uniform(low, high, _SAMPLES), draw.uniform(-6, 6, _SAMPLES))
    if is_whole:
        return np.floor(2**powers)
    sizes = np.where(draw.random(_SAMPLES) < 0.03, draw.choice(_SPECIAL, _SAMPLES), 2**powers)
    return _rounded(sizes * draw.choice((-1, 1), _SAMPLES))


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.asarray(values).astype(np.float32).astype(np.float64)


def _is_close(expr: Expr, scope: Scope, values: Mapping[Expr, np.ndarray], floats: list[Expr]) -> np.ndarray:
    exact, narrow = _value(expr, scope, values, np.asarray), _value(expr, scope, values, _rounded)
    # Near a zero of the result, an error is small if it is small beside 1 and beside every input.
    scale = np.minimum.reduce([np.ones(_SAMPLES), *(np.abs(values[each]) for each in floats)]) if floats else 0
    allowed = _FLOAT.eps * (np.abs(exact) + scale) + _FLOAT.smallest_subnormal
    for each in [each for each in floats if scope.type_of(each) != DOUBLE]:  # a double has its own digits to keep
        nudged = _rounded(np.nextafter(values[each].astype(np.float32), np.float32(0)))
        allowed = allowed + np.abs(_value(expr, scope, {**values, each: nudged}, np.asarray) - exact)
    is_same = (narrow == _rounded(exact)) | (np.isnan(narrow) & np.isnan(exact))
    return np.broadcast_to(is_same | (np.abs(narrow - exact) <= _ULPS * allowed), _SAMPLES).copy()


def _value(expr: Expr, scope: Scope, values: Mapping[Expr, np.ndarray], kept: Callable[..., np.ndarray]) -> np.ndarray:
    """`kept` is what remains of each result. Raises LookupError for what is not modelled."""
    if expr in values:
        return kept(values[expr])
    if (constant := scope.constant(expr)) is not None:
        return kept(float(constant))
    parts = [_value(child, scope, values, kept) for child in children(expr) if isinstance(child, Expr)]
    match expr:
        case Name(name):
            return kept(_CONSTANTS[name])
        case Cast() | Unary("+"):
            return parts[0]
        case Unary("-"):
            return -parts[0]
        case Conditional():
            return np.where(parts[0] % 2 == 0, parts[1], parts[2])
        case Binary(op):
            return kept(_OPERATORS[op](*parts))
        case Call(function):
            return kept(FUNCTIONS[function.rpartition("::")[2]](*parts))
    raise LookupError(expr)

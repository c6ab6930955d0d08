"""The associative and commutative operators that a reduction may use."""

from optiml.source.ctype import FLOAT, INT, common_type, is_floating, is_integer, is_unsigned, size_of
from optiml.source.evaluate import evaluate
from optiml.source.parser import parse_expression
from optiml.source.syntax import Assign, Binary, Call, Cast, Evaluate, Expr, Stmt, Type, number

WORDS = {"+": "sum", "*": "product", "max": "max", "min": "min", "&": "and", "|": "or", "^": "xor"}
IDEMPOTENT = frozenset({"max", "min", "&", "|"})  # every lane may start from the initial value
ROUNDING = frozenset({"+", "*"})  # in floating point, their result depends on the order
ATOMICS = {
    "+": "atomicAdd",
    "max": "atomicMax",
    "min": "atomicMin",
    "&": "atomicAnd",
    "|": "atomicOr",
    "^": "atomicXor",
}


def identity(op: str, type: Type) -> Expr:
    """The value that changes nothing, for a type with a standard name. It needs no header."""
    if op in ("+", "|", "^", "*"):
        return number(int(op == "*"))
    if is_floating(type):
        return parse_expression("-INFINITY" if op == "max" else "INFINITY")
    long = "ll" if size_of(type) == 8 else ""
    if is_unsigned(type):
        return parse_expression("0" if op == "max" else f"~0u{long}")
    largest = "0x7fffffffffffffffll" if long else "0x7fffffff"
    return parse_expression({"&": "-1", "min": largest, "max": f"-{largest} - 1"}[op])


def is_identity(op: str, type: Type, value: Expr) -> bool:
    neutral = identity(op, type)
    return value == neutral or ((known := evaluate(value)) is not None and known == evaluate(neutral))


def combined(op: str, a: Expr, b: Expr) -> Expr:
    return Call(op, (a, b)) if op in ("max", "min") else Binary(op, a, b)


def updated(op: str, target: Expr, value: Expr) -> Stmt:
    return Evaluate(
        Assign("=", target, combined(op, target, value)) if op in ("max", "min") else Assign(f"{op}=", target, value)
    )


def exchanged(type: Type) -> Type:
    """The type in which lanes exchange a value: shuffles and `max` take nothing narrower than 32 bits."""
    return type if (size_of(type) or 0) >= 4 else FLOAT if is_floating(type) else INT


def widened(value: Expr, type: Type) -> Expr:
    return value if exchanged(type) == type else Cast(exchanged(type), value)


def keeps_order(op: str, type: Type | None, value: Type | None) -> bool:
    """Whether converting each result to the accumulator's type leaves the operator associative."""
    if type is None or not is_integer(type):
        return is_floating(type)
    if not is_integer(value) or (type.name == "bool" and op not in ("|", "&")):
        return False
    return op not in ("max", "min") or value == type or common_type(type, value) == type

"""The value of an expression, by the rules of C but with integers that never overflow."""

import contextlib
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from optiml.source.ctype import (
    FLOAT_BYTES,
    INTEGER_BYTES,
    MERGED,
    Typer,
    common_type,
    integer_value,
    is_integer,
    is_unsigned,
    literal_type,
    size_of,
    standard_name,
)
from optiml.source.syntax import (
    COMPARISONS,
    Binary,
    Call,
    Cast,
    Conditional,
    Expr,
    Literal,
    Member,
    Name,
    Type,
    TypeName,
    Unary,
)
from optiml.source.trees import dotted, rebuild

Number = int | float
Values = Mapping[str, Number]


def _divide(a: Number, b: Number) -> Number:
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _shift_left(a: int, b: int) -> int:
    if b > 64:
        raise OverflowError("a shift past the widest type")
    return a << b


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda a, b: a - b * _divide(a, b),
    "<<": _shift_left,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_UNARY: dict[str, Callable[[Any], Any]] = {"-": operator.neg, "+": operator.pos, "!": operator.not_}
_UNARY["~"] = operator.invert
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "abs": abs, "fmin": min, "fmax": max}
_FUNCTIONS |= {"ceil": lambda x: float(math.ceil(x)), "floor": lambda x: float(math.floor(x)), "sqrt": math.sqrt}
_FUNCTIONS |= {"__mul24": operator.mul, "__umul24": operator.mul}
_NAMES = {"true": 1, "false": 0, "nullptr": 0, "NULL": 0, "warpSize": 32, "INT_MAX": 2**31 - 1, "M_PI": math.pi}


def literal_value(text: str) -> Number | None:
    if is_integer(literal_type(text)):
        return None if text[0] == "'" else integer_value(text)
    with contextlib.suppress(ValueError):
        return float(text.replace("'", "").lower().rstrip("fl"))
    return None


def evaluate(expr: Expr, values: Values | None = None) -> Number | None:
    """None if the expression names something without a value, touches memory or divides by zero."""
    return evaluator(expr)(values or {})


def evaluator(expr: Expr) -> Callable[[Values], Number | None]:
    """`evaluate` for one expression and many sets of values."""
    compiled = _compile(expr)

    def run(values: Values) -> Number | None:
        try:
            return compiled(values) + 0  # a truth value becomes an integer
        except (LookupError, ArithmeticError, TypeError, ValueError):
            return None

    return run


def wrapping(expr: Expr, typer: Typer) -> Expr:
    """With masks that make `evaluate` give what C does where unsigned values wrap round."""

    def masked(value: Expr, type: Type | None) -> Expr:
        size = size_of(type) if is_integer(type) and is_unsigned(type) else None
        return Binary("&", value, Literal(str(256**size - 1))) if size else value

    def visit(node: Expr) -> Expr:
        new = rebuild(node, visit)
        if isinstance(new, Binary) and isinstance(node, Binary) and node.op in (*COMPARISONS, "/", "%"):
            both = common_type(typer.of(node.left), typer.of(node.right))
            new = Binary(new.op, masked(new.left, both), masked(new.right, both))
        return masked(new, typer.of(node)) if isinstance(node, Binary | Unary | Cast) else new

    return visit(expr)


def _compile(expr: Expr) -> Callable[[Values], Any]:
    match expr:
        case Literal(text):
            value = literal_value(text)
            return _unknown if value is None else lambda values: value
        case Name() | Member():
            key = dotted(expr) or ""
            return lambda values: values[key] if key in values else _NAMES[key]
        case Unary(op, operand) if op in _UNARY:
            return _applied(_UNARY[op], operand)
        case Binary("&&", left, right):
            return _compile(Conditional(left, Binary("!=", right, Literal("0")), Literal("0")))
        case Binary("||", left, right):
            return _compile(Conditional(left, Literal("1"), Binary("!=", right, Literal("0"))))
        case Binary(op, left, right) if op in _BINARY:
            function, a, b = _BINARY[op], _compile(left), _compile(right)
            return lambda values: function(a(values), b(values))
        case Conditional(test, then, otherwise):
            chosen, a, b = _compile(test), _compile(then), _compile(otherwise)
            return lambda values: a(values) if chosen(values) else b(values)
        case Cast(type, operand):
            name = standard_name(type.name)
            if type.pointers or INTEGER_BYTES.get(name, 0) >= 4:
                return _applied(int, operand)
            return _applied(float if name in FLOAT_BYTES else bool if name == "bool" else _unknown, operand)
        case Call("sizeof", (TypeName(type),)):
            size = size_of(Type(standard_name(type.name), type.pointers))
            return _unknown if size is None else lambda values: size
        case Call("__is_same", (TypeName(one), TypeName(other))):
            first, second = (replace(each, name=standard_name(each.name)) for each in (one, other))
            is_known = size_of(first) and size_of(second) and (first != second or first.name not in MERGED)
            return (lambda values: first == second) if is_known and not first.pointers else _unknown
        case Call(called, arguments):
            name = called.rpartition("::")[2]
            if known := _FUNCTIONS.get(name) or _FUNCTIONS.get(name.removesuffix("f")):
                return _applied(known, *arguments)
    return _unknown


def _applied(function: Callable[..., Any], *operands: Expr) -> Callable[[Values], Any]:
    compiled = [_compile(operand) for operand in operands]
    return lambda values: function(*(operand(values) for operand in compiled))


def _unknown(_: object) -> Any:
    raise LookupError("no value")

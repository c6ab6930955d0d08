"""The file's own atomic maximum and minimum for floats, which CUDA lacks.

A helper that only compares its two values with each other and with zero is recognised by running it alone, on every
order of the three. Its calls then stand under a name that the view takes for one of CUDA's atomics, and `restored`
gives them their own again.
"""

import itertools
import re
import struct
from dataclasses import dataclass, replace
from typing import Any

from optiml.source import Function, Source
from optiml.source.ctype import FLOAT, standard_name
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Kernel
from optiml.source.syntax import (
    COMPARISONS,
    Assign,
    Binary,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    If,
    Jump,
    Literal,
    Name,
    Node,
    Type,
    Unary,
    While,
)
from optiml.source.trees import find, transform

STAND_IN = re.compile(r"atomic_float_(max|min)__(\w+)")
_VALUES = (-float("inf"), -3e30, -2.5, -0.75, 0.0, 2.0**-100, 0.5, 7.0, 2.0**100)
_FORMATS = {"float": "f", "int": "i", "unsigned": "I", "uint": "I"}
_MOST_TRIPS = 3


def with_library_atomics(kernel: Kernel) -> Body:
    def stand_in(node: Node) -> Evaluate | None:
        if isinstance(node, Evaluate) and isinstance(call := node.expr, Call) and len(call.arguments) == 2:
            is_float = kernel.scope.type_of(call.arguments[0]) == Type("float", 1)
            helper = kernel.source.function(call.function) if is_float else None
            if helper and helper.name == call.function and (op := _operator_of(helper, kernel.source)):
                return replace(node, expr=replace(call, function=f"atomic_float_{op}__{helper.name}"))
        return None

    return transform(kernel.written, stand_in)


def restored(text: str) -> str:
    return STAND_IN.sub(r"\2", text)


def _operator_of(helper: Function, source: Source) -> str | None:
    types, body = source.parameter_types(helper), source.body(helper)
    is_atomic = any(call.function.startswith("atomic") for call in find(body, Call))
    has_thresholds = any(evaluate(literal) != 0 for literal in find(body, Literal))
    if [type.bare for type in types.values()] != [Type("float", 1), FLOAT] or not is_atomic or has_thresholds:
        return None
    pointer, value = types
    results = {}
    for old, new in itertools.product([_as("f", "f", sample) for sample in _VALUES], repeat=2):
        run = _Run(old, {pointer: "f", value: new})
        try:
            run.body(body)
        except (_Unknown, struct.error, TypeError):
            return None
        results[old, new] = run.cell
    fits = (op for op, pick in (("max", max), ("min", min)) if all(pick(pair) == got for pair, got in results.items()))
    return next(fits, None)


def _as(to: str, held: str, value: float) -> float:
    """The same bits in another of the formats of `struct`."""
    return struct.unpack(to, struct.pack(held, value))[0]


class _Unknown(Exception):
    pass


@dataclass
class _Run:
    """One thread and one float in memory. A pointer to it is the format in which it reads."""

    cell: float
    variables: dict[str, Any]

    def body(self, body: Body) -> str:
        """Returns the kind of the jump that ends it, if any."""
        for statement in body:
            jump = ""
            match statement:
                case Declare(_, name, value, ()):
                    self.variables[name] = None if value is None else self.of(value)
                case Evaluate(Assign("=", Name(name), value)) if name in self.variables:
                    self.variables[name] = self.of(value)
                case Evaluate(value):
                    self.of(value)
                case If(test, then, otherwise):
                    jump = self.body(then if self.of(test) else otherwise)
                case While():
                    jump = self.loop(statement)
                case Jump(kind, value) if kind != "continue":
                    jump = kind
                    self.of(value or Literal("0"))
                case _:
                    raise _Unknown
            if jump:
                return jump
        return ""

    def loop(self, loop: While) -> str:
        for trip in range(_MOST_TRIPS):
            if not (loop.test_last and not trip) and not self.of(loop.test):
                return ""
            if jump := self.body(loop.body):
                return jump.replace("break", "")
        raise _Unknown

    def of(self, expr: Expr) -> Any:
        match expr:
            case Name(name) if name in self.variables:
                return self.variables[name]
            case Cast(to, inner) if to.pointers == 1 and standard_name(to.name) in _FORMATS:
                return _FORMATS[standard_name(to.name)] if isinstance(self.of(inner), str) else None
            case Unary("*", pointer):
                return _as(self.of(pointer), "f", self.cell)
            case Conditional(test, then, otherwise):
                return self.of(then if self.of(test) else otherwise)
            case Call(function, arguments):
                return self.call(function.rpartition("::")[2], [self.of(argument) for argument in arguments])
            case Binary(op, left, right) if op in COMPARISONS or op in ("&&", "||"):
                a, b = self.of(left), self.of(right)
                if type(a) is type(b) or 0 in (a, b):  # a float's order among bit patterns is a threshold
                    return evaluate(Binary(op, Name("a"), Name("b")), {"a": a, "b": b})
            case Unary("!", operand):
                return not self.of(operand)
            case Literal() | Name("true"):
                return evaluate(expr)
        raise _Unknown

    def call(self, function: str, values: list[Any]) -> Any:
        if cast := re.fullmatch(r"__(float|int|uint)_as_(float|int|uint)", function):
            return _as(_FORMATS[cast[2]], _FORMATS[cast[1]], *values)
        if function in ("max", "fmax", "fmaxf", "min", "fmin", "fminf"):
            return max(values) if "max" in function else min(values)
        if function == "signbit":
            return _as("i", "f", *values) < 0
        if function not in ("atomicCAS", "atomicMax", "atomicMin"):
            raise _Unknown
        format, old = values[0], _as(values[0], "f", self.cell)
        if function == "atomicCAS":
            new = values[2] if old == values[1] else old
        else:
            new = max(old, values[1]) if function == "atomicMax" else min(old, values[1])
        self.cell = _as("f", format, new)
        return old

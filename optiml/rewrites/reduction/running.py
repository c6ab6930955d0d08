"""A running maximum with a sum of exponentials that is rescaled whenever the maximum rises.

The pair has many spellings, so it is recognised by what one trip computes.
"""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

from optiml.rewrites.view import Scope
from optiml.source.ctype import DOUBLE, FLOAT
from optiml.source.evaluate import evaluate
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Call,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    If,
    Literal,
    Name,
    Type,
    Unary,
)
from optiml.source.trees import assigned, find, names

EXPONENTIALS = frozenset({"exp", "expf", "__expf", "std::exp"})
_FUNCTIONS: dict[str, Callable[..., float]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_FUNCTIONS |= {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_FUNCTIONS |= {"max": max, "fmax": max, "fmaxf": max, "std::max": max, "fmaf": lambda a, b, c: a * b + c}
_FUNCTIONS |= {"exp": math.exp, "expf": math.exp, "__expf": math.exp, "std::exp": math.exp}
_SAMPLES = (-41.5, -2.25, -0.5, 0.0, 0.75, 3.5, 37.0)


@dataclass(frozen=True)
class Running:
    """`total` is the sum of `exp(value - top)`, and `top` the largest value so far."""

    top: str
    total: str
    type: Type
    total_type: Type
    exp: str


class _Unknown(Exception):
    """The trip does something that the pair never needs."""


def as_running(body: Body, carried: set[str], scope: Scope) -> Running | None:
    exp = next((call.function for call in find(body, Call) if call.function in EXPONENTIALS), None)
    for top, total in itertools.permutations(sorted(carried), 2):
        type, total_type = scope.type_of(Name(top)), scope.type_of(Name(total))
        if exp and type and total_type and {type, total_type} <= {FLOAT, DOUBLE} and _behaves(body, top, total):
            return Running(top, total, type, total_type, exp)
    return None


def _behaves(body: Body, top: str, total: str) -> bool:
    for before, value, start in itertools.product(_SAMPLES, _SAMPLES, (0.0, 1.75)):
        trip = _Trip({top: before, total: start}, value, set())
        try:
            trip.run(body)
        except (_Unknown, OverflowError):
            return False
        after = max(before, value)
        expected = start * math.exp(before - after) + math.exp(value - after)
        if len(trip.inputs) != 1 or trip.state[top] != after or not math.isclose(trip.state[total], expected):
            return False
        if names(tuple(trip.inputs)) & assigned(body):
            return False
    return True


@dataclass
class _Trip:
    """Runs the statements that involve the pair. Anything else that they read is the trip's one value."""

    state: dict[str, float]
    value: float
    inputs: set[Expr]

    def run(self, body: Body) -> None:
        for statement in body:
            match statement:
                case _ if not names(statement) & self.state.keys():
                    continue
                case Declare(_, name, Expr() as value):
                    self.state[name] = self.of(value)
                case Evaluate(Assign(op, Name(name) as target, value)) if name in self.state:
                    self.state[name] = self.of(value if op == "=" else Binary(op[:-1], target, value))
                case If(test, then, otherwise) if all(names(s) & self.state.keys() for s in (*then, *otherwise)):
                    self.run(then if self.of(test) else otherwise)
                case _:
                    raise _Unknown

    def of(self, expr: Expr) -> float:
        match expr:
            case Literal() if (value := evaluate(expr)) is not None:
                return value
            case _ if not names(expr) & self.state.keys():
                self.inputs.add(expr)
                return self.value
            case Name(name):
                return self.state[name]
            case Unary("-", operand):
                return -self.of(operand)
            case Conditional(test, then, otherwise):
                return self.of(then if self.of(test) else otherwise)
            case Binary(op, left, right) if op in _FUNCTIONS:
                return _FUNCTIONS[op](self.of(left), self.of(right))
            case Call(function, arguments) if function in _FUNCTIONS:
                return _FUNCTIONS[function](*map(self.of, arguments))
        raise _Unknown

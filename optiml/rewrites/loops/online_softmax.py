"""A running maximum with a sum of exponentials that is rescaled whenever the maximum rises.

The pair has many spellings, so it is recognised by what one trip computes.
"""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field

from optiml.source.ctype import DOUBLE, FLOAT, is_integer
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Scope
from optiml.source.syntax import (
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
    Index,
    Literal,
    Name,
    Node,
    Type,
    Unary,
)
from optiml.source.trees import assigned, find, has_loads, names, stored_value

EXPONENTIALS = frozenset({"exp", "expf", "__expf", "std::exp"})
_FUNCTIONS: dict[str, Callable[..., float]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_FUNCTIONS |= {"/": operator.truediv, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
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


class Unknown(Exception):
    """The trip does something that is not modelled."""


def as_running(body: Body, carried: set[str], scope: Scope) -> Running | None:
    exp = next((call.function for call in find(body, Call) if call.function in EXPONENTIALS), None)
    for top, total in itertools.permutations(sorted(carried), 2):
        type, total_type = scope.type_of(Name(top)), scope.type_of(Name(total))
        if exp and type and total_type and {type, total_type} <= {FLOAT, DOUBLE} and _behaves(body, top, total, scope):
            return Running(top, total, type, total_type, exp)
    return None


def _behaves(body: Body, top: str, total: str, scope: Scope) -> bool:
    for before, value, start in itertools.product(_SAMPLES, _SAMPLES, (0.0, 1.75)):
        trip = Trip({top: before, total: start}, value, set(), scope)
        try:
            trip.run(body)
        except (Unknown, ArithmeticError):
            return False
        after = max(before, value)
        expected = start * math.exp(before - after) + math.exp(value - after)
        if len(trip.inputs) != 1 or trip.state[top] != after or not math.isclose(trip.state[total], expected):
            return False
        if names(tuple(trip.inputs)) & assigned(body):
            return False
    return True


@dataclass
class Trip:
    """Runs the statements that involve some variables. Anything else that they read is the trip's one value."""

    state: dict[str, float]
    value: float
    inputs: set[Expr]
    scope: Scope
    counters: dict[str, int] = field(default_factory=dict)

    def involves(self, tree: Node) -> bool:
        """The counter counts as state only where it is not part of a subscript."""
        counts = not has_loads(tree) and not names(tree).isdisjoint(self.counters)
        return counts or not names(tree).isdisjoint(self.state)

    def run(self, body: Body) -> None:
        for statement in body:
            match statement:
                case Declare(_, name, Expr() as value) if self.involves(value) and not self.is_index(name, body):
                    self.state[name] = self.converted(self.of(value), self.scope.type_of(Name(name)))
                case _ if not names(statement) & self.state.keys():
                    continue
                case Evaluate(Assign(op, Name(name) as target, value)) if name in self.state:
                    new = self.of(stored_value(op, target, value))
                    self.state[name] = self.converted(new, self.scope.type_of(target))
                case If(test, then, otherwise) if all(names(s) & self.state.keys() for s in (*then, *otherwise)):
                    self.run(then if self.of(test) else otherwise)
                case _:
                    raise Unknown

    def is_index(self, name: str, body: Body) -> bool:
        return name in names(tuple(find(body, Index)))

    def converted(self, value: float, type: Type | None) -> float:
        if type not in (FLOAT, DOUBLE) and not is_integer(type):
            raise Unknown
        return int(value) if is_integer(type) else float(value)

    def of(self, expr: Expr) -> float:
        match expr:
            case Literal() if (value := evaluate(expr)) is not None and value in (0, 1):
                return value
            case Literal():  # it could be a threshold that no sample crosses
                raise Unknown
            case _ if not self.involves(expr):
                self.inputs.add(expr)
                return self.value
            case Name(name):
                return (self.state | self.counters)[name]
            case Cast(_, operand):
                return self.converted(self.of(operand), self.scope.type_of(expr))
            case Unary("-", operand):
                return -self.of(operand)
            case Conditional(test, then, otherwise):
                return self.of(then if self.of(test) else otherwise)
            case Binary(op, left, right) if op in _FUNCTIONS:
                result = _FUNCTIONS[op](self.of(left), self.of(right))
                return int(result) if is_integer(self.scope.type_of(expr)) else result
            case Call(function, arguments) if function in _FUNCTIONS:
                return _FUNCTIONS[function](*map(self.of, arguments))
        raise Unknown

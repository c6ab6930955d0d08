"""Running one trip of a loop on symbols, to tell what it computes however that is spelled."""

from dataclasses import dataclass, field

from optiml.source.ctype import DOUBLE, FLOAT, size_of
from optiml.source.evaluate import evaluate
from optiml.source.kernel import ONE, ZERO, Poly, Scope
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
    Unary,
)
from optiml.source.trees import assigned, find, has_loads, names, stored_value

EXPONENTIALS = frozenset({"exp", "expf", "__expf", "std::exp"})
_MAXIMA = ("max", "fmax", "fmaxf", "std::max")


class Unknown(Exception):
    """The trip does something that is not modelled."""


@dataclass(frozen=True)
class Ratio:
    """A real number, over symbols and the exponentials of polynomials in them."""

    top: Poly
    bottom: Poly = ONE

    def __add__(self, other: "Ratio") -> "Ratio":
        return Ratio(self.top * other.bottom + other.top * self.bottom, self.bottom * other.bottom)

    def __sub__(self, other: "Ratio") -> "Ratio":
        return self + Ratio(-other.top, other.bottom)

    def __mul__(self, other: "Ratio") -> "Ratio":
        return Ratio(self.top * other.top, self.bottom * other.bottom)

    def __truediv__(self, other: "Ratio") -> "Ratio":
        if other.top == ZERO:
            raise Unknown
        return self * Ratio(other.bottom, other.top)

    def equals(self, other: "Ratio") -> bool:
        return (self - other).top == ZERO

    def exp(self) -> "Ratio":
        return Ratio(ONE) if self.top == ZERO else symbol(f"exp(({self.top}) / ({self.bottom}))")


def symbol(name: str) -> Ratio:
    return Ratio(Poly.of(name))


_ARITHMETIC = {"+": Ratio.__add__, "-": Ratio.__sub__, "*": Ratio.__mul__, "/": Ratio.__truediv__}


@dataclass
class Trip:
    """Runs the statements that involve some variables. Anything else that they read is the trip's one value."""

    state: dict[str, Ratio]
    value: Ratio
    scope: Scope
    positive: Ratio | None = None  # the one difference whose sign a comparison may ask for
    counters: dict[str, Ratio] = field(default_factory=dict)
    inputs: set[Expr] = field(default_factory=set)

    def input_of(self, body: Body) -> Expr | None:
        """Runs the body. Gives the expression of its value, if it has just one and all else is modelled."""
        try:
            self._run(body)
        except Unknown:
            return None
        return self.inputs.pop() if len(self.inputs) == 1 and not names((*self.inputs,)) & assigned(body) else None

    def _involves(self, tree: Node) -> bool:
        """The counter counts as state only where it is not part of a subscript."""
        counts = not has_loads(tree) and not names(tree).isdisjoint(self.counters)
        return counts or not names(tree).isdisjoint(self.state)

    def _run(self, body: Body) -> None:
        subscripts = names(tuple(find(body, Index)))
        for statement in body:
            match statement:
                case Declare(_, name, Expr() as value) if self._involves(value) and name not in subscripts:
                    self.state[name] = self._converted(value, Name(name))
                case _ if not names(statement) & self.state.keys():
                    continue
                case Evaluate(Assign(op, Name(name) as target, value)) if name in self.state:
                    self.state[name] = self._converted(stored_value(op, target, value), target)
                case If(test, then, otherwise) if all(names(s) & self.state.keys() for s in (*then, *otherwise)):
                    self._run(then if self._holds(test) else otherwise)
                case _:
                    raise Unknown

    def _converted(self, value: Expr, like: Expr) -> Ratio:
        type = self.scope.type_of(like)
        if type not in (FLOAT, DOUBLE) and not (self.scope.are_integers(value, like) and (size_of(type) or 0) >= 4):
            raise Unknown
        return self._of(value)

    def _holds(self, test: Expr) -> bool:
        if isinstance(test, Binary) and test.op in ("<", "<=", ">", ">="):
            left, right = self._of(test.left), self._of(test.right)
            if left.equals(right):
                return test.op.endswith("=")
            if self.positive and any(map(self.positive.equals, (left - right, right - left))):
                return self.positive.equals(left - right) == (test.op[0] == ">")
        raise Unknown

    def _of(self, expr: Expr) -> Ratio:
        match expr:
            case Literal() if (value := evaluate(expr)) is not None:
                return Ratio(*map(Poly.of, value.as_integer_ratio()))
            case _ if not self._involves(expr):
                self.inputs.add(expr)
                return self.value
            case Name(name):
                return (self.state | self.counters)[name]
            case Cast(_, operand):
                return self._converted(operand, expr)
            case Unary("-", operand):
                return Ratio(ZERO) - self._of(operand)
            case Conditional(test, then, otherwise):
                return self._of(then if self._holds(test) else otherwise)
            case Binary(op, left, right) if op in _ARITHMETIC and not (op == "/" and self.scope.are_integers(expr)):
                return _ARITHMETIC[op](self._of(left), self._of(right))
            case Call(function, (a, b)) if function in _MAXIMA:
                return self._of(a if self._holds(Binary(">", a, b)) else b)
            case Call(function, (power,)) if function in EXPONENTIALS:
                return self._of(power).exp()
            case Call("fmaf", (a, b, c)):
                return self._of(a) * self._of(b) + self._of(c)
        raise Unknown

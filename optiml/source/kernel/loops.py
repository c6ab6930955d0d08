"""Counted loops, and statements that fold a value into an accumulator."""

from dataclasses import dataclass
from typing import Literal

from optiml.source.ctype import DOUBLE, SIZE, UNSIGNED, is_integer
from optiml.source.kernel.poly import Poly
from optiml.source.kernel.scope import Scope
from optiml.source.kernel.tidy import own_jumps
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
    For,
    If,
    Name,
    Stmt,
    Type,
    Unary,
    number,
)
from optiml.source.trees import assigned, chain, has_stores, names, operands, walk

MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "!=": "!=", "==": "=="}
_EXTREMA = {name: name.strip("_hf") for name in ("max", "min", "fmax", "fmin", "fmaxf", "fminf", "__hmax", "__hmin")}


@dataclass(frozen=True)
class Counted:
    """`for (type counter = start; counter < stop; counter += step)`, or with `>` and a negative step.

    Nothing in the body changes the counter or a variable of the bounds, or leaves the loop early. The bounds may
    hold loads; whether the body stores to those buffers is for the caller to check.
    """

    loop: For
    counter: str
    type: Type
    start: Expr
    stop: Expr  # excluded
    step: Poly

    @property
    def body(self) -> Body:
        return self.loop.body

    def trips(self, scope: Scope) -> Poly | None:
        """The number of trips where it is not negative, if the step divides the range."""
        return (scope.form(self.stop) - scope.form(self.start)).divided(self.step)


def counted(statement: Stmt, scope: Scope) -> Counted | None:
    match statement:
        case For(
            (Declare(type, counter, Expr() as start),),
            Binary(op, left, right),
            (Assign("+=" | "-=" as direction, Name(stepped), amount),),
            body,
        ) if stepped == counter and op in MIRRORED and is_integer(scope.type_of(Name(counter))):
            op, bound = (op, right) if left == Name(counter) else (MIRRORED[op], left)
            step = scope.form(amount) * (1 if direction == "+=" else -1)
            falls = direction == "-=" if step.constant is None else step.constant < 0
            op = ("<" if step.constant == 1 else ">" if step.constant == -1 else op) if op == "!=" else op
            header = (bound, amount)
            if Name(counter) not in (left, right) or op[0] != "<>"[falls] or not is_integer(scope.type_of(bound)):
                return None
            if counter in names(header) or assigned(body) & (names(header) | {counter}):
                return None
            if any(jump.kind != "continue" for jump in own_jumps(body)) or not scope.is_pure(header, loads=True):
                return None
            stop = Binary("-" if falls else "+", bound, number(1)) if op.endswith("=") else bound
            return Counted(statement, counter, type, start, stop, step)
    return None


@dataclass(frozen=True)
class Update:
    """`target = target op value`, where the value does not mention the target."""

    target: Expr
    op: str  # + * & | ^ max min
    value: Expr
    # Of an extreme that is spelled as a comparison, which fails on a NaN: the side that then stays. fmax drops a NaN.
    on_nan: Literal["", "target", "value"] = ""


def as_update(statement: Stmt, scope: Scope | None = None) -> Update | None:
    """Read `x += e`, `x -= e`, `x = a + x + b`, `x = fmaf(a, b, x)`, `x = max(x, e)` and `if (e > x) x = e`.

    To print the value, give the scope: it then has casts for the conversions that the statement implied.
    """
    update = None
    match statement:
        case Evaluate(Assign("+=" | "*=" | "&=" | "|=" | "^=" as op, target, value)):
            update = Update(target, op[0], value)
        case Evaluate(Assign("-=", target, value)):
            if scope and scope.type_of(Unary("-", value)) in (UNSIGNED, SIZE):  # its negative would wrap round
                value = _converted(value, scope.type_of(Binary("-", target, value)), scope)
            update = Update(target, "+", Unary("-", value))
        case Evaluate(Assign("=", target, value)):
            update = _folded(target, value, scope)
        case If(test, (Evaluate(Assign("=", target, value)),), ()):
            update = _chosen(target, test, value, target)
    return update if update and not any(node == update.target for node in walk(update.value)) else None


def _converted(value: Expr, type: Type | None, scope: Scope | None) -> Expr:
    return Cast(type, value) if scope and type and scope.type_of(value) != type else value


def _folded(target: Expr, value: Expr, scope: Scope | None) -> Update | None:
    match value:
        case Binary("+" | "*" as op) if (parts := operands(value, op)).count(target) == 1:
            others = [part for part in parts if part != target]
            if scope and len(others) > 1 and scope.type_of(chain(op, others[:2])) != scope.type_of(value):
                others = [_converted(part, scope.type_of(value), scope) for part in others]
            return Update(target, op, chain(op, others))
        case Call("fmaf" | "fma" | "__fmaf_rn" | "__fma_rn" as function, (a, b, addend)) if addend == target:
            type = DOUBLE if function == "__fma_rn" else scope.type_of(value) if scope else None
            return Update(target, "+", Binary("*", _converted(a, type, scope), _converted(b, type, scope)))
        case Call(function, (a, b)) if target in (a, b) and (kind := _EXTREMA.get(function.rpartition("::")[2])):
            stays: Literal["target", "value"] = "target" if a == target else "value"
            return Update(target, kind, b if a == target else a, stays if function in ("std::max", "std::min") else "")
        case Conditional(test, then, otherwise) if target in (then, otherwise):
            return _chosen(target, test, then, otherwise)
    return None


def _chosen(target: Expr, test: Expr, then: Expr, otherwise: Expr) -> Update | None:
    if not isinstance(test, Binary) or test.op[0] not in "<>" or test.op not in MIRRORED:
        return None
    if (test.left, test.right) not in ((then, otherwise), (otherwise, then)):
        return None
    takes_larger = (test.op[0] == ">") == (test.left == then)
    op = "max" if takes_larger else "min"
    return Update(target, op, then, "target") if otherwise == target else Update(target, op, otherwise, "value")


@dataclass(frozen=True)
class Selection:
    """`if (value op best) { best = value; place = j; }`, among other tests."""

    best: str
    op: str
    values: dict[str, Expr]  # that each variable gets, `best` included
    other_tests: tuple[Expr, ...]


def as_selection(branch: If, scope: Scope) -> Selection | None:
    values: dict[str, Expr] = {}
    for statement in branch.then:
        match statement:
            case Evaluate(Assign("=", Name(name), value)) if not has_stores(value):
                values[name] = value
            case _:
                return None
    tests = operands(branch.test, "&&")
    for test in tests if not branch.otherwise else ():
        if isinstance(test, Binary) and test.op in ("<", "<=", ">", ">="):
            for op, value, best in ((test.op, test.left, test.right), (MIRRORED[test.op], test.right, test.left)):
                if (
                    isinstance(best, Name)
                    and values.get(best.name) == value
                    and scope.type_of(value) == scope.type_of(best)
                ):
                    return Selection(best.name, op, values, tuple(other for other in tests if other is not test))
    return None

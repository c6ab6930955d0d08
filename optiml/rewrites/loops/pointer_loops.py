"""Loops that run until a pointer reaches an end, as loops that count."""

from dataclasses import replace

from optiml.source.ctype import is_pointer
from optiml.source.kernel import Kernel, Poly, Scope, address
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.poly import LONG
from optiml.source.kernel.statements import constant, loop
from optiml.source.kernel.tidy import own_jumps, step_apart
from optiml.source.syntax import (
    Assign,
    Binary,
    Block,
    Body,
    Declare,
    Evaluate,
    Expr,
    For,
    Name,
    Node,
    Stmt,
    While,
    number,
)
from optiml.source.trees import assigned, names, transform


def with_counters(kernel: Kernel) -> Body:
    scope, taken = kernel.scope, kernel.taken | set(kernel.scope.declarations)

    def change(node: Node) -> Stmt | None:
        match node:
            case While(test, body, False) if not own_jumps(body):
                return _counting(For((), test, (), body, comments=node.comments), scope, taken)
            case For() if not own_jumps(node.body):
                return _counting(node, scope, taken)
        return None

    return transform(kernel.body, change)


def with_known_distances(kernel: Kernel) -> Body:
    """`end - row` as the size that it is. This shows only once no loop moves the pointers."""

    def change(node: Node) -> Stmt | None:
        match node:
            case Declare(type, _, Binary("-", end, start)) if type.name == LONG.name:
                if (distance := _distance(start, end, kernel.scope)) is not None:
                    return replace(node, value=distance.expr(wide=True))
        return None

    return transform(kernel.body, change)


def _distance(start: Expr, end: Expr, scope: Scope) -> Poly | None:
    """In elements, between two pointers into one buffer, if it is the same for all threads."""
    if not is_pointer(type := scope.type_of(start)):
        return None
    (buffer, first), (other, last) = address(scope, start), address(scope, end)
    if buffer != other or first is None or last is None or type != scope.type_of(Name(buffer)):
        return None
    return last - first if scope.is_uniform(last - first) else None


def _counting(statement: For, scope: Scope, taken: set[str]) -> Stmt | None:
    """`while (p != end) *q++ = *p++;` makes `end - p` trips. The pointers still move, as inductions."""
    match statement.test:
        case Binary("<" | "!=", Name(name) as pointer, end) if name in assigned(statement.body + statement.step):
            pass
        case Binary(">" | "!=", end, Name(name) as pointer):
            pass
        case _:
            return None
    if not is_pointer(type := scope.type_of(pointer)) or type != scope.type_of(end) or not scope.is_pure(end):
        return None
    trip = tuple(new for each in (*statement.body, *map(Evaluate, statement.step)) for new in step_apart(each))
    steps = [each for each in trip if name in assigned(each)]
    if steps != [Evaluate(Assign("+=", pointer, number(1)))] or names(end) & assigned(trip):
        return None
    count, offset = (claim(f"{name}_{word}", taken) for word in ("count", "offset"))
    counting = replace(loop(LONG, offset, number(0), Name(count), number(1), trip), comments=statement.comments)
    return Block((*statement.init, constant(LONG, count, Binary("-", end, pointer)), counting))

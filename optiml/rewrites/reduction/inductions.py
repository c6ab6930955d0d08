"""Pointers and indices that a loop advances by a fixed step, as functions of its counter."""

from dataclasses import replace

from optiml.source.ctype import is_integer, is_pointer, size_of
from optiml.source.kernel import ONE, Kernel, Scope, counted
from optiml.source.kernel.statements import plus, times
from optiml.source.kernel.tidy import own_jumps, step_apart
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    For,
    Index,
    Name,
    Node,
    Stmt,
    Type,
    Unary,
    number,
)
from optiml.source.trees import assigned, find, map_bodies, names, substitute, transform


def without_inductions(kernel: Kernel) -> Body | None:
    scope = kernel.scope

    def change(body: Body) -> Body:
        done: list[Stmt] = []
        for statement in body:
            is_loop = isinstance(statement, For) and not own_jumps(statement.body)
            done += _closed(statement, scope) if is_loop else (statement,)
        return tuple(done)

    body = map_bodies(kernel.body, change)
    return None if body == kernel.body else body


def _closed(statement: Stmt, scope: Scope) -> Body:
    """The loop without its inductions, and then the steps that they would have made in all."""
    assert isinstance(statement, For)
    body = tuple(new for each in (*statement.body, *map(Evaluate, statement.step[1:])) for new in step_apart(each))
    plain = replace(statement, step=statement.step[:1], body=body)
    own = counted(plain, scope)
    if own is None or own.step != ONE or not scope.is_pure((own.start, own.stop)):
        return (statement,)
    if own.counter in names(statement.step[1:]):  # those steps see the next trip's counter
        return (statement,)
    changing = assigned(plain) | {declare.name for declare in find(plain, Declare)}
    trip: Expr = Name(own.counter) if own.start == number(0) else Binary("-", Name(own.counter), own.start)
    span = own.stop if own.start == number(0) else Binary("-", own.stop, own.start)
    trips = Conditional(Binary("<", own.start, own.stop), span, number(0))
    after: list[Stmt] = []
    for at in reversed(range(len(body))):
        match plain.body[at]:
            case Evaluate(Assign("+=" | "-=" as op, Name(name) as variable, amount)):
                head, tail, type = plain.body[:at], plain.body[at + 1 :], scope.type_of(variable)
                is_index = is_pointer(type) or (is_integer(type) and is_integer(scope.type_of(amount)))
                is_fixed = scope.is_pure(amount) and not names((amount, own.start)) & changing
                is_local = name in {declare.name for declare in find(plain, Declare)}
                is_stepped_once = not is_local and name not in assigned(head + tail)
                if not (is_index and is_fixed and is_stepped_once) or (size_of(type) or 0) < 4:
                    continue
                if size_of(type) == 8 and amount != number(1):
                    amount = Cast(Type("long long"), amount)
                before, past = (
                    _advanced(variable, op, times(count, amount), scope) for count in (trip, plus(trip, number(1)))
                )
                new = substitute(head, {name: before}) + substitute(tail, {name: past})
                plain = replace(plain, body=transform(new, _as_subscript))
                after.append(Evaluate(Assign(op, variable, times(trips, amount))))
    return (plain, *after) if after else (statement,)


def _advanced(variable: Expr, op: str, distance: Expr, scope: Scope) -> Expr:
    value, type = Binary(op[0], variable, distance), scope.type_of(variable)
    return Cast(type, value) if type and is_integer(type) and scope.type_of(value) != type else value


def _as_subscript(node: Node) -> Expr | None:
    match node:
        case Unary("*", Binary("+", Name() as pointer, offset)):
            return Index(pointer, offset)
    return None

"""Pointers and indices that a loop advances by a fixed step, as functions of its counter."""

from dataclasses import replace

from optiml.source.ctype import is_integer, is_pointer, size_of
from optiml.source.kernel.loops import counted
from optiml.source.kernel.poly import ONE
from optiml.source.kernel.scope import Scope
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
from optiml.source.trees import assigned, declared_in, find, map_bodies, names, substitute, transform


def without_inductions(body: Body, scope: Scope) -> Body:
    """A variable still makes all its steps, after the loop, unless it ends there unread."""

    def change(block: Body) -> Body:
        statements = [part for statement in block for part in _with_one_counter(statement, scope)]
        done: list[Stmt] = []
        for at, statement in enumerate(statements):
            is_loop = isinstance(statement, For) and not own_jumps(statement.body)
            loop, *steps = _closed(statement, scope) if is_loop else (statement,)
            spent = {each.name for each in done if isinstance(each, Declare)} - names(tuple(statements[at + 1 :]))
            done += [loop, *(step for step in steps if not assigned(step) <= spent)]
        return block if done == list(statements) else tuple(done)

    return map_bodies(body, change)


def _with_one_counter(statement: Stmt, scope: Scope) -> Body:
    """A loop's variables that its test does not mention are declared ahead of it, if nothing else has their names."""
    if not isinstance(statement, For) or len(statement.init) < 2:
        return (statement,)
    declared, tested = [d.name for d in find(scope.body, Declare)], names(statement.test)
    own = tuple(s for s in statement.init if isinstance(s, Declare) and s.name in tested)
    others = [s for s in statement.init if isinstance(s, Declare) and declared.count(s.name) == 1 and s not in own]
    if len(own) != 1 or len(others) != len(statement.init) - 1 or own[0].name in names(tuple(others)):
        return (statement,)
    return (*(replace(other, joined=False) for other in others), replace(statement, init=own))


def _closed(statement: Stmt, scope: Scope) -> Body:
    """The loop without its inductions, and then the steps that they would have made in all."""
    assert isinstance(statement, For)
    others = tuple(step for step in statement.step if not assigned(step) & names(statement.test))
    body = tuple(new for each in (*statement.body, *map(Evaluate, others)) for new in step_apart(each))
    plain = replace(statement, step=tuple(step for step in statement.step if step not in others), body=body)
    own = counted(plain, scope)
    if own is None or own.step != ONE or not scope.is_pure((own.start, own.stop)):
        return (statement,)
    if own.counter in names(others):  # those steps see the next trip's counter
        return (statement,)
    changing = assigned(plain) | declared_in(plain)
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
                is_local = name in declared_in(plain)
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

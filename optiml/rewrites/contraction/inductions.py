"""Pointers and indices that a loop steps along, written as functions of its counter."""

from dataclasses import replace

from optiml.source.ctype import is_integer, is_pointer, size_of
from optiml.source.kernel import ZERO, Domain, Scope, counted
from optiml.source.kernel.tidy import own_jumps, step_apart
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Cast,
    Declare,
    Evaluate,
    Expr,
    For,
    Name,
    Stmt,
    Type,
    number,
)
from optiml.source.trees import assigned, find, names, substitute


def without_inductions(domain: Domain) -> Domain:
    """For the loops at the top of the body, and variables that nothing uses after them."""
    body = [part for statement in domain.body for part in _with_one_counter(statement, domain.scope)]
    for at, statement in enumerate(body):
        if isinstance(statement, For) and not own_jumps(statement.body):
            declared = {s.name for s in body[:at] if isinstance(s, Declare)} - assigned(tuple(body[:at]))
            body[at] = _closed(statement, declared - names(tuple(body[at + 1 :])), domain.scope)
    return domain if tuple(body) == domain.body else replace(domain, body=tuple(body))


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


def _closed(original: For, candidates: set[str], scope: Scope) -> For:
    own = tuple(step for step in original.step if not assigned(step) & candidates)
    steps = tuple(Evaluate(step) for step in original.step if step not in own)
    trip = tuple(part for statement in original.body for part in step_apart(statement))
    loop = counted(replace(original, step=own, body=(*trip, *steps)), scope)
    if loop is None or loop.step.constant != 1 or not scope.is_uniform(loop.start) or names(steps) & {loop.counter}:
        return original
    trips: Expr = Name(loop.counter)
    trips = trips if scope.form(loop.start) == ZERO else Binary("-", trips, loop.start)
    body = loop.body
    for name in sorted(candidates & assigned(body)):
        (at, *others), type = [n for n, s in enumerate(body) if name in assigned(s)], scope.type_of(Name(name))
        match body[at]:
            case Evaluate(Assign("+=" | "-=" as op, Name(), amount)) if (
                not others
                and (is_pointer(type) or is_integer(type))
                and is_integer(scope.type_of(amount))
                and scope.is_uniform(amount)
                and (size_of(type) or 0) >= 4
            ):
                count = Cast(Type("long long"), trips) if size_of(type) == 8 and amount != number(1) else trips
                now = Binary(op[0], Name(name), count if amount == number(1) else Binary("*", count, amount))
                later = Binary(op[0], now, amount)
                body = (*substitute(body[:at], {name: now}), *substitute(body[at + 1 :], {name: later}))
    return original if len(body) == len(loop.body) else replace(loop.loop, body=body)

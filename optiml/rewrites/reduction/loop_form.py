"""Bringing a loop into the form that lanes can share: counting up by one, with what it carries in variables."""

import itertools
from dataclasses import replace

from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.reduction.streams import element_type
from optiml.source.ctype import INT, UNSIGNED, is_number, size_of
from optiml.source.kernel import (
    MEMORY,
    ONE,
    Counted,
    Scope,
    accesses,
    as_update,
    carried_variables,
    counted,
    may_share_buffer,
)
from optiml.source.kernel.accesses import AFTER_JUMP
from optiml.source.kernel.scope import outside
from optiml.source.kernel.statements import assign, constant, loop, plus, times
from optiml.source.kernel.tidy import step_apart
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    If,
    Index,
    Name,
    Node,
    Stmt,
    Type,
    Unary,
    number,
)
from optiml.source.trees import (
    assigned,
    chain,
    declared_in,
    find,
    has_loads,
    has_stores,
    names,
    replace_where,
    substitute,
)


def prepared(own: Counted, scope: Scope, helpers: Helpers) -> Body:
    """Some declarations and then a loop, which together do what the loop did."""
    before: Body = ()
    for step in _STEPS:
        if new := step(own, scope, helpers):
            scope = scope.within(new)
            if (changed := counted(new[-1], scope)) is not None:
                before, own = before + new[:-1], changed
    return (*before, own.loop)


def _from_zero(own: Counted, scope: Scope, helpers: Helpers) -> Body | None:
    """Count the trips, where the counter steps by more than one, falls, or starts at the row's own offset."""
    start, type = scope.form(own.start), scope.typer.standard(own.type)
    span = scope.form(own.stop) - start
    is_narrow = (size_of(type) or 0) < 4
    is_offset = not scope.is_uniform(start) and scope.is_uniform(span)
    if (own.step == ONE and not is_offset and not is_narrow) or has_loads(own.start):
        return None
    if scope.type_of(own.start) != type:
        own = replace(own, start=Cast(own.type, own.start))
    advance = own.loop.step[0]
    assert isinstance(advance, Assign)
    falls = advance.op == "-=" if own.step.constant is None else own.step.constant < 0
    stride = advance.value if own.step.constant is None else number(abs(own.step.constant))
    count_type = Type("long long") if size_of(type) == 8 else INT
    exact = span.divided(own.step)
    if exact is not None and scope.is_uniform(exact) and own.step.constant is not None:
        trips = exact.expr()
    else:
        low, high = (own.stop, own.start) if falls else (own.start, own.stop)
        ahead = Binary("/", Binary("-", high if low == number(0) else Binary("-", high, low), number(1)), stride)
        some = exact.expr() if exact is not None else Cast(count_type, Binary("+", ahead, number(1)))
        trips = Conditional(Binary("<", low, high), some, number(0))
    if scope.type_of(trips) not in (INT, count_type):
        trips = Cast(count_type, trips)
    trip = Name(helpers.local(f"{own.counter}_trip"))
    moved = times(trip, stride)
    counter = constant(own.type, own.counter, Binary("-", own.start, moved) if falls else plus(own.start, moved))
    counting = loop(count_type, trip.name, number(0), trips, number(1), (counter, *own.body))
    return (replace(counting, pragma=own.loop.pragma, comments=own.loop.comments, remark=own.loop.remark),)


def _with_choice_as_branch(own: Counted, scope: Scope, helpers: Helpers) -> Body | None:
    """`at = v > best ? j : at; best = max(best, v);` as one `if`."""
    for at, (first, second) in enumerate(itertools.pairwise(own.body)):
        if (update := as_update(second)) is None or not isinstance(best := update.target, Name):
            continue
        match first:
            case Evaluate(Assign("=", Name() as where, Conditional(Binary(op, left, right) as test, new, old))):
                is_order = op in ("<", "<=", ">", ">=") and {left, right} == {best, update.value}
                kind = "max" if (op[0] == ">") == (right == best) else "min"
                if is_order and kind == update.op and old == where and where.name not in names(second):
                    sets = (assign(where, new), assign(best, update.value))
                    branch = If(test, sets, comments=first.comments + second.comments)
                    return (replace(own.loop, body=(*own.body[:at], branch, *own.body[at + 2 :])),)
    return None


def _with_best_value(own: Counted, scope: Scope, helpers: Helpers) -> Body | None:
    """`if (x[j] > x[best]) best = j` keeps `x[best]` in a variable."""
    local = declared_in(own.body)
    stores = any(access.kind != "read" for access in accesses(scope, own.body))
    for statement in own.body if not stores and own.step.constant == 1 else ():
        match statement:
            case If(Binary(_, left, right) as test, (Evaluate(Assign("=", Name(best), Name(own.counter))),), ()):
                held, value = (left, right) if best in names(left) else (right, left)
                type, plain = scope.type_of(value), outside(value, local, scope)
                if not type or not plain or names(plain) & carried_variables(own):
                    continue
                if held == substitute(plain, {own.counter: Name(best)}) and scope.is_pure(plain, loads=True):
                    name = Name(helpers.owned(f"{best}_value", statement))
                    test = replace(test, left=name) if held is left else replace(test, right=name)
                    new = replace(statement, test=test, then=(*statement.then, assign(name, value)))
                    first = Conditional(Binary("<", own.start, own.stop), held, Cast(type, number(0)))
                    body = tuple(new if old is statement else old for old in own.body)
                    return Declare(type, name.name, first), replace(own.loop, body=body)
    return None


def _with_previous_element(own: Counted, scope: Scope, helpers: Helpers) -> Body | None:
    """`y[j] = y[j - 1] + x[j]` keeps the element that the last trip stored in a variable."""
    match (*own.body[:-1], *(_as_one_store(each, scope) for each in own.body[-1:])):
        case (*head, Evaluate(Assign("=" | "+=" | "*=" as op, Index() as target, value)) as last) if own.step in (
            ONE,
            -ONE,
        ):
            found = accesses(scope, (*head, last))
        case _:
            return None
    store, local = found[-1], declared_in(own.body)
    type = element_type(helpers.kernel, store.buffer)
    stride = store.index and store.index.coefficient(own.counter)
    if not type or not store.index or not stride or not stride.terms or not scope.is_stable(store.index):
        return None
    others = [a for a in found[:-1] if may_share_buffer(a, store, helpers.kernel.facts)]
    earlier = [a for a in others if a.buffer == store.buffer and a.index == store.index - stride * own.step]
    if len(earlier) != 1 or earlier[0].loops or any(a.kind != "read" for a in others):
        return None
    has_trip = Binary("<" if own.step == ONE else ">", own.start, own.stop)
    loaded = Conditional(chain("&&", (has_trip, *earlier[0].conditions)), earlier[0].node, Cast(type, number(0)))
    if (element := outside(loaded, local, scope)) is None or store.index.names & local:
        return None
    conditions = earlier[0].conditions
    if (
        scope.depends_on(conditions) & carried_variables(own)
        or AFTER_JUMP in conditions
        or not scope.is_pure(conditions, loads=True)
    ):
        return None
    name = Name(helpers.owned("previous", own.loop))

    def use_variable(node: Node) -> Name | None:
        return name if node is earlier[0].node else None

    value = value if op == "=" else Binary(op[0], replace(target), value)  # a node is one access
    update = replace(assign(name, replace_where(value, use_variable)), comments=last.comments, remark=last.remark)
    body = (*replace_where(tuple(head), use_variable), update, assign(target, name))
    return Declare(type, name.name, substitute(element, {own.counter: own.start})), replace(own.loop, body=body)


def _as_one_store(statement: Stmt, scope: Scope) -> Stmt:
    """`if (c) y[j] = a; else y[j] = b;` with a conditional value."""
    match statement:
        case If(test, (Evaluate(Assign("=", target, a)),), (Evaluate(Assign("=", other, b)),)) if target == other:
            type = scope.type_of(target)
            if type and is_number(type) and scope.is_pure((test, target), loads=True):
                a, b = (scope.converted(each, type) for each in (a, b))
                return replace(assign(target, Conditional(test, a, b)), comments=statement.comments)
    return statement


def _with_plain_updates(own: Counted, scope: Scope, helpers: Helpers) -> Body | None:
    """`y[n++] = v` as two statements, and `s = c ? v : s + v` as a branch."""
    carried = carried_variables(own)

    def change(node: Node) -> Body | None:
        if not isinstance(node, Evaluate | Declare) or as_update(node):
            return None
        match node:
            case Evaluate(Assign("=", Name(name) as target, Conditional(test, a, b) as value)) if name in carried:
                if scope.type_of(value) == scope.type_of(target) and name not in names(test):
                    then, otherwise = (() if side == target else (assign(target, side),) for side in (a, b))
                    return (replace_where(If(test, then, otherwise, comments=node.comments), change),)
        return parts if assigned(node) & carried and len(parts := step_apart(node)) > 1 else None

    body = replace_where(own.body, change)
    return None if body is own.body else (replace(own.loop, body=body),)


def _with_atomic_counts(own: Counted, scope: Scope, helpers: Helpers) -> Body | None:
    """`counts[key[j]] += 1` as an atomic, so that trips need not know whether their keys differ."""
    found = accesses(scope, own.body)
    instead: dict[Node, Stmt] = {}
    for statement in find(own.body, Evaluate):
        update = as_update(statement, scope)
        if update and update.op == "+" and isinstance(update.target, Index) and not has_stores(update.target):
            type, store = scope.type_of(update.target), accesses(scope, (statement,))[-1]
            is_keyed = {MEMORY, own.counter} <= scope.depends_on(update.target.index)
            is_alone = sum(may_share_buffer(store, other, helpers.kernel.facts) for other in found) == 2
            is_exact = type in (INT, UNSIGNED) and scope.type_of(update.value) in (type, INT)
            if is_keyed and is_alone and is_exact and store.space == "global":
                call = Call("atomicAdd", (Unary("&", update.target), update.value))
                instead[statement] = replace(statement, expr=call)
    return (replace(own.loop, body=replace_where(own.body, instead.get)),) if instead else None


_STEPS = (
    _with_choice_as_branch,
    _with_best_value,
    _with_previous_element,
    _with_plain_updates,
    _with_atomic_counts,
    _from_zero,
)

"""Bringing a loop into the form that lanes can share: counting up by one, with what it carries in variables."""

import itertools
from dataclasses import replace

from optiml.rewrites.reduction.helpers import Helpers
from optiml.rewrites.reduction.streams import element_type, outside
from optiml.source.ctype import INT, size_of
from optiml.source.kernel import ONE, Counted, Scope, accesses, as_update, carried_variables, counted, may_share_buffer
from optiml.source.kernel.statements import assign, constant, loop, plus, times
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    For,
    If,
    Index,
    Name,
    Node,
    Type,
    number,
)
from optiml.source.trees import find, has_loads, names, replace_where, substitute


def prepared(own: Counted, scope: Scope, helpers: Helpers) -> Body:
    """Some declarations and then a loop, which together do what the loop did."""
    before: Body = ()
    for step in (_with_choice_as_branch, _with_best_value, _with_previous_element, _from_zero):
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
    return (replace(counting, comments=own.loop.comments, remark=own.loop.remark),)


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
    local = {declare.name for declare in find(own.body, Declare)}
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
    match own.body:
        case (*head, Evaluate(Assign("=" | "+=" | "*=" as op, Index() as target, value)) as last) if own.step == ONE:
            found = accesses(scope, own.body)
        case _:
            return None
    store, local = found[-1], {declare.name for declare in find(own.body, Declare)}
    type = element_type(helpers.kernel, store.buffer)
    stride = store.index and store.index.coefficient(own.counter)
    if not type or not store.index or not stride or not stride.terms or not scope.is_stable(store.index):
        return None
    others = [a for a in found[:-1] if may_share_buffer(a, store, helpers.kernel.facts)]
    earlier = [a for a in others if a.buffer == store.buffer and a.index == store.index - stride]
    if len(earlier) != 1 or earlier[0].conditions or earlier[0].loops or any(a.kind != "read" for a in others):
        return None
    if (element := outside(earlier[0].node, local, scope)) is None or store.index.names & local:
        return None
    name = Name(helpers.owned("previous", own.loop))

    def use_variable(node: Node) -> Name | None:
        return name if node is earlier[0].node else None

    value = value if op == "=" else Binary(op[0], target, value)
    update = replace(assign(name, replace_where(value, use_variable)), comments=last.comments, remark=last.remark)
    body = (*replace_where(tuple(head), use_variable), update, assign(target, name))
    first = substitute(element, {own.counter: own.start})
    start = Declare(type, name.name, Conditional(Binary("<", own.start, own.stop), first, Cast(type, number(0))))
    new: For = replace(own.loop, body=body)
    return start, new

"""Loops that run an index up to some bounds, however they spell that: with a test, a `break` or a guard."""

from dataclasses import dataclass, replace

from optiml.source.ctype import INT, common_type, is_integer, is_unsigned, size_of
from optiml.source.kernel import ONE, ZERO, Facts, Kernel, Poly, Scope, counted, negated, without_unused
from optiml.source.kernel.comparisons import extreme_of, in_order, slack
from optiml.source.kernel.forms import THREAD_INDICES
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.poly import LONG
from optiml.source.kernel.scope import outside
from optiml.source.kernel.statements import constant, loop, plus, times
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Cast,
    Conditional,
    Declare,
    Expr,
    For,
    If,
    Jump,
    Name,
    Node,
    Stmt,
    Type,
    While,
)
from optiml.source.trees import assigned, declared_in, find, names, operands, replace_where, transform

_BREAK = Jump("break")


def with_last_trips_finished(kernel: Kernel) -> Body:
    """A `break` in what is the last trip anyway as a `continue`."""
    scope = kernel.scope

    def change(node: Node) -> Stmt | None:
        own = counted(replace(node, body=()), scope) if isinstance(node, For) else None
        if not isinstance(node, For) or not own or not kernel.facts.at_most(1, own.step):
            return None
        past_last = Poly.of(own.counter) + 1 - scope.form(own.stop)

        def is_last(test: Expr) -> bool:
            if not isinstance(test, Binary) or not scope.are_integers(test.left, test.right):
                return False
            apart = scope.form(test.left) - scope.form(test.right)
            return (test.op == ">=" and apart == past_last) or (test.op == "==" and past_last in (apart, -apart))

        def finish(inner: Node) -> Node | None:
            if isinstance(inner, If) and inner.then[-1:] == (_BREAK,) and any(map(is_last, operands(inner.test, "&&"))):
                return replace(inner, then=(*inner.then[:-1], Jump("continue")))
            return inner if isinstance(inner, For | While) else None

        is_fixed = scope.is_stable(past_last) and own.counter not in assigned(node.body)
        return replace(node, body=replace_where(node.body, finish)) if is_fixed else None

    return transform(kernel.body, change)


def with_exits_in_tests(kernel: Kernel) -> Body:
    body = transform(_with_last_return_as_break(kernel.body), lambda node: with_exit_in_test(node, kernel.scope))
    return kernel.body if len(find(body, Jump)) == len(find(kernel.body, Jump)) else body


def with_exit_in_test(node: Node, scope: Scope) -> For | While | None:
    """A `break` that comes first in a trip as a part of the loop's test."""
    if not isinstance(node, For | While) or (isinstance(node, While) and node.test_last):
        return None
    head, rest = _definitions(node.body, scope)
    match rest:
        case (If(test, (Jump("break"),), stays), *others):
            test = negated(test, scope.typer)
        case (If(test, stays, (Jump("break"),)), *others):
            pass
        case _:
            return None
    if not scope.is_pure(test) or not (plain := outside(test, declared_in(head), scope)):
        return None
    is_endless = node.test is None or (scope.constant(node.test) or 0) != 0
    whole = plain if node.test is None or is_endless else Binary("&&", node.test, plain)
    new = replace(node, test=whole, body=(*head, *stays, *others))
    return with_exit_in_test(new, scope) or new


def _with_last_return_as_break(body: Body) -> Body:
    match body:
        case (*ahead, For() | While() as last) if len(find(last, For)) + len(find(last, While)) == 1:
            return (*ahead, replace_where(last, lambda node: _BREAK if node == Jump("return") else None))
    return body


def _definitions(body: Body, scope: Scope) -> tuple[Body, Body]:
    """The declarations that open the body and load nothing, and the rest."""
    is_plain = [isinstance(s, Declare) and s.name in scope.definitions and scope.is_pure(s.value) for s in body]
    count = [*is_plain, False].index(False)
    return body[:count], body[count:]


def with_counted_loops(kernel: Kernel) -> Body:
    """Each loop whose test is several bounds, or one on a function of its counter, as one that counts to a bound."""

    def change(node: Node) -> Stmt | None:
        span = (
            span_of(node, kernel.scope, kernel.facts)
            if isinstance(node, For) and not counted(node, kernel.scope)
            else None
        )
        return span.loop(kernel.scope) if span else None

    return transform(kernel.body, change)


@dataclass(frozen=True)
class Span:
    """`index` goes from `start`, by a positive `step`, for as long as it is below all `bounds`."""

    written: For
    index: str
    type: Type
    start: Poly
    step: Poly
    bounds: tuple[Poly, ...]
    body: Body

    def stop(self, scope: Scope) -> Expr:
        """A bound that subtracts is computed with a sign, and so are those that it is compared with."""
        has_sign = any(bound.subtracts for bound in self.bounds)
        bounds = [bound.expr(wide=has_sign and scope.type_of(bound.expr()) != INT) for bound in self.bounds]
        stop = bounds[0]
        for bound in bounds[1:]:
            stop = Conditional(Binary("<", stop, bound), stop, bound)
        return stop

    def loop(self, scope: Scope) -> For:
        new = loop(self.type, self.index, self.start.expr(), self.stop(scope), self.step.expr(), self.body)
        return replace(new, comments=self.written.comments, remark=self.written.remark)


def span_of(statement: For, scope: Scope, facts: Facts) -> Span | None:
    match statement:
        case For((Declare(type, counter, Expr() as start),), Expr() as test, (Assign("+=", target, amount),), body):
            header = (start, test, amount)
        case _:
            return None
    is_fixed = scope.is_pure(header) and not assigned(body) & (names(header) | {counter}) and not own_jumps(body)
    if target != Name(counter) or counter in names(amount) or not is_fixed or not is_integer(scope.type_of(target)):
        return None
    name, index = counter, Poly.of(counter)
    head, rest = _definitions(body, scope)
    local = declared_in(body)
    for declare in find(head, Declare):  # the body may know the counter only through an index that it computes
        others = tuple(each for each in body if each is not declare)
        form = scope.form(Name(declare.name)) if is_integer(scope.type_of(Name(declare.name))) else ZERO
        stride = form.coefficient(counter) or ZERO
        if counter not in names(others) and not form.names & local and facts.at_most(1, stride):
            name, type, index, body = declare.name, declare.type, form, others
            break
    stride, standard = index.coefficient(counter) or ONE, scope.type_of(Name(name))

    def bounds_of(whole: Expr) -> list[Poly] | None:
        tests = separate_bounds(whole, scope)
        if any(_may_wrap(each, counter, scope.form(start), scope) for each in tests):
            return None
        found = [_as_bound(slack(each, scope), counter, index) for each in tests]
        known = [bound for bound in found if bound and not bound.names & (local | assigned(body))]
        wraps = is_unsigned(standard) and size_of(standard) == 8 and any(bound.subtracts for bound in known)
        return known if len(known) == len(found) and not wraps else None

    bounds, step = bounds_of(test), scope.form(amount) * stride
    first = index.at({counter: scope.form(start)})
    if not bounds or first is None or (size_of(standard) or 0) < 4 or not facts.at_most(1, step):
        return None
    match rest:
        case (If(guard, then, ()),) if scope.is_pure(guard) and (more := bounds_of(guard)):
            bounds, body = bounds + more, (*body[:-1], *then)
    return Span(statement, name, type, first, step, tuple(dict.fromkeys(bounds)), without_unused(body))


def separate_bounds(test: Expr, scope: Scope) -> list[Expr]:
    """The tests that must all hold. `j < min(a, b)` is two."""
    found: list[Expr] = []
    for each in operands(test, "&&"):
        if isinstance(each, Binary) and scope.is_pure(each) and slack(each, scope):
            small, large = in_order(each)
            bounds = extreme_of("min", large, scope)
            found += [Binary(each.op.replace(">", "<"), small, bound) for bound in bounds] if bounds[1:] else [each]
        else:
            found.append(each)
    return found


def _may_wrap(test: Expr, counter: str, start: Poly, scope: Scope) -> bool:
    """Whether it may compare a negative number as an unsigned one, as in `(unsigned)(j - 3) < 16`."""
    if not isinstance(test, Binary) or not scope.are_integers(test.left, test.right):
        return False
    parts = [node for node in find(scope.resolve(test), Expr) if is_unsigned(scope.type_of(node))]
    small, large = in_order(test)
    first = scope.form(small).at({counter: start})
    has_sign = first is None or first.subtracts or first.without(*THREAD_INDICES).constant is None
    is_unsigned_test = is_unsigned(common_type(scope.type_of(small), scope.type_of(large)))
    is_converted = any(isinstance(part, Cast) and scope.form(part).subtracts for part in parts)
    return is_converted or (is_unsigned_test and (has_sign or scope.form(large).subtracts))


def _as_bound(room: Poly | None, counter: str, index: Poly) -> Poly | None:
    """What the index is below, just when the room is positive."""
    growth, stride = room and room.coefficient(counter), index.coefficient(counter)
    if room is None or growth is None or stride is None:
        return None
    return index + room if growth == -stride else index + room * stride if growth == -ONE else None


def dealt_in_turn(statement: For, kernel: Kernel, indices: dict[str, Poly], count: Poly) -> For | None:
    """A loop of which each of `count` threads runs a share, as one whose trips they take in turn.

    `indices` are the strides of the hardware indices in a thread's number. The threads then run other trips than they
    did, so the caller must see to it that no trip knows its thread, or a variable of that thread's own.
    """
    span, scope, facts = span_of(statement, kernel.scope, kernel.facts), kernel.scope, kernel.facts
    if span is None:
        return None
    base, apart = span.start.without(*indices), span.start.coefficient(next(iter(indices))) or ZERO
    strides = [(span.start.coefficient(name), apart * stride) for name, stride in indices.items()]
    if apart == ZERO or not all(own and facts.equal(own, wanted) for own, wanted in strides):
        return None
    common = tuple(bound for bound in span.bounds if bound.names.isdisjoint(indices))
    own = [bound for bound in span.bounds if bound not in common]  # less those that lie beyond a common one
    own = [each for each in own if not any(each - span.start + base == bound for bound in common)]
    lengths = [bound - span.start for bound in own]
    if facts.equal(span.step, apart * count) and all(length.divided(span.step) for length in lengths):
        step, ends = apart, [base + length for length in lengths]
    elif span.step == ONE and len(lengths) == 1 and facts.equal(lengths[0], apart):
        step, ends = ONE, [base + apart * count]
    else:
        return None
    ends = [end for end in ends if not any(facts.at_most(bound, end) for bound in common)]
    whole = replace(span, bounds=(*common, *ends))
    if any(each.names & indices.keys() for each in (apart, *ends)):
        return None
    number = sum((Poly.of(name) * stride for name, stride in indices.items()), ZERO).widened(len(indices) > 1)
    if step == ONE:
        return replace(whole, start=base + number, step=count.widened(len(indices) > 1)).loop(scope)
    trip = Name(claim(f"{span.index}_trip", kernel.taken))
    reach = (Poly.of(whole.stop(scope)) if len(whole.bounds) > 1 else whole.bounds[0]) - base + step - 1
    index = constant(span.type, span.index, plus(base.expr(), times(trip, step.expr())))
    trips = Binary("/", reach.expr(wide=True), step.expr())
    return loop(LONG, trip.name, number.expr(), trips, count.expr(wide=True), (index, *span.body))

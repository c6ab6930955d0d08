"""The ways to see a kernel as points that each run one nest of loops, whatever its threads do."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from optiml.rewrites.contraction.tile_axes import readings
from optiml.rewrites.emit.digits import divisor_tests
from optiml.rewrites.pointwise.parallelise import check_independent_trips
from optiml.rewrites.serial.serial_domain import serial_domain
from optiml.rewrites.serial.unstage import unstaged
from optiml.source.ctype import INT, is_integer
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, ZERO, Axis, Domain, Kernel, Poly, Scope, counted, domain_of, without_unused
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.statements import constant, loop, plus
from optiml.source.syntax import Binary, Body, Call, Conditional, Expr, For, If, Index, Name, Node, number
from optiml.source.trees import chain, find, transform


def views(kernel: Kernel) -> Iterator[Domain]:
    """The plainest first. Later ones have more axes, and may need more of the launch."""
    for each in _with_more_axes(kernel):
        yield from map(_with_whole_windows, readings(each))


def _with_more_axes(kernel: Kernel) -> Iterator[Domain]:
    yield (domain := serial_points(kernel))
    yield from _with_loops_as_axes(domain)
    if _timed_division(domain.split):
        yield with_digits(serial_points(own_copy(kernel)))


def _with_loops_as_axes(domain: Domain) -> Iterator[Domain]:
    with contextlib.suppress(Declined):
        while True:
            yield (domain := check_independent_trips(domain.split))


def widest(domain: Domain) -> Domain:
    """With each loop of independent trips that is all of a point's work as an axis."""
    return [domain, *_with_loops_as_axes(domain)][-1]


def own_copy(kernel: Kernel) -> Kernel:
    """One whose needs no other rewrite shares."""
    copy = Kernel(kernel.unit, kernel.function, kernel.launches)
    copy.needs = list(kernel.needs)
    return copy


def serial_points(kernel: Kernel) -> Domain:
    """Without the kernel's own staging, and with one thread in place of those that share a sum."""
    try:
        return domain_of(unstaged(kernel))
    except Declined as refusal:
        with contextlib.suppress(Declined):
            return serial_domain(kernel)
        raise refusal


def with_digits(domain: Domain) -> Domain:
    """Also split where only the timed sizes show that a divisor goes into an axis, as groups do into channels."""
    domain = domain.split
    while found := _timed_division(domain):
        axis, divisor = found
        size, by = axis.upper.expr(), divisor.expr()
        whole = Binary("==", Binary("%", size, by), number(0))
        domain.kernel.needs += [*divisor_tests(by), Binary(">", by, number(0)), whole]
        product = replace(axis, upper=domain.scope.form(Binary("/", size, by)) * divisor)
        split = replace(domain, axes=tuple(product if each is axis else each for each in domain.axes)).split
        if len(split.axes) <= len(domain.axes):
            break
        domain = split
    return domain


def _timed_division(domain: Domain) -> tuple[Axis, Poly] | None:
    scope, facts = domain.scope, domain.kernel.facts
    divisions = [node for node in find(domain.body, Binary) if node.op in "/%" and is_integer(scope.type_of(node))]
    found = [
        (size, axis, divisor)
        for node in divisions
        for axis in domain.axes
        if axis.lower == ZERO and scope.form(node.left) == Poly.of(axis.name)
        if scope.is_size(divisor := scope.form(node.right)) and divisor != ONE
        if (size := facts.timed(divisor) or 0) > 0 and (facts.timed(axis.upper) or 1) % size == 0
    ]
    return max(found, key=lambda each: each[0])[1:] if found else None


def _with_whole_windows(domain: Domain) -> Domain:
    """A window that moves with the point, or that the edges clip, takes the same trips everywhere, under a guard."""
    scope, taken = domain.scope, domain.taken

    def bounds(bound: Expr, kind: str) -> list[Expr]:
        match scope.resolve(bound):
            case Call(function, (a, b)) if function.rpartition("::")[2] == kind:
                return bounds(a, kind) + bounds(b, kind)
            case Conditional(Binary("<" | "<=" | ">" | ">=" as op, a, b), then, otherwise) if {a, b} == {
                then,
                otherwise,
            }:
                if ((op[0] == ">") == (a == then)) == (kind == "max"):
                    return bounds(a, kind) + bounds(b, kind)
            case Binary("+", inner, offset) if offset == number(1):  # the stop of a test with <=
                return [plus(each, offset) for each in bounds(inner, kind)]
        return [bound]

    def change(node: Node) -> For | None:
        own = counted(node, scope) if isinstance(node, For) else None
        if own is None or own.step != ONE or scope.is_uniform((own.start, own.stop)):
            return None
        starts, stops = bounds(own.start, "max"), bounds(own.stop, "min")
        if any(scope.type_of(each) != INT or not scope.is_stable(scope.form(each)) for each in (*starts, *stops)):
            return None
        spans = {(a, b): size for a in starts for b in stops if scope.is_size(size := scope.form(b) - scope.form(a))}
        if not spans or scope.typer.standard(own.type) != INT:
            return None
        start, stop = min(spans, key=lambda pair: domain.kernel.facts.timed(spans[pair]) or 0)
        counter, offset = Name(own.counter), claim(f"{own.counter}_offset", taken)
        tests = [Binary(">=", counter, each) for each in starts if each != start]
        tests += [Binary("<", counter, each) for each in stops if each != stop]
        body = _without_cancelling(own.body, {own.counter: scope.form(start) + Poly.of(offset)}, scope)
        body = (If(chain("&&", tests), body, braces=True),) if tests else body
        place = constant(INT, own.counter, plus(start, Name(offset)))
        whole = loop(INT, offset, number(0), spans[start, stop].expr(), number(1), (place, *body))
        return replace(whole, comments=own.loop.comments)

    body = transform(domain.body, change)
    return domain if body is domain.body else replace(domain, body=body)


def _without_cancelling(body: Body, values: dict[str, Poly], scope: Scope) -> Body:
    """With the values put into each subscript from which an axis then drops out, as from `w[u - t]`."""

    def change(node: Node) -> Expr | None:
        if isinstance(node, Index) and (new := (old := scope.form(node.index)).at(values)):
            return replace(node, index=new.expr()) if (old.names - new.names) & scope.varying else None
        return None

    return without_unused(transform(body, change))

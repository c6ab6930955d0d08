"""Loops that take the same single steps at every point, in place of strided and triangular ones."""

from dataclasses import replace

from optiml.source.ctype import INT
from optiml.source.kernel import ONE, Counted, Domain, counted, without_unused
from optiml.source.kernel.comparisons import lowest
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.statements import constant, loop, plus, times
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Binary, Expr, For, If, Name, Node, number
from optiml.source.trees import chain, replace_where, transform


def _in_ints(statement: Node, domain: Domain) -> Counted | None:
    own = counted(statement, domain.scope) if isinstance(statement, For) else None
    is_int = own and all(domain.scope.type_of(each) == INT for each in (Name(own.counter), own.start, own.stop))
    return own if own and is_int and not own_jumps(own.body) else None


def with_unit_steps(domain: Domain) -> Domain:
    """`for (h = 0; h < n; h += 2)` counts its trips, which also stand for `h / 2`."""
    scope, taken = domain.scope, domain.taken

    def change(node: Node) -> For | None:
        own = _in_ints(node, domain)
        start, step = (scope.form(own.start).constant, own.step.constant) if own else (None, None)
        if not own or start is None or start < 0 or step is None or step < 2:
            return None
        trip, share = Name(claim(f"{own.counter}_trip", taken)), Binary("/", Name(own.counter), number(step))
        quotients: dict[Node, Expr] = {share: plus(trip, number(start // step))}
        counter = constant(INT, own.counter, plus(times(trip, number(step)), number(start)))
        trips = Binary("/", (scope.form(own.stop) - start + step - 1).expr(), number(step))
        body = without_unused((counter, *replace_where(own.body, quotients.get)))
        return replace(loop(INT, trip.name, number(0), trips, number(1), body), comments=own.loop.comments)

    body = transform(domain.body, change)
    return domain if body is domain.body else replace(domain, body=body)


def with_fixed_ends(domain: Domain) -> Domain:
    """If the last loop's ends move with the axes, it takes the trips of all points, under a guard."""
    own, scope = _in_ints(domain.body[-1], domain) if domain.body else None, domain.scope
    if not own or own.step != ONE:
        return domain
    ranges = {axis.name: (axis.lower, axis.upper - 1) for axis in domain.axes}
    start, stop, counter = scope.form(own.start), scope.form(own.stop), Name(own.counter)
    first, past = lowest(start, ranges), lowest(-stop, ranges)
    if first is None or past is None or not all(map(scope.is_size, (first, past))) or scope.is_size(stop - start):
        return domain
    ends = ((">=", own.start, first != start), ("<", own.stop, -past != stop))
    guard = chain("&&", [Binary(op, counter, end) for op, end, moves in ends if moves])
    body = (If(guard, own.body, braces=True),)
    whole = loop(INT, own.counter, first.expr(), (-past).expr(), number(1), body)
    return replace(domain, body=(*domain.body[:-1], replace(whole, comments=own.loop.comments)))

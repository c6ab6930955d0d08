"""Which accesses may touch the same location."""

import itertools
from collections.abc import Iterable, Sequence

from optiml.source.ctype import size_of
from optiml.source.kernel.accesses import UNKNOWN_BUFFER, Access, accesses
from optiml.source.kernel.facts import Facts
from optiml.source.kernel.loops import Counted, counted
from optiml.source.kernel.poly import ONE, ZERO, Poly
from optiml.source.kernel.scope import Scope
from optiml.source.syntax import Binary, Expr, number
from optiml.source.trees import assigned, chain, declared_in


def may_share_buffer(a: Access, b: Access, facts: Facts) -> bool:
    if a.buffer == b.buffer or UNKNOWN_BUFFER in (a.buffer, b.buffer):
        return True
    return a.space == b.space == "global" and facts.may_alias(a.buffer, b.buffer)


def may_change(among: Iterable[Access], loads: Iterable[Access], facts: Facts) -> bool:
    """Whether a store or an atomic among some accesses may be to the buffer of one of the loads."""
    changes = [access for access in among if access.kind != "read"]
    return any(may_share_buffer(load, change, facts) for load in loads for change in changes)


def distance(a: Access, b: Access, scope: Scope, facts: Facts) -> Poly | None:
    """a's index less b's, for equal values of all axes and counters, should their buffers be one. None if unknown."""
    if a.index is None or b.index is None or not (scope.is_stable(a.index) and scope.is_stable(b.index)):
        return None
    if a.buffer != b.buffer:
        sizes = [(size_of(access.type) or 0) / access.width for access in (a, b)]
        if not facts.coincide(a.buffer, b.buffer) or not (a.type == b.type or sizes[0] == sizes[1] != 0):
            return None
    return a.index - b.index


def may_overlap(a: Access, b: Access, scope: Scope, facts: Facts) -> bool:
    """Whether the two may touch one location, for one point and any trips of the loops around them."""
    if not may_share_buffer(a, b, facts):
        return False
    apart = distance(a, b, scope, facts)
    if apart is None or a.index is None or scope.depends_on(a.index) & scope.counters:
        return True
    if apart.constant is not None:
        return -a.width < apart.constant < b.width
    return not (scope.is_uniform(apart) and (facts.at_most(b.width, apart) or facts.at_most(a.width, -apart)))


def carried(loop: Counted, scope: Scope, facts: Facts) -> str | None:
    """Why one trip of the loop may depend on another through memory, or None. Atomics commute with each other."""
    inside = accesses(scope, (loop.loop,))
    local = declared_in(loop.body)
    start, trips = scope.form(loop.start), loop.trips(scope)
    extent = (scope.form(loop.stop) - start) * (-1 if (loop.step.constant or 1) < 0 else 1)
    for buffer in dict.fromkeys(access.buffer for access in inside if access.kind != "read"):
        if buffer in local or is_private(buffer, inside, {loop.counter: trips or extent}, scope, facts, local):
            continue
        if not _keeps_to_its_column(buffer, loop, inside, scope, facts):
            return f"one trip of the loop over `{loop.counter}` may touch an element of `{buffer}` that another changes"
    return None


def _keeps_to_its_column(buffer: str, loop: Counted, inside: list[Access], scope: Scope, facts: Facts) -> bool:
    """Whether, in any rows of a matrix, a trip touches only its own column and a pivot's, ahead of the first."""
    store = next(access for access in inside if access.buffer == buffer and access.kind != "read")
    group = [access for access in inside if may_share_buffer(access, store, facts)]
    start, local = scope.form(loop.start), declared_in(loop.body)
    if loop.step != ONE or not store.index or store.index.coefficient(loop.counter) != ONE:
        return False
    shifts: list[Poly] = []  # each must be a number of rows
    for access in group:
        apart = distance(access, store, scope, facts)
        if apart is None or access.width != 1 or (apart.names | store.index.names) & local:
            return False
        is_pivot = access.kind == "read" and apart.coefficient(loop.counter) == -ONE
        shifts.append(apart + Poly.of(loop.counter) - start + 1 if is_pivot else apart)
    columns = scope.form(loop.stop) - start + 1
    widths = {Poly.of_atom(atom) for shift in shifts for atom in shift.atoms}
    return scope.is_size(columns) and any(
        scope.is_size(width) and all(shift.divided(width) for shift in shifts) and facts.at_most(columns, width)
        for width in sorted(widths, key=str)
    )


def carried_variables(loop: Counted) -> set[str]:
    """The variables from outside the loop that it changes."""
    return assigned(loop.body) - declared_in(loop.body)


def is_private(
    buffer: str,
    among: Sequence[Access],
    extents: dict[str, Poly],
    scope: Scope,
    facts: Facts,
    local: set[str] | None = None,
) -> bool:
    """Whether no element of `buffer` that one point changes is touched by another.

    A point is a value for each variable of `extents`. `local` are the variables that change within a point or between
    points; by default, all that the scope declares.
    """
    own = [access for access in among if access.buffer == buffer and access.kind != "read"]
    group = [access for access in among if any(may_share_buffer(access, other, facts) for other in own)]
    if all(access.kind == "atomic" for access in group):
        return True
    local = set(scope.declarations) if local is None else local
    strides: dict[Poly, list[Poly]] = {}  # the extents of the inner loops that step by each stride
    outer: set[tuple[Poly | None, ...]] = set()
    offsets: list[Poly] = []
    for access in group:
        if access.index is None or distance(access, own[0], scope, facts) is None:
            return False
        rest = access.index
        for loop in reversed([counted(loop, scope) for loop in access.loops]):
            if loop and loop.counter in rest.names and loop.counter in local:
                stride, start, stop = rest.coefficient(loop.counter), scope.form(loop.start), scope.form(loop.stop)
                if stride is None or (loop.step.constant or 1) < 0 or not scope.is_uniform(stop - start):
                    return False
                strides.setdefault(stride, []).append(stop - start)
                rest = rest.without(loop.counter) + stride * start
        outer.add(tuple(rest.coefficient(name) for name in extents))
        offsets.append(rest.without(*extents))
        if offsets[-1].names & local:
            return False
    steps = outer.pop()
    if outer or None in steps or ZERO in steps:
        return False
    shifts = sorted({offset - offsets[0] for offset in offsets}, key=lambda shift: shift.offset)
    dimensions = [(step or ZERO, [extent]) for step, extent in zip(steps, extents.values(), strict=True)]
    return _never_collide([*dimensions, *strides.items()], shifts, max(access.width for access in group), facts)


def _never_collide(dimensions: list[tuple[Poly, list[Poly]]], shifts: list[Poly], width: int, facts: Facts) -> bool:
    """Whether each stride passes all that the smaller ones span, as the digits of a number do."""
    if len(dimensions) == 1 and len(shifts) == 1:
        step = dimensions[0][0]
        return facts.at_most(width, step) or facts.at_most(width, -step)

    def size(form: Poly) -> float:
        """Only the order of the digits rests on this."""
        return sum(value or 0 for value in facts.over_samples(form))

    def at_most(a: Poly, b: Poly) -> Expr:
        return Binary("<=", a.expr(), b.expr())

    digits = [(max(stride, -stride, key=size), max(extents, key=size), extents) for stride, extents in dimensions]
    tests = [at_most(each, most) for _, most, extents in digits for each in extents if each != most]
    spans = [(ONE, Poly.of(width)), *((stride, most) for stride, most, _ in digits)]
    distances = sorted({shift - min(shifts, key=size) for shift in shifts} - {ZERO}, key=size)
    tests += [Binary("==", each.expr(), number(0)) for each in distances if not size(each)]
    if apart := [each for each in distances if size(each)]:
        multiples = [(each.divided(apart[0]) or apart[0]).constant or 0 for each in apart]
        is_even = min(multiples) > 0 and all(each.divided(apart[0]) for each in apart)
        spans.append((apart[0], Poly.of(max(multiples) + 1)) if is_even else (ONE, apart[-1] + 1))
        tests += [at_most(a, b) for a, b in itertools.pairwise([ZERO, *apart])]
    reach = ONE
    for stride, extent in sorted(spans, key=lambda span: tuple(map(size, span))):
        tests.append(Binary("||", at_most(extent, ONE), at_most(reach, stride)))
        reach += stride * (extent - 1)
    empty = [at_most(extent, ZERO) for _, extent, _ in digits]
    return all(facts.holds(chain("||", [*empty, test])) for test in tests)

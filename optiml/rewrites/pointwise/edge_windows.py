"""Register windows for loads that are guarded or clamped at the edges, so that tiles there share their loads too.

If a step of a point is a few steps of a loop's counter, in the index and in its guards alike, then the thread's first
point, run through longer loops, loads just what all of its points do.
"""

import math

from optiml.rewrites.loops.short_loops import constant_range
from optiml.rewrites.pointwise.interior import interior
from optiml.rewrites.pointwise.registers import MOST_ELEMENTS, Plan
from optiml.source.ctype import INT, is_number
from optiml.source.kernel import MEMORY, Access, Domain, Poly, Scope, accesses, counted, may_change, without_unused
from optiml.source.kernel.accesses import AFTER_JUMP
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.statements import assign, constant, under, unrolled
from optiml.source.syntax import (
    COMPARISONS,
    Binary,
    Body,
    Cast,
    Conditional,
    Declare,
    Expr,
    Index,
    Name,
    Node,
    Unary,
    number,
)
from optiml.source.trees import all_of, find, head_of, names, outermost, replace_where, substitute, uncommented

_RATIOS = (1, 2, -1, 3, 4)  # the steps of a counter that one of a point may stand for


def _key(load: Access) -> object:
    return load.buffer, load.index, tuple(map(head_of, load.loops))


def needless_guards(domain: Domain) -> tuple[frozenset[object], list[Poly]]:
    """The guarded loads that a point in the middle makes anyway, such as a filter's weights, if no form is negative."""
    body, margins = interior(domain)
    scope = domain.scope.within(body)
    edged = [axis for axis in domain.axes if any(axis.name in margin.names for margin in margins)]
    varying = {MEMORY, *(axis.name for axis in edged)}
    sure = {
        _key(load)
        for load in accesses(scope, body)
        if load.index and not load.conditions and varying.isdisjoint(scope.depends_on(load.index))
        if all(constant_range(loop, scope) for loop in load.loops)
    }
    found = frozenset(sure & {_key(load) for load in domain.accesses if load.conditions and load.loops})
    middle = {a.name: a.lower + Poly.of(Binary("/", a.extent.expr(), number(2))) for a in edged}
    return found, [margin.at(middle) or margin for margin in margins] if found else []


def with_edge_windows(segment: Body, repeated: Body, scope: Scope, plan: Plan) -> tuple[Body, Body]:
    """The loads to do before all of a thread's points run the segment, and the segment on registers.

    `repeated` are the temporaries from before the segment that each point defines for itself.
    """
    own = [uncommented(each) for each in find((*repeated, *segment), Declare) if each.name in scope.definitions]
    loads: Body = ()
    registers: dict[int, Expr] = {}
    for load in accesses(scope, segment):
        tests = () if _key(load) in plan.unguarded else load.conditions
        if _is_at_an_edge(load, tests, scope, plan) and (window := _window(load, tests, tuple(own), scope, plan)):
            loads += window[0]
            registers[id(load.node)] = window[1]
    loads = under(("// What the thread's points read, each element once.",), loads)
    return loads, replace_where(segment, lambda node: registers.get(id(node)))


def _is_at_an_edge(load: Access, tests: tuple[Expr, ...], scope: Scope, plan: Plan) -> bool:
    """Whether indices alone guard or clamp it, and nothing changes what it reads."""
    if load.kind != "read" or load.space != "global" or not load.loops or not load.index or not is_number(load.type):
        return False
    if not isinstance(load.node, Index) or AFTER_JUMP in tests or not scope.is_pure((load.node, *tests), loads=True):
        return False
    is_plain = scope.depends_on((load.node.base, load.node.index, *tests)).isdisjoint({MEMORY, *scope.mutable})
    is_edged = bool(load.conditions) or load.index.at(plan.places) is None
    return is_plain and is_edged and not may_change(plan.domain.accesses, [load], plan.domain.kernel.facts)


def _window(load: Access, tests: tuple[Expr, ...], own: Body, scope: Scope, plan: Plan) -> tuple[Body, Expr] | None:
    """The statements that fill it, and the element that stands for the load."""
    assert load.index and load.type
    parts = tuple(map(scope.inline, (load.index.expr(), *tests)))
    inputs = scope.depends_on(parts)
    ranges: dict[str, range] = {}
    for statement in load.loops:
        loop, values = counted(statement, scope), constant_range(statement, scope)
        if not loop or not values or values.step != 1 or scope.type_of(Name(loop.counter)) != INT:
            return None
        ranges |= {loop.counter: values} if loop.counter in inputs else {}
    subscripts = {counter: Poly.of(counter) for counter in ranges}
    for axis, (lane, steps) in zip(plan.places, plan.lanes.items(), strict=True):
        if axis not in inputs:
            continue
        free = [counter for counter in ranges if subscripts[counter] == Poly.of(counter)]
        pairs = ((counter, ratio) for counter in free for ratio in _RATIOS if abs(ratio) <= len(ranges[counter]))
        stepped = _shifted(parts, axis, (plan.places[axis].coefficient(lane) or Poly()).offset, scope)
        if not (pair := next((each for each in pairs if _shifted(parts, *each, scope) == stepped), None)):
            return None
        (counter, ratio), values = pair, ranges[pair[0]]
        ranges[counter] = range(values.start + min(ratio, 0) * steps[-1], values.stop + max(ratio, 0) * steps[-1])
        subscripts[counter] += Poly.of(lane) * ratio
    if (
        not ranges
        or names(parts) & scope.declarations.keys() - scope.counters
        or math.prod(map(len, ranges.values())) > MOST_ELEMENTS
    ):
        return None
    name = claim(f"{load.buffer.rpartition('.')[2]}_window", plan.taken)

    def element(places: dict[str, Poly]) -> Expr:
        found: Expr = Name(name)
        for counter, values in ranges.items():
            found = Index(found, (places[counter] - values.start).expr())
        return found

    guard = all_of(tests)
    value = Conditional(guard, load.node, Cast(load.type, number(0))) if guard else load.node
    first = [
        constant(axis.type, axis.name, plan.places[axis.name].without(*plan.lanes).expr())
        for axis in plan.domain.axes
        if axis.name in plan.places
    ]
    definitions = (each for each in own if isinstance(each, Declare) and each.name in scope.depends_on((value,)))
    body = without_unused((*first, *definitions, assign(element({c: Poly.of(c) for c in ranges}), value)))
    for counter, values in reversed(ranges.items()):
        body = (unrolled(counter, values, body),)
    array = Declare(load.type, name, None, tuple(number(len(values)) for values in ranges.values()))
    return (array, *body), element(subscripts)


def _shifted(parts: tuple[Expr, ...], name: str, steps: int, scope: Scope) -> list[object]:
    """All the integers that the parts are made of or compare, some steps of a variable further on."""

    def read(node: Node) -> object:
        is_logic = isinstance(node, Binary | Unary) and node.op in (*COMPARISONS, "&&", "||", "!")
        return scope.form(node) if isinstance(node, Expr) and not is_logic else None

    return outermost(substitute(parts, {name: Binary("+", Name(name), number(steps))}), read)

"""Reading a kernel as a stencil: each point stores one element, from the elements around it in another buffer."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from optiml.rewrites.contraction.views import with_digits
from optiml.rewrites.loops.short_loops import constant_range
from optiml.rewrites.time_steps.edges import SHORTEST_AXIS, Edges, places
from optiml.source.declined import Declined
from optiml.source.evaluate import Values, evaluator
from optiml.source.kernel import (
    MEMORY,
    ONE,
    ZERO,
    Access,
    Axis,
    Domain,
    Kernel,
    Poly,
    Scope,
    accesses,
    counted,
    domain_of,
    may_share_buffer,
)
from optiml.source.kernel.facts import as_expr
from optiml.source.kernel.variants import own_copy
from optiml.source.syntax import Assign, Binary, Body, Declare, Evaluate, Expr, For, If, Index, While
from optiml.source.trees import chain, find, operands

WIDEST_REACH = 4
_NO_NEIGHBOURS = f"its loads are not those of neighbours within {WIDEST_REACH} elements"


@dataclass(frozen=True)
class Stencil:
    domain: Domain
    axes: tuple[Axis, ...]  # the contiguous one first
    source: str
    target: str
    index: Poly  # of a point's own element
    pitch: Poly | None  # of the rows, if there are two axes
    heads: tuple[Declare, ...]  # the definitions ahead of the guard
    guard: Expr  # the points that store
    reach: tuple[int, ...] = ()  # of its loads, along each axis
    overhang: int = 0  # of its loads, beyond the ends of a row

    def offsets(self, load: Access) -> tuple[Poly, ...]:
        """How far a load is from its point, along each axis."""
        assert load.index is not None
        apart = load.index - self.index
        if self.pitch is None:
            return (apart,)
        lead = Poly(self.pitch.terms[:1])
        rows = sum((Poly((term,)).divided(lead) or ZERO for term in apart.terms if term[0]), ZERO)
        rows += round(apart.offset / self.pitch.offset) if self.pitch.constant else 0
        return apart - rows * self.pitch, rows


def check_stencil(kernel: Kernel) -> Stencil:
    domain = with_digits(domain_of(own_copy(kernel)))
    scope, (heads, tests, body) = domain.scope, _guarded(domain)
    stores = [access for access in domain.accesses if access.kind != "read" and access.space != "local"]
    if len({(a.buffer, a.index, a.kind) for a in stores}) != 1 or not always_stores(body, stores[0].buffer, scope):
        raise Declined("its points do not each store one element")
    store, index = stores[0], stores[0].index or ZERO
    lane, *others = sorted(domain.axes, key=lambda axis: index.coefficient(axis.name) != ONE)
    pitch = (index.coefficient(others[0].name) or ZERO) if others else None
    sizes = (index.without(*scope.varying), pitch or ONE)
    if len(others) > 1 or index.coefficient(lane.name) != ONE or pitch == ZERO or not all(map(scope.is_size, sizes)):
        raise Declined("its points are not the elements of a line or a plane")
    _check_data_steers_nothing(domain)
    shared = [a for a in domain.accesses if a.kind == "read" and a.space == "global"]
    loads = [read for read in shared if _is_source(read, store, kernel)]
    if len({load.buffer for load in loads}) != 1:
        raise Declined("no buffer that it reads is one that it wrote", "host_code")
    for read in shared:
        if may_share_buffer(read, store, kernel.facts) and read not in loads:
            raise Declined(f"`{read.buffer}` may be the buffer that it stores to", "dependence")
    if any(
        not isinstance(a.node, Index) or (a.type, a.width, a.member) != (store.type, 1, None) for a in loads + stores
    ):
        raise Declined("it does not move whole elements by subscripts")
    guard = chain("&&", tests)
    return _with_reach(
        Stencil(domain, (lane, *others), loads[0].buffer, store.buffer, index, pitch, heads, guard), loads
    )


def _check_data_steers_nothing(domain: Domain) -> None:
    """The cells at a tile's rim go stale, and must then decide neither what is touched nor how long a loop runs."""
    scope = domain.scope
    for access in domain.accesses:
        is_steered = access.kind == "read" and MEMORY in scope.depends_on(access.conditions)
        if is_steered or access.index is None or not scope.is_stable(access.index):
            raise Declined("what it loads depends on data", "dependence")
    if find(domain.body, While) or not all(constant_range(loop, scope) for loop in find(domain.body, For)):
        raise Declined("it has a loop whose trips are not constant", "loop")


def _is_source(read: Access, store: Access, kernel: Kernel) -> bool:
    """Whether some launch reads it from where another stores, and none from where itself does."""
    given = [(site.arguments.get(read.buffer), site.arguments.get(store.buffer)) for site in kernel.launches]
    return any(a and a == b for a, _ in given for _, b in given) and all(a != b for a, b in given)


def _guarded(domain: Domain) -> tuple[tuple[Declare, ...], list[Expr], Body]:
    """The definitions ahead of the branches around all of the work, all tests with the axes' bounds, and that work."""
    scope, body, heads = domain.scope, domain.body, list[Declare]()
    tests: list[Expr] = [
        Binary(op, as_expr(a.name), domain.spell(size))
        for a in domain.axes
        for op, size in ((">=", a.lower), ("<", a.upper))
    ]
    while body and isinstance(last := body[-1], If) and not last.otherwise and scope.is_pure(scope.inline(last.test)):
        if not all(
            isinstance(s, Declare) and s.name in scope.definitions and scope.is_pure(s.value) for s in body[:-1]
        ):
            break
        heads, tests, body = heads + find(body[:-1], Declare), tests + operands(last.test, "&&"), last.then
    return tuple(heads), tests, body


def always_stores(body: Body, buffer: str, scope: Scope) -> bool:
    """Whether every way through it ends in a store to the buffer."""
    match body[-1] if body else None:
        case Evaluate(Assign("=", Index())) as last:
            return accesses(scope, (last,))[-1].buffer == buffer
        case If(_, then, otherwise):
            return always_stores(then, buffer, scope) and always_stores(otherwise, buffer, scope)
    return False


def _with_reach(stencil: Stencil, loads: list[Access]) -> Stencil:
    facts, reach, overhang = stencil.domain.kernel.facts, [0] * len(stencil.axes), 0
    bounds = [(facts.over_samples(axis.lower), facts.over_samples(axis.upper)) for axis in stencil.axes]
    boxes = ([range(int(a[at] or 0), int(b[at] or 0)) for a, b in bounds] for at in range(len(facts.samples)))
    roomy = (pair for pair in zip(facts.samples, boxes, strict=True) if min(map(len, pair[1])) >= SHORTEST_AXIS)
    if (found := next(roomy, None)) is None:
        raise Declined("its field is too small for a tile", "no_gain")
    sizes, box = found
    for load in loads:
        for column, apart in _tried(stencil, load, sizes, box):
            reach = [max(most, abs(each)) for most, each in zip(reach, apart, strict=True)]
            overhang = max(overhang, box[0][0] - column - apart[0], column + apart[0] - box[0][-1])
    if not 0 < max(reach) <= WIDEST_REACH:
        raise Declined(_NO_NEIGHBOURS)
    return replace(stencil, reach=tuple(reach), overhang=overhang)


def _tried(stencil: Stencil, load: Access, sizes: Values, box: list[range]) -> Iterator[tuple[int, list[int]]]:
    """For each point that may make the load: its column, and the load's offsets."""
    scope, offsets = stencil.domain.scope, stencil.offsets(load)
    trips = {
        loop.counter: constant_range(each, scope) or range(1) for each in load.loops if (loop := counted(each, scope))
    }
    edges = Edges(scope, stencil.axes, trips)
    if not all(map(edges.bound, offsets)):
        raise Declined(_NO_NEIGHBOURS)
    tests = [test for each in load.conditions for test in operands(scope.resolve(each), "&&")]
    checks = [evaluator(test) for test in tests if edges.decide(test)]
    measures = [evaluator(scope.resolve(offset.narrow_expr())) for offset in offsets]
    variables = (*(axis.name for axis in stencil.axes), *trips)
    for values in itertools.product(*map(places, box), *trips.values()):
        point = {**sizes, **dict(zip(variables, values, strict=True))}
        if all(check(point) != 0 for check in checks):
            apart = [measure(point) for measure in measures]
            yield values[0], [WIDEST_REACH + 1 if each is None else int(each) for each in apart]

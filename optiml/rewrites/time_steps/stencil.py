"""Reading a kernel as a stencil: each point stores one element, from the elements around it in another buffer."""

from dataclasses import dataclass, replace

from optiml.rewrites.contraction.views import with_digits
from optiml.rewrites.loops.short_loops import constant_range
from optiml.source.ctype import is_unsigned
from optiml.source.declined import Declined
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
from optiml.source.kernel.comparisons import is_natural
from optiml.source.kernel.facts import as_expr
from optiml.source.kernel.variants import own_copy
from optiml.source.syntax import (
    COMPARISONS,
    Assign,
    Binary,
    Body,
    Call,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Index,
    Name,
    While,
    number,
)
from optiml.source.trees import chain, children, conjuncts, find, names, operands, walk

WIDEST_REACH, SHORTEST_AXIS = 4, 24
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
    """The least reach and overhang that can be proved of every load, in a field that has room for a tile."""
    lane, reach, overhang = stencil.axes[0], [0] * len(stencil.axes), 0
    for load in loads:
        known, offsets = _known_at(load, stencil), stencil.offsets(load)
        for at, offset in enumerate(offsets):
            reach[at] = _least_bound(stencil, (offset, -offset), known, reach[at])
        column = Poly.of(lane.name) + offsets[0]
        overhang = _least_bound(stencil, (lane.lower - column, column + 1 - lane.upper), known, overhang)
    if not any(reach):
        raise Declined(_NO_NEIGHBOURS)
    return replace(stencil, reach=tuple(reach), overhang=overhang)


def _least_bound(stencil: Stencil, forms: tuple[Poly, ...], known: list[Expr], start: int) -> int:
    scope, facts, values = stencil.domain.scope, stencil.domain.kernel.facts, [form.narrow_expr() for form in forms]
    for bound in range(start, WIDEST_REACH + 1) if all(_is_signed(value, scope) for value in values) else ():
        if all(facts.proves(Binary("<=", value, number(bound)), *known) for value in values):
            return bound
    raise Declined(_NO_NEIGHBOURS)


def _known_at(load: Access, stencil: Stencil) -> list[Expr]:
    scope = stencil.domain.scope
    spans = {axis.name: (axis.lower, axis.upper - 1) for axis in stencil.axes}
    for loop in filter(None, (counted(each, scope) for each in load.loops)):
        values = constant_range(loop.loop, scope) or range(1)
        spans[loop.counter] = Poly.of(min(values)), Poly.of(max(values))
    margins = [end for name, (low, high) in spans.items() for end in (Poly.of(name) - low, high - Poly.of(name))]
    margins += [axis.extent - SHORTEST_AXIS for axis in stencil.axes]
    tests = [test for test in conjuncts(map(scope.resolve, load.conditions)) if _is_signed(test, scope)]
    return [*map(is_natural, margins), *tests]


def _is_signed(value: Expr, scope: Scope) -> bool:
    """Whether it is made of integers that stay as they are, and compares no unsigned difference."""
    compared = [node for node in walk(value) if isinstance(node, Call) or getattr(node, "op", "") in COMPARISONS]
    pairs = [[part for part in children(node) if isinstance(part, Expr)] for node in compared]
    sides = [side for pair in pairs if any(is_unsigned(scope.type_of(each)) for each in pair) for side in pair]
    may_wrap = any(scope.form(side).subtracts and names(side) & scope.varying for side in sides)
    is_fixed = scope.are_integers(*map(Name, names(value))) and names(value).isdisjoint(scope.mutable)
    return is_fixed and not may_wrap and not names(tuple(sides)) & scope.counters

"""Several points per thread: unroll-and-jam, with the points' accesses gathered into register windows.

A thread whose points are all inside the domain, away from its edges and aligned takes the fast path. Any other thread
runs the original body for each of its points, so the kernel is right for every size and every pointer.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from optiml.rewrites.loops.short_loops import constant_range, unrolled
from optiml.rewrites.loops.whole_windows import with_whole_windows
from optiml.rewrites.pointwise.edge_windows import needless_guards, with_edge_windows
from optiml.rewrites.pointwise.gathers import gathers
from optiml.rewrites.pointwise.interior import interior
from optiml.rewrites.pointwise.register_accumulator import promoted, with_registers
from optiml.rewrites.pointwise.registers import Plan
from optiml.rewrites.pointwise.windows import with_windows
from optiml.source.ctype import INT
from optiml.source.declined import Declined
from optiml.source.evaluate import evaluate
from optiml.source.kernel import (
    ONE,
    ZERO,
    Axis,
    Domain,
    Poly,
    Scope,
    accesses,
    ceil_div,
    counted,
    may_change,
    without_unused,
)
from optiml.source.kernel.comparisons import is_natural, lowest, tightest
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.normalise import distinct
from optiml.source.kernel.tidy import own_jumps
from optiml.source.parser import parse_expression
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Braces,
    Call,
    Cast,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Name,
    Node,
    Stmt,
    number,
)
from optiml.source.trees import (
    bodies,
    chain,
    declared_in,
    find,
    loops_in,
    names,
    substitute,
    transform,
    uncommented,
    with_bodies,
)

_STRIP = 8  # trips of a long innermost loop that share one window


@dataclass(frozen=True)
class Tile:
    axis: Axis
    count: int
    spacing: int = 1  # between a thread's points; with the block's width, scalar accesses stay coalesced


@dataclass(frozen=True)
class Coarsened:
    axes: list[Axis]  # in the order given, with each tiled axis replaced by one that counts its tiles
    body: Body
    is_vectorized: bool


def coarsen(
    domain: Domain, order: Sequence[Axis], tiles: Sequence[Tile], without_edges: bool, by_rows: bool = False
) -> Coarsened:
    """With `by_rows`, only the innermost loops are unrolled."""
    whole = domain if without_edges else with_whole_windows(domain)
    taken = whole.taken
    lanes = [Lane.of(tile, tile.axis is order[0], taken) for tile in reversed(tiles) if tile.count > 1]
    places = {lane.axis.name: lane.place for lane in lanes}
    multiples = {
        lane.first: lane.start + Poly.of(lane.first) * (1 if lane.spacing > 1 else lane.count) for lane in lanes
    }
    plan = Plan(domain, taken, places, {lane.counter: range(lane.count) for lane in lanes}, multiples)
    body, margins = interior(domain) if without_edges else (whole.body, [])
    body, trips = with_registers(domain, body, taken)
    margins += [count - 1 for count in trips]
    for prepare in (functools.partial(from_zero, taken=taken), functools.partial(_stripped, plan=plan)):
        body = transform(body, functools.partial(prepare, scope=domain.scope.within(body)))
        body = distinct(body, domain.scope.within(body).typer, taken, by_value=True)
    if not without_edges:
        plan.unguarded, in_the_middle = needless_guards(replace(domain, body=body))
        margins += in_the_middle
    fast = without_unused(Jammer(domain.scope.within(body), plan, lanes, by_rows).level(body, ()))
    fast = transform(fast, lambda node: () if _never_runs(node, domain.scope, plan) else None)
    tests = fast_path_tests(lanes, margins, plan)
    slow = _over_lanes(lanes, one_point(domain, [lane.axis for lane in lanes]), "unroll 1")
    slow = (replace(slow[0], comments=("// Partial tiles, edges and unaligned data: one point at a time.",)), *slow[1:])
    by_axis = {lane.axis.name: lane for lane in lanes}
    axes = [by_axis[axis.name].tiles(domain.scope) if axis.name in by_axis else axis for axis in order]
    firsts = tuple(lane.declaration(domain) for lane in reversed(lanes))
    return Coarsened(axes, (*firsts, If(chain("&&", tests), fast, slow)) if tests else fast, bool(plan.alignments))


@dataclass(frozen=True)
class Lane:
    axis: Axis
    count: int
    spacing: int
    start: Poly  # of the first tile
    tile: str  # the names of the tile's number, of its first value, and of the counter within it
    first: str
    counter: str

    @staticmethod
    def of(tile: Tile, is_contiguous: bool, taken: set[str]) -> "Lane":
        name, lower = tile.axis.name, tile.axis.lower
        start = ZERO if is_contiguous and lower.constant is not None and lower.offset >= 0 else lower
        own = [claim(hint, taken) for hint in (f"{name}_tile", f"{name}_first", f"{name}_step")]
        return Lane(tile.axis, tile.count, tile.spacing, start, *own)

    @property
    def place(self) -> Poly:
        return Poly.of(self.first) + Poly.of(self.counter) * self.spacing

    def tiles(self, scope: Scope) -> Axis:
        span, size = self.axis.upper - self.start, self.count * self.spacing
        groups = ceil_div(span, size)
        if span.atoms and scope.type_of(span.expr()) == INT:  # no overflow; an empty axis gets a tile that does nothing
            groups = Binary("+", Binary("/", (span - 1).expr(), number(size)), number(1))
        count = Poly.of(known if isinstance(known := evaluate(groups), int) else groups) * self.spacing
        return replace(self.axis, name=self.tile, lower=ZERO, upper=count)

    def declaration(self, domain: Domain) -> Declare:
        tile, spacing = Name(self.tile), number(self.spacing)
        value: Expr = Binary("*", tile, number(self.count))
        if self.spacing > 1:
            group = Binary("*", Binary("/", tile, spacing), number(self.count * self.spacing))
            value = Binary("+", group, Binary("%", tile, spacing))
        value = value if self.start == ZERO else Binary("+", value, domain.spell(self.start))
        return Declare(replace(self.axis.type, qualifiers=("const",)), self.first, value)


def one_point(domain: Domain, tiled: Sequence[Axis]) -> Body:
    """The slow path's work for a point that may lie outside. The launch ends no sooner than its slowest thread."""
    body = promoted(domain.scope, domain.body, domain.kernel.facts, domain.taken)
    return (If(replace(domain, axes=tuple(tiled)).guard(), body, braces=True),) if tiled else body


def _over_lanes(lanes: list[Lane], body: Body, pragma: str = "unroll") -> Body:
    points = [
        Declare(replace(lane.axis.type, qualifiers=("const",)), lane.axis.name, lane.place.expr()) for lane in lanes
    ]
    body = (*points, *body)
    for lane in reversed(lanes):
        body = (replace(unrolled(lane.counter, range(lane.count), body), pragma=pragma),)
    return body


def fast_path_tests(lanes: list[Lane], margins: list[Poly], plan: Plan) -> list[Expr]:
    """That all of a tile's points are inside the domain and away from its edges, and that its vectors are aligned."""
    axes = [lane.axis for lane in lanes]
    ends = [end for axis in axes for end in (Poly.of(axis.name) - axis.lower, axis.upper - Poly.of(axis.name) - 1)]
    return [*_margin_tests(plan.domain, lanes, margins + ends), *plan.tests]


def _margin_tests(domain: Domain, lanes: list[Lane], margins: list[Poly]) -> list[Expr]:
    """That no margin is negative at any of the thread's points."""
    places = {n.axis.name: (Poly.of(n.first), Poly.of(n.first) + (n.count - 1) * n.spacing) for n in lanes}
    starts = {axis.name: axis.lower for axis in domain.axes} | {lane.first: lane.start for lane in lanes}

    def is_sure(margin: Poly) -> bool:
        least = starts.get(str(margin - margin.offset), margin - margin.offset) + margin.offset
        return least.constant is not None and least.constant >= 0

    worst = tightest(lowest(margin, places) or -ONE for margin in margins)
    return [is_natural(margin) for margin in worst if not is_sure(margin)]


def from_zero(node: Node, scope: Scope, taken: set[str]) -> Stmt | None:
    """A loop over `i - r .. i + r` as one over an offset, whose trips are then the same for all points."""
    loop = counted(node, scope) if isinstance(node, For) else None
    if not loop or loop.step != ONE or not scope.form(loop.start).names & scope.varying:
        return None
    trips = loop.trips(scope)
    if trips is None or not scope.is_uniform(trips) or not scope.is_stable(scope.form(loop.start)):
        return None
    offset = claim(f"{loop.counter}_offset", taken)
    counter = Declare(replace(loop.type, qualifiers=("const",)), loop.counter, Binary("+", loop.start, Name(offset)))
    plain = unrolled(offset, range(0), (counter, *loop.body))
    return replace(plain, test=Binary("<", Name(offset), trips.expr()), pragma="", comments=loop.loop.comments)


def _stripped(node: Node, scope: Scope, plan: Plan) -> Body | None:
    """A long innermost loop as strips that can be unrolled, and a loop for what is left."""
    loop = counted(node, scope) if isinstance(node, For) else None
    if not loop or loop.step != ONE or constant_range(loop.loop, scope) or own_jumps(loop.body):
        return None
    if gathers(loop.loop, scope, plan.places):  # its trips share no window, but their loads can overlap
        return (replace(loop.loop, pragma=loop.loop.pragma or f"unroll {_STRIP // 2}"),)
    start, trips = scope.form(loop.start), loop.trips(scope) or ZERO
    is_long = scope.is_uniform(trips) and (plan.domain.kernel.facts.timed(trips) or 0) >= 2 * _STRIP
    if not is_long or not scope.is_uniform(start) or loops_in(loop.body):
        return None
    strip, step = claim(f"{loop.counter}_first", plan.taken), claim(f"{loop.counter}_step", plan.taken)
    plan.multiples[strip] = start + Poly.of(strip) * _STRIP
    rest = loop.stop if trips.divided(_STRIP) else Binary("-", loop.stop, Binary("%", trips.expr(), number(_STRIP)))
    counter = Declare(replace(loop.type, qualifiers=("const",)), loop.counter, Binary("+", Name(strip), Name(step)))
    strips = For(
        (Declare(loop.type, strip, loop.start),),
        Binary("<", Name(strip), rest),
        (Assign("+=", Name(strip), number(_STRIP)),),
        (unrolled(step, range(_STRIP), (counter, *loop.body)),),
        comments=loop.loop.comments,
    )
    tail = replace(loop.loop, init=(Declare(loop.type, loop.counter, rest),), comments=(), pragma="")
    return (strips,) if trips.divided(_STRIP) else (strips, tail)


def _never_runs(node: Node, scope: Scope, plan: Plan) -> bool:
    """Whether it is the loop for what strips leave, where vectors already need a whole number of them."""
    loop = counted(node, scope.within((node,))) if isinstance(node, For) else None
    left = {
        scope.form(Binary("%", size.expr(), number(_STRIP)))
        for size, width in plan.divisible.items()
        if width % _STRIP == 0
    }
    return loop is not None and loop.trips(scope) in left


@dataclass
class Jammer:
    scope: Scope
    plan: Plan
    lanes: list[Lane]
    by_rows: bool = False

    def level(self, body: Body, repeated: Body, arrays: dict[str, Expr] | None = None) -> Body:
        """One block for all lanes. `repeated` are outer temporaries that each part defines again for itself."""
        arrays = dict(arrays or {})
        done: list[Stmt] = []
        segment: list[Stmt] = []
        for at, statement in enumerate(body):
            if (shared := self.is_shared(statement)) and isinstance(statement, Declare):
                done.append(statement)
            elif not shared:
                segment.append(statement)
            else:
                ahead, repeated = self.part(tuple(segment), repeated, arrays, names(body[at:]))
                done += [
                    *ahead,
                    with_bodies(statement, functools.partial(self.level, repeated=repeated, arrays=arrays)),
                ]
                segment = []
        return (*done, *self.part(tuple(segment), repeated, arrays, set())[0])

    def is_shared(self, statement: Stmt) -> bool:
        """Whether all lanes can run it as one: a long loop or a branch around one, or a value that they agree on."""
        if isinstance(statement, Declare):
            return statement.name in self.scope.definitions and self.is_common(self.scope.definitions[statement.name])
        if isinstance(statement, If):
            inner = [s for side in bodies(statement).values() for s in side if not isinstance(s, Declare)]
            return self.is_common(statement.test) and any(map(self.is_shared, inner))
        loop = counted(statement, self.scope)
        if loop is None or own_jumps(loop.body):
            return False
        is_unrolled = constant_range(statement, self.scope) and not (self.by_rows and loops_in(loop.body))
        if is_unrolled and not gathers(loop.loop, self.scope, self.plan.places):
            return False
        return self.is_common(loop.start, loop.stop, *loop.loop.step, own=loop.counter)

    def is_common(self, *values: Expr, own: str = "") -> bool:
        inputs = names(values) - {own}
        variables = inputs & (set(self.scope.declarations) - self.scope.counters)
        calls = tuple(find(values, Call))
        if inputs & {*self.plan.places, *self.scope.mutable} or not self.scope.is_pure(calls, loads=True):
            return False
        if not all(self.is_shared(self.scope.declarations[name]) for name in variables):
            return False
        reads = accesses(self.scope, tuple(map(Evaluate, values)))
        return not may_change(self.plan.domain.accesses, reads, self.plan.domain.kernel.facts)

    def part(self, segment: Body, repeated: Body, arrays: dict[str, Expr], later: set[str]) -> tuple[Body, Body]:
        """A run of statements for all lanes, and the temporaries to repeat after it. Its other results go in arrays."""
        declared = [statement for statement in segment if isinstance(statement, Declare)]
        cheap = tuple(d for d in declared if d.name in self.scope.definitions and self.scope.is_pure(d.value))
        for declare in reversed(cheap):
            later = later | names(declare) if declare.name in later else later
        kept = [declare for declare in declared if declare.name in later and declare not in cheap]
        heads = []
        for declare in kept:
            known = self.scope.type_of(Name(declare.name)) if declare.type.name == "auto" else None
            type = replace(declare.type, qualifiers=declare.type.qualifiers if declare.type.pointers else (), suffix=())
            name = claim(f"{declare.name}_tile", self.plan.taken)  # later rewrites know one type for each name
            heads.append(Declare(known or type, name, None, (*(number(n.count) for n in self.lanes), *declare.dims)))
            arrays[declare.name] = parse_expression(name + "".join(f"[{n.counter}]" for n in self.lanes))
            if declare.dims and declare.value:
                raise Declined(f"the array `{declare.name}` has an initialiser, and lives across a loop")
        loads, segment, stores = with_windows(segment, {*arrays, *declared_in(repeated)}, self.scope, self.plan)
        edges, segment = with_edge_windows(segment, repeated, self.scope, self.plan)
        segment = tuple(new for statement in segment for new in _as_store(statement, {d.name for d in kept}))
        segment = transform(
            segment,
            lambda n: replace(n, pragma="unroll") if isinstance(n, For) and constant_range(n, self.scope) else None,
        )
        work = without_unused(substitute((*repeated, *segment), arrays))
        is_idle = all(isinstance(statement, Declare) for statement in work)
        looped = () if is_idle else without_unused(_over_lanes(self.lanes, work))
        return (*heads, *loads, *edges, *looped, *stores), (
            *repeated,
            *(uncommented(d) for d in cheap if d.name in later),
        )


def _as_store(statement: Stmt, arrays: set[str]) -> Body:
    if not isinstance(statement, Declare) or statement.name not in arrays:
        return (statement,)
    if statement.value is None:
        return ()
    value = (
        Cast(statement.type.bare, statement.value, style="function")
        if isinstance(statement.value, Braces)
        else statement.value
    )
    return (Evaluate(Assign("=", Name(statement.name), value), comments=statement.comments, remark=statement.remark),)

"""Running a body for several points at once, with the loops and branches that they take alike shared."""

import functools
from dataclasses import dataclass, replace

from optiml.rewrites.loops.scalar_expansion import expanded, first_value
from optiml.rewrites.loops.short_loops import constant_range
from optiml.rewrites.pointwise.edge_windows import with_edge_windows
from optiml.rewrites.pointwise.gathers import gathers
from optiml.rewrites.pointwise.registers import Plan
from optiml.rewrites.pointwise.windows import with_windows
from optiml.source.ctype import INT
from optiml.source.declined import Declined
from optiml.source.evaluate import evaluate
from optiml.source.kernel import (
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
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.statements import unrolled
from optiml.source.kernel.tidy import own_jumps
from optiml.source.parser import parse_expression
from optiml.source.syntax import Binary, Body, Call, Declare, Evaluate, Expr, For, If, Name, Stmt, number
from optiml.source.trees import (
    bodies,
    declared_in,
    find,
    loops_in,
    names,
    substitute,
    transform,
    uncommented,
    with_bodies,
)


@dataclass(frozen=True)
class Tile:
    axis: Axis
    count: int
    spacing: int = 1  # between a thread's points; with the block's width, scalar accesses stay coalesced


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


def over_lanes(lanes: list[Lane], body: Body, pragma: str = "unroll") -> Body:
    points = [
        Declare(replace(lane.axis.type, qualifiers=("const",)), lane.axis.name, lane.place.expr()) for lane in lanes
    ]
    body = (*points, *body)
    for lane in reversed(lanes):
        body = (replace(unrolled(lane.counter, range(lane.count), body), pragma=pragma),)
    return body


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
            name = claim(f"{declare.name}_tile", self.plan.taken)  # later rewrites know one type for each name
            heads.append(replace(expanded(declare, [number(lane.count) for lane in self.lanes], self.scope), name=name))
            arrays[declare.name] = parse_expression(name + "".join(f"[{n.counter}]" for n in self.lanes))
            if declare.dims and declare.value:
                raise Declined(f"the array `{declare.name}` has an initialiser, and lives across a loop")
        loads, segment, stores = with_windows(segment, {*arrays, *declared_in(repeated)}, self.scope, self.plan)
        edges, segment = with_edge_windows(segment, repeated, self.scope, self.plan)
        segment = sum((first_value(s) if isinstance(s, Declare) and s.name in arrays else (s,) for s in segment), ())
        segment = transform(
            segment,
            lambda n: replace(n, pragma="unroll") if isinstance(n, For) and constant_range(n, self.scope) else None,
        )
        work = without_unused(substitute((*repeated, *segment), arrays))
        is_idle = all(isinstance(statement, Declare) for statement in work)
        looped = () if is_idle else without_unused(over_lanes(self.lanes, work))
        return (*heads, *loads, *edges, *looped, *stores), (
            *repeated,
            *(uncommented(d) for d in cheap if d.name in later),
        )

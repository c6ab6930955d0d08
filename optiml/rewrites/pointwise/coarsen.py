"""Several points per thread: unroll-and-jam, with the points' accesses gathered into register windows.

A thread whose points are all inside the domain, away from its edges and aligned takes the fast path. Any other thread
runs the original body for each of its points, so the kernel is right for every size and every pointer.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from optiml.rewrites.loops.short_loops import constant_range
from optiml.rewrites.loops.whole_windows import with_whole_windows
from optiml.rewrites.pointwise.edge_windows import needless_guards
from optiml.rewrites.pointwise.gathers import gathers
from optiml.rewrites.pointwise.interior import interior
from optiml.rewrites.pointwise.jam import Jammer, Lane, Tile, over_lanes
from optiml.rewrites.pointwise.register_accumulator import promoted, with_registers
from optiml.rewrites.pointwise.registers import Plan
from optiml.source.kernel import ONE, ZERO, Axis, Domain, Poly, Scope, counted, without_unused
from optiml.source.kernel.comparisons import is_natural, lowest, tightest
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.normalise import distinct
from optiml.source.kernel.statements import unrolled
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Assign, Binary, Body, Declare, Expr, For, If, Name, Node, Stmt, number
from optiml.source.trees import chain, loops_in, transform

_STRIP = 8  # trips of a long innermost loop that share one window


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
    slow = over_lanes(lanes, one_point(domain, [lane.axis for lane in lanes]), "unroll 1")
    slow = (replace(slow[0], comments=("// Partial tiles, edges and unaligned data: one point at a time.",)), *slow[1:])
    by_axis = {lane.axis.name: lane for lane in lanes}
    axes = [by_axis[axis.name].tiles(domain.scope) if axis.name in by_axis else axis for axis in order]
    firsts = tuple(lane.declaration(domain) for lane in reversed(lanes))
    return Coarsened(axes, (*firsts, If(chain("&&", tests), fast, slow)) if tests else fast, bool(plan.alignments))


def one_point(domain: Domain, tiled: Sequence[Axis]) -> Body:
    """The slow path's work for a point that may lie outside. The launch ends no sooner than its slowest thread."""
    body = promoted(domain.scope, domain.body, domain.kernel.facts, domain.taken)
    return (If(replace(domain, axes=tuple(tiled)).guard(), body, braces=True),) if tiled else body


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

"""Several outputs per thread in windows, stencils and other kernels whose neighbouring points read the same data."""

import math
from dataclasses import replace

from optiml.rewrites.emit.kernel_edits import install
from optiml.rewrites.emit.threads import by_locality, point_version, timed_extent
from optiml.rewrites.loops.short_loops import LONGEST_UNROLLED
from optiml.rewrites.pointwise.coarsen import coarsen
from optiml.rewrites.pointwise.interior import interior
from optiml.rewrites.pointwise.jam import Tile
from optiml.rewrites.pointwise.specialise import small_sizes, specialised
from optiml.rewrites.pointwise.vectorize import check_not_yet_tiled
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import size_of
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, ZERO, Access, Axis, Domain, Kernel, Poly, Scope, accesses, counted, domain_of
from optiml.source.kernel.calls import is_costly, with_helpers
from optiml.source.syntax import Body, Call, Declare
from optiml.source.trees import find

_MOST_COSTLY_CALLS = 32  # of one point in a large tile


def linear_accesses(domain: Domain) -> list[Access]:
    """The global accesses, with clamps and wrap-arounds taken as the identity that they are in the interior."""
    body, _ = interior(domain)
    scope = domain.scope.within(body)
    return [_from_start(a, scope) for a in accesses(scope, body) if a.space == "global" and a.index]


def _from_start(access: Access, scope: Scope) -> Access:
    """With counters that count from their loops' starts, so that `x[k]` for k from i on is seen to move with i."""
    index = access.index
    for statement in reversed(access.loops):
        if index and (loop := counted(statement, scope)) and (start := scope.form(loop.start)).names & scope.varying:
            index = index.at({loop.counter: start + Poly.of(loop.counter)}) or index
    return replace(access, index=index)


def _slides(read: Access, axis: Axis, among: list[Access], domain: Domain) -> bool:
    """Whether the next point along the axis reads much of what this one does, under another index."""
    step = read.index and read.index.coefficient(axis.name)
    if not read.index or not step or step == ZERO:
        return False
    moves = [
        read.index.coefficient(name)
        for name in sorted(read.index.names - domain.scope.varying)
        if name not in domain.kernel.parameters
    ]
    apart = [other.index - read.index for other in among if other.buffer == read.buffer and other.index]
    ratios = [step.divided(move) for move in moves + apart if move and move != ZERO]
    ratios += [move.divided(step) for move in apart]  # a stencil may leave out its centre
    return any(ratio and 0 < abs(domain.kernel.facts.timed(ratio) or 0) <= 2 for ratio in ratios)


def _slides_along(axis: Axis, among: list[Access], domain: Domain) -> bool:
    return any(_slides(read, axis, among, domain) for read in among)


def _reuse(domain: Domain, axis: Axis, among: list[Access]) -> float:
    """Roughly how many loads a tile along the axis saves."""
    total = 0.0
    for read in [access for access in among if access.kind == "read" and access.index]:
        along = domain.axes_of(read.index or ZERO)
        share = 0.5 if _slides(read, axis, among, domain) else 1.0 if along and axis not in along else 0.0
        total += share * 8 ** len(read.loops)
    return total


def _has_near_lanes(domain: Domain, lane: Axis, among: list[Access]) -> bool:
    steps: list[Poly | None] = [
        access.index.coefficient(lane.name) for access in among if access.index and access.kind == "read"
    ]
    return all(step is None or abs(domain.kernel.facts.timed(step) or 0) <= 8 for step in steps)


def check_neighbours_share_loads(kernel: Kernel) -> tuple[Domain, list[Axis], list[Access]]:
    """The domain, its contiguous axis followed by the others that have reuse, best first, and the accesses."""
    domain = domain_of(kernel).split
    if any(access.kind == "atomic" for access in domain.accesses):
        raise Declined("it uses atomics", "atomics")
    check_not_yet_tiled(domain)
    if any(declare.dims and declare.value for declare in find(domain.body, Declare)):
        raise Declined("each point initialises an array")
    among, (lane, *others) = linear_accesses(domain), by_locality(domain)
    if not _has_near_lanes(domain, lane, among):
        raise Declined("neighbouring points read far apart", "no_gain")
    slides = any(_slides_along(axis, among, domain) for axis in domain.axes)
    if not slides and not any(read.loops for read in among):
        raise Declined("its points share no loads", "no_gain")
    scores = {axis.name: _reuse(domain, axis, among) for axis in others}
    ranked = sorted((axis for axis in others if scores[axis.name] or slides), key=lambda axis: -scores[axis.name])
    return domain, [lane, *(axis for axis in ranked if timed_extent(domain, axis) >= 4)], among


def _trips(access: Access, domain: Domain) -> int:
    loops = filter(None, (counted(statement, domain.scope) for statement in access.loops))
    return math.prod(domain.kernel.facts.timed(loop.trips(domain.scope) or ONE) or 1 for loop in loops)


def _costly_calls(body: Body, domain: Domain) -> int:
    """Of the maths library, in one point's loops once they are unrolled."""
    total = 0
    for loop in filter(None, (counted(statement, domain.scope) for statement in body)):
        trips = domain.kernel.facts.timed(loop.trips(domain.scope) or ONE) or 1
        own = sum(map(is_costly, find(with_helpers(loop.body, domain.kernel.source), Call)))
        total += trips * (_costly_calls(loop.body, domain) or own)
    return total


def options(kernel: Kernel) -> list[Option]:
    domain, axes, among = check_neighbours_share_loads(kernel)
    slides = any(_slides_along(axis, among, domain) for axis in domain.axes)
    vector = min(8, 16 // max((size_of(access.type) or 4 for access in among), default=4)) or 1
    width = timed_extent(domain, axes[0])
    # A thread at an edge holds up its warp, so tiles along the lanes pay only where few warps have one.
    whole = width % vector == 0 and axes[0].lower == ZERO and not interior(domain)[1]
    roomy = whole or width >= 256 * vector
    wishes: list[tuple[tuple[int, ...], float]]
    is_heavy = slides and _costly_calls(domain.body, domain) > _MOST_COSTLY_CALLS
    if is_heavy:  # a row of points shares what depends on the offset alone
        fits = width % vector == 0 or roomy
        wishes = [((vector,), 0.9 if fits else 0.3), ((2 * vector,), 0.7 if fits else 0.2), ((1, 2), 0.6)]
        wishes = [wish for wish in wishes if len(wish[0]) <= len(axes)]
    elif len(axes) == 1 or (width >= 256 * vector and not _reuse(domain, axes[1], among)):
        wishes = [((2 * vector,), 0.9), ((vector,), 0.7), ((2,), 0.3), ((4 * vector,), 0.3)]
    else:
        deep = next((size for size in (8, 7, 6, 5) if timed_extent(domain, axes[1]) % size == 0), 8)  # no partial tile
        narrow = (0.7, 0.9) if any(access.loops for access in among) else (0.9, 0.7)
        # The rows of a tile share nothing in a window that is too large to unroll.
        is_large = slides and any(_trips(access, domain) > LONGEST_UNROLLED for access in among)
        wishes = [
            ((vector, 4), (0.55 if is_large else 0.9) if roomy else 0.45),
            ((1, 4), 0.5 if roomy else narrow[0]),
            ((1, deep), 0.4 if roomy else narrow[1]),
        ]
        wishes += [
            ((vector, 2), (0.9 if is_large else 0.6) if roomy else 0.3),
            ((2, 8), 0.5 if roomy else 0.25),
            ((vector, 8), 0.35 * roomy),
        ]
        if len(axes) > 2 and _reuse(domain, axes[2], among) and (roomy or _slides_along(axes[2], among, domain)):
            wishes += [((1, 4, 4), 0.85), ((1, 2, 4), 0.55), ((vector, 2, 2), 0.5)]
    points, wanted = domain.timed_points or 2**30, 256 * kernel.terms.card.sm_count
    found = []
    for shape, prior in wishes:
        prior *= (1.0 if slides else 0.45) * (1.0 if points >= wanted * math.prod(shape) else 0.4)
        if prior and all(size <= timed_extent(domain, axis) for size, axis in zip(shape, axes, strict=False)):
            found.append(Option({"tile": "x".join(map(str, shape))}, round(prior, 2)))
    return sorted(found, key=lambda option: -option.prior)[: 7 if slides else 3]


def transform(kernel: Kernel, settings: Settings) -> str:
    shape = [int(size) for size in str(settings["tile"]).split("x")]
    names = [axis.name for axis in check_neighbours_share_loads(kernel)[1]]
    if len(shape) > len(names):
        raise Declined(f"only {len(names)} of its axes can be tiled", "settings")
    if sizes := small_sizes(kernel):  # a window must have a constant shape to live in registers
        kernel = specialised(kernel, sizes)
    domain = domain_of(kernel).split
    order = by_locality(domain)
    chosen = [next((axis for axis in order if axis.name == name), None) for name in names]
    tiles = [Tile(axis, size) for axis, size in zip(chosen, shape, strict=False) if axis and size > 1]
    if not tiles:
        raise Declined("the axes to tile are gone once its sizes are constants")
    # A thread at an edge holds up its warp. Beside costly functions, tests and clamps in all threads are cheaper.
    is_wide = timed_extent(domain, order[0]) >= 128 * shape[0]
    is_heavy = _costly_calls(domain.body, domain) > _MOST_COSTLY_CALLS
    coarsened = coarsen(domain, order, tiles, without_edges=is_wide and not is_heavy, by_rows=is_heavy)
    listed = " and ".join(f"{tile.count} values of {tile.axis.name}" for tile in tiles)
    note = f"Each thread takes {listed}, and loads what they share only once."
    return install(kernel, point_version(domain, coarsened.axes, coarsened.body, note, 32, 128))


REWRITE = KernelRewrite(
    name="register_tile",
    title="Compute a tile of outputs per thread",
    rationale="Neighbouring outputs read mostly the same inputs, which a thread can load once and keep in registers.",
    size="algorithm",
    relieves=("l1", "l2", "latency", "uncoalesced", "compute", "dram"),
    options=options,
    transform=transform,
)

"""Several elements per thread in a streaming kernel, moved as vectors of up to 16 bytes."""

from optiml.rewrites.emit.kernel_edits import install
from optiml.rewrites.emit.threads import by_locality, folded, point_version, timed_extent
from optiml.rewrites.loops.short_loops import constant_range
from optiml.rewrites.pointwise.coarsen import coarsen
from optiml.rewrites.pointwise.gathers import gathers, with_named_rows
from optiml.rewrites.pointwise.jam import Tile
from optiml.rewrites.pointwise.specialise import divisor_sizes, small_sizes, with_sizes
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import size_of
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, ZERO, Access, Domain, Kernel, counted, domain_of
from optiml.source.syntax import Binary, For, While, number
from optiml.source.trees import find, walk

_LARGEST_BODY = 600  # in nodes
_INT_MAX = 2**31 - 1


def check_streams(kernel: Kernel) -> None:
    """Independent points, with little work each, or with loops that only pick the rows to stream."""
    domain = domain_of(kernel)
    if any(access.kind == "atomic" for access in domain.accesses):
        raise Declined("it uses atomics", "atomics")
    long = [loop for loop in find(domain.body, For) if not constant_range(loop, domain.scope)]
    if find(domain.body, While) or (long and not _gathers_rows(domain.split)):
        raise Declined("its points run long loops", "loop")
    check_not_yet_tiled(domain)


def _gathers_rows(domain: Domain) -> bool:
    """Whether neighbouring points go through the same loaded row numbers, and read side by side in those rows."""
    domain = with_named_rows(domain)
    lane = by_locality(domain)[0]
    for loop in find(domain.body, For):
        if not gathers(loop, domain.scope, [lane.name]) or lane in domain.axes_of(loop.test or ()):
            return False
    inside, streams = [access for access in domain.accesses if access.loops], _streams(domain)
    return all(a in streams or (a.index and lane not in domain.axes_of(a.index)) for a in inside)


def _sizes_to_fix(kernel: Kernel) -> dict[str, int]:
    """The divisors of a flat index that costs more to take apart than its element costs to move."""
    axes, digits = domain_of(kernel).axes, domain_of(kernel).split.axes
    if len(axes) > 1 or len(digits) < (2 if _is_wide(domain_of(kernel)) else 3) or find(domain_of(kernel).body, For):
        return {}
    divisors = divisor_sizes(kernel)
    return divisors and small_sizes(kernel) | divisors


def _is_wide(domain: Domain) -> bool:
    return size_of(domain.scope.typer.standard(domain.axes[0].type)) == 8


def _is_one_of_a_tile(store: Access, domain: Domain) -> bool:
    """Whether a short loop takes the store through the gap between one point and the next, as in a tile's tail."""
    loops = [
        (loop, values)
        for s in store.loops
        if (loop := counted(s, domain.scope)) and (values := constant_range(s, domain.scope))
    ]
    if store.index is None or not store.conditions:
        return False
    gaps = [store.index.coefficient(axis.name) for axis in domain.axes]
    steps = [(store.index.coefficient(loop.counter) or ZERO) * len(values) for loop, values in loops]
    return any(step != ZERO and (step in gaps or None in gaps) for step in steps)


def check_not_yet_tiled(domain: Domain) -> None:
    stores = [access for access in domain.accesses if access.kind == "write" and access.space == "global"]
    if any(access.width > 1 for access in domain.accesses) or any(_is_one_of_a_tile(store, domain) for store in stores):
        raise Declined("its threads already take several elements each", "no_gain")
    if sum(1 for _ in walk(domain.body)) > _LARGEST_BODY:
        raise Declined("its body is too long to unroll", "resources")


def _streams(domain: Domain) -> list[Access]:
    """The accesses that move by a few elements from one lane to the next."""
    lane = by_locality(domain)[0].name
    steps = [(a, a.index.coefficient(lane)) for a in domain.accesses if a.index and a.space == "global"]
    return [a for a, step in steps if step and step != ZERO and abs(step.constant or 99) <= 4 and size_of(a.type)]


def _domain_for(kernel: Kernel, count: int) -> Domain:
    """Split a flat index if its rows hold whole vectors: broadcasts are then vectors too, with one division each."""
    whole, split = domain_of(kernel), domain_of(kernel).split
    fits = timed_extent(split, by_locality(split)[0]) % count == 0
    return split if fits or len(_streams(whole)) < sum(a.kind == "write" for a in _streams(split)) else whole


def options(kernel: Kernel) -> list[Option]:
    check_streams(kernel)
    domain = domain_of(kernel).split
    sizes = [size_of(access.type) or 16 for access in _streams(domain) or _streams(domain_of(kernel))]
    # A small problem needs its threads more than it needs wide accesses.
    scale = 1.0 if (domain.timed_points or 2**30) >= 2048 * kernel.terms.card.sm_count else 0.4
    reads = {(a.buffer, a.index - a.index.offset) for a in domain.accesses if a.kind == "read" and a.index}
    if len(domain.axes) > 1 and len(reads) > 2 * len({buffer for buffer, _ in reads}):
        scale /= 2  # a stencil, which gains more from a tile
    steps = [
        a.index.coefficient(by_locality(domain)[0].name) for a in _streams(domain) if a.index and a.kind == "write"
    ]
    has_gaps = any(step not in (ONE, -ONE) for step in steps)  # a vector cannot store around them
    found = [Option({"elements": 4, "threads": 256, "layout": "strided"}, (0.7 if has_gaps else 0.3) * scale)]
    if sizes and max(sizes) < 16:
        count = 16 // max(sizes)
        wishes = [(count, 256, 0.9), (2 * count, 128, 0.4 if min(sizes) < max(sizes) else 0.2), (count, 512, 0.15)]
        found += [Option({"elements": n, "threads": t, "layout": "vector"}, prior * scale) for n, t, prior in wishes]
        if _sizes_to_fix(kernel):
            scale *= 1.0 if len(domain.axes) > 2 else 0.6  # one division for each vector costs little
            found += [
                Option({"elements": n, "threads": 256, "layout": "vector", "divisors": "fixed"}, prior * scale)
                for n, prior in ((count, 1.0), (2 * count, 0.7))
            ]
    return found


def transform(kernel: Kernel, settings: Settings) -> str:
    count, size, is_vector = settings["elements"], settings["threads"], settings["layout"] == "vector"
    domain = with_named_rows(_domain_for(kernel, count)) if is_vector else domain_of(kernel)
    order = by_locality(domain)
    is_flat = len(domain_of(kernel).axes) == 1
    spacing = size if is_flat and not is_vector else 1
    tile = Tile(order[0] if is_vector or is_flat else order[1], count, spacing)
    coarsened = coarsen(domain, order, [tile], without_edges=timed_extent(domain, order[0]) >= 1024)
    sizes = _sizes_to_fix(kernel) if settings.get("divisors") == "fixed" else {}
    points = domain_of(kernel).axes[0].upper
    narrow = bool(sizes) and len(coarsened.axes) > 1 and (kernel.facts.timed(points) or 0) <= _INT_MAX
    axes, body = folded(domain, coarsened.axes, 1 if is_flat else 3, coarsened.body, narrow)
    note = f"Each thread takes {count} values of {tile.axis.name}, and loads before it stores"
    note += ", in vectors where the data is aligned." if coarsened.is_vectorized else "."
    version = point_version(domain, axes, body, note, size, size)
    fits = [Binary("<=", points.expr(wide=True), number(_INT_MAX))] if narrow and _is_wide(domain_of(kernel)) else []
    return install(kernel, with_sizes(kernel, version, sizes, *fits) if sizes else version)


REWRITE = KernelRewrite(
    name="vectorize",
    title="Move several elements per thread, as vectors",
    rationale="Wide accesses keep more bytes in flight with fewer instructions, which DRAM needs to reach its peak.",
    size="algorithm",
    relieves=("dram", "latency", "l1", "compute", "uncoalesced"),
    options=options,
    transform=transform,
)

"""Threads that each run serial code along a row of their own do so on copies in shared memory.

The copies in and out coalesce. They move only elements that the original is sure to touch, and to store.
"""

import re

from optiml.rewrites.contraction import tile_code
from optiml.rewrites.emit.kernel_edits import Version
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.emit.threads import folded
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.rewrites.staging.own_rows import Copy, Staging, at_point, copied, in_tiles, rows_in, small, with_work
from optiml.rewrites.staging.row_chunks import in_chunks
from optiml.source.declined import Declined, first_of, unless_declined
from optiml.source.kernel import Domain, Kernel, Poly, accesses, domain_of, may_change, without_unused
from optiml.source.kernel.calls import has_long_functions
from optiml.source.kernel.comparisons import is_natural, tightest
from optiml.source.kernel.facts import STATIC_SHARED_BYTES
from optiml.source.kernel.statements import THREAD, power_of_two_above
from optiml.source.printer import show_operand
from optiml.source.syntax import Body, Declare, Expr, If, number
from optiml.source.trees import all_of

_FEWEST_ROWS, _WARP, _SPARE_COLUMNS = 8, 32, 8


def _guarded_work(domain: Domain) -> tuple[Body, int]:
    """What a point does inside the guards that any thread can test for it at any time, and how many those are."""
    scope, work, depth = domain.scope, domain.body, 0
    while work and isinstance(guard := work[-1], If) and not guard.otherwise:
        tests = without_unused(with_work(domain.body, (), depth + 1))
        is_plain = all(isinstance(each, Declare) and scope.is_pure(each.value, loads=True) for each in work[:-1])
        is_changed = may_change(domain.accesses, accesses(scope, tests), domain.kernel.facts)
        if not is_plain or not scope.is_pure(guard.test, loads=True) or is_changed:
            break
        work, depth = guard.then, depth + 1
    return work, depth


def _whole(kernel: Kernel) -> Staging:
    """The tiles hold all of a row for all of its point's work, so the code may touch it in any order."""
    domain = domain_of(kernel)
    work, depth = _guarded_work(domain)
    staged = rows_in(domain, work)
    loads, stores, margins = list[Copy](), list[Copy](), list[Poly]()
    elements, pitches = dict[Expr, Expr](), dict[str, int]()
    for rows in staged:
        origin, width = rows.whole.first, rows.whole.count
        capacity = width.constant or -(-rows.timed_width // _SPARE_COLUMNS) * _SPARE_COLUMNS
        pitches[rows.buffer] = rows.pitch(capacity)
        margins.append(capacity - width)
        elements |= {each.access.node: rows.element(small(each.column - origin, domain)) for each in rows.touches}
        if rows.is_loaded:
            loads.append(Copy(rows, origin, number(0), small(width, domain)))
        if span := rows.stored:
            stores.append(Copy(rows, origin, small(span.first - origin, domain), small(span.last + 1 - origin, domain)))
    work = in_tiles(work, elements)
    text = skeleton(
        "whole_rows",
        loads=copied(domain, loads, is_back=False, depth=depth),
        point=at_point(domain, THREAD, with_work(domain.body, work, depth)),
        stores=copied(domain, stores, is_back=True, depth=depth),
    )
    return Staging(text, pitches, staged, margins)


def _trust(staging: Staging) -> float:
    """Scattered stores cost more than scattered loads, which L1 often serves."""
    return 0.8 if any(rows.stored for rows in staging.staged) else 0.7


def _whole_options(kernel: Kernel) -> list[Option]:
    """With few rows a block, some blocks copy while others compute."""
    staging = kernel.analysed(_whole)
    most = power_of_two_above(STATIC_SHARED_BYTES // staging.row_bytes + 1) // 2
    if most < _FEWEST_ROWS:
        raise Declined("its rows are too long for shared memory", "resources")
    first, trust = min(most, max(_WARP, most // 4), 128), _trust(staging) * (1 if most >= _WARP else 0.6)
    if has_long_functions(kernel.body, kernel.source):  # too few threads would be left to compute them
        trust /= 2
    shapes = ((first, 128, 1.0), (first, 256, 0.5), (2 * first, max(128, 2 * first), 0.5), (first // 2, 64, 0.4))
    return [Option({"rows": n, "threads": t}, trust * share) for n, t, share in shapes if _FEWEST_ROWS <= n <= most]


def _chunked_options(kernel: Kernel, share: float) -> list[Option]:
    """Where blocks are too few to hide each other's copies, longer chunks wait for memory less often."""
    is_few = (domain_of(kernel).timed_points or 2**30) < 8 * _WARP * kernel.terms.card.sm_count
    shapes = [(32, 256, 256), (32, 256, 128), (16, 128, 128)] if is_few else [(128, 128, 32)]
    found: list[Option] = []
    for rows, threads, chunk in [*shapes, (32, 128, 64), (64, 128, 32), (32, 128, 32)]:
        staging = in_chunks(kernel, chunk)
        is_several = any(each.timed_width > chunk for each in staging.staged)
        if is_several and rows * staging.row_bytes <= STATIC_SHARED_BYTES:
            prior = _trust(staging) * share * 0.6 ** len(found)
            found.append(Option({"rows": rows, "threads": threads, "chunk": chunk}, prior))
    return found[:3]


def options(kernel: Kernel) -> list[Option]:
    found = first_of(lambda: _whole_options(kernel), lambda: _chunked_options(kernel, 1.0))
    if found and "chunk" not in found[0].settings:
        share = 0.6 if int(found[0].settings["rows"]) >= _WARP else 1.0
        found += (unless_declined(_chunked_options, kernel, share) or [])[:2]
    return found


def _condition(margins: list[Poly]) -> Expr | None:
    sizes = [margin.widened(len(margin.atoms) > 1) for margin in margins if margin.atoms]
    return all_of(map(is_natural, tightest(sizes)))


def transform(kernel: Kernel, settings: Settings) -> str:
    domain, count, threads, chunk = domain_of(kernel), settings["rows"], settings["threads"], settings.get("chunk")
    staging = in_chunks(kernel, chunk) if chunk else kernel.analysed(_whole)
    if count > threads or count * staging.row_bytes > STATIC_SHARED_BYTES:
        raise Declined(f"{count} rows do not fit a block of {threads} threads", "settings")
    points = folded(domain, domain.axes, 1, ())[0][0].extent
    margins = [points - 1, *(each for rows in staging.staged for each in rows.margins), *staging.margins]
    lanes = max(min(_WARP, power_of_two_above(max(rows.timed_width for rows in staging.staged))), threads // count)
    prelude = without_unused(domain.prelude, set(re.findall(r"\w+", staging.text)))
    held = f"its row in shared memory, {chunk} columns at a time" if chunk else "a copy of its row in shared memory"
    version = Version(
        skeleton("staged_rows", prelude=prelude, staging=staging, points=points),
        f"Each thread works on {held}. The copies in and out coalesce.",
        grid=(f"((long long){show_operand(points.expr())} + $ROWS - 1) / $ROWS",),
        block=("$THREADS",),
        when=_condition(margins),
        suffix="staged",
        launch_bounds="$THREADS",
        preamble=skeleton("staged_rows.constants", kernel=kernel.name, lanes=lanes, **settings),
    )
    return tile_code.install_named(domain, version)


REWRITE = KernelRewrite(
    name="staged_rows",
    title="Run each thread's row in shared memory",
    rationale="Threads that each walk a row of their own touch a line for every element. Whole rows move coalesced.",
    size="algorithm",
    relieves=("uncoalesced", "l1", "l2", "dram", "latency"),
    options=options,
    transform=transform,
)

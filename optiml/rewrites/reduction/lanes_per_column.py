"""Split a thread's long strided loops over threadIdx.y, keeping the contiguous axis on threadIdx.x."""

from dataclasses import replace

from optiml.rewrites.reduction.groups import Group
from optiml.rewrites.reduction.helpers import Helpers, skeleton
from optiml.rewrites.reduction.lane_code import check_lowers
from optiml.rewrites.reduction.points import (
    blocks_for,
    first_of_block,
    may_be,
    numbered,
    timed_count,
)
from optiml.rewrites.reduction.serial import serial_domain
from optiml.rewrites.reduction.split_points import slices_for
from optiml.rewrites.reduction.sweeps import GUESSED_TRIPS, Plan, check_plan, requests
from optiml.rewrites.reduction.versions import Layout, best_options, installed, reused_streams
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import BOOL, INT
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel
from optiml.source.kernel.statements import THREAD, constant, power_of_two_above
from optiml.source.syntax import Binary, Body, Conditional, If, Jump, Name, number


def check_columns_coalesce(kernel: Kernel) -> tuple[Plan, Helpers]:
    domain = serial_domain(kernel)
    if not domain.axes:
        raise Declined("it has only one column")
    costs = {axis.name: requests(domain.body, axis.name, domain, domain.scope) for axis in domain.axes}
    best = min(domain.axes, key=lambda axis: costs[axis.name])
    domain = replace(domain, axes=(best, *(axis for axis in domain.axes if axis is not best)))
    helpers = Helpers.around(domain)
    plan, _ = check_plan(domain, helpers, lambda _: best.name)
    longest = plan.longest
    if any(sweep.carried.scans for sweep in plan.sweeps):
        raise Declined("a scan down a column would need barriers at every element")
    across, along = (
        requests((longest.loop.loop,), v, domain, longest.scope) for v in (best.name, longest.loop.counter)
    )
    if across >= along:
        raise Declined("its loops run along contiguous rows, and not down columns", "no_gain")
    card = kernel.terms.card
    if (timed_count(domain, domain.axes) or 0) > card.sm_count * card.threads_per_sm and not reused_streams(plan, 1):
        raise Declined("it has threads enough to fill the card", "no_gain")
    check_lowers(plan, Group(Helpers.around(domain), THREAD, THREAD, THREAD, THREAD))
    return plan, helpers


def options(kernel: Kernel) -> list[Option]:
    plan, _ = check_columns_coalesce(kernel)
    domain, longest, card = plan.domain, plan.longest, kernel.terms.card
    points, trips = timed_count(domain, domain.axes) or 1, longest.trips or GUESSED_TRIPS
    inputs = [longest.scope.depends_on(access.node) for access in longest.accesses]
    trust = (
        1.0 if any({axis.name for axis in domain.axes} <= found for found in inputs) else 0.4
    )  # else tiles gain more
    full = 32 * 4 // min((stream.size for stream in longest.streams), default=4)  # columns in a line
    width = max(full // 4, min(full, power_of_two_above(points // card.sm_count + 1) // (1 + (points < full * 100))))
    shapes: list[tuple[float, ...]] = []
    if streams := reused_streams(plan, 1):
        for columns, elements, prior in ((full, 16, 0.9), (full, 32, 0.8), (full // 2, 32, 0.7), (full // 4, 32, 0.6)):
            lanes = max(power_of_two_above(-(-trips // elements)), 32 // columns, 2)
            if lanes * columns <= 1024 and elements * streams <= 64:
                shapes.append((columns, lanes, -(-trips // lanes), 1, prior))
    for columns, prior in ((full, 0.95), (full // 4, 0.7)):
        if (slices := slices_for(plan, -(-points // columns), 1024 // columns, 8 * 1024 // columns, 2)) > 2:
            shapes.append((columns, 1024 // columns, 8, 0, slices, prior))
    scale = 0.6 if shapes else 1.0
    for columns, threads, packs, prior in (
        (width, 1024, 8, 0.9),
        (max(width // 2, 4), 1024, 8, 0.65),
        (width, 1024, 16, 0.6),
        (width, 256, 16, 0.6 if points > 4 * width * card.sm_count else 0.3),
        (min(2 * width, 128), 1024, 8, 0.45),
    ):
        lanes = max(min(threads // columns, power_of_two_above(trips // 16)), 32 // columns, 2)
        shapes.append((columns, lanes, min(packs, -(-trips // lanes)), 0, prior * scale))
    return best_options(("width", "lanes", "packs", "resident", "slices"), shapes, trust)


def transform(kernel: Kernel, settings: Settings) -> str:
    plan, helpers = check_columns_coalesce(kernel)
    domain = plan.domain
    names = {key: helpers.constant(f"COLUMN_{key.upper()}") for key in ("width", "lanes", "packs")}
    width, lanes = names["width"], names["lanes"]
    lane, live, column = (Name(helpers.local(hint)) for hint in ("lane", "live", "column"))
    axis, digits = numbered(domain, domain.axes, helpers.local("point"), domain.count_type)
    is_empty = Binary("<=", domain.spell(axis.upper), number(0))
    reason = "// A thread past the last column must still reach the barriers. It skips the loops and the stores."
    head: Body = (
        constant(INT, lane.name, Name("threadIdx.y")),
        constant(axis.type, column.name, Binary("+", first_of_block(domain, axis, width), THREAD)),
        *([If(is_empty, (Jump("return"),))] if may_be(domain.kernel, is_empty) else []),
        replace(constant(BOOL, live.name, Binary("<", column, domain.spell(axis.upper))), comments=(reason,)),
        axis.declare(Conditional(live, column, Binary("-", domain.spell(axis.upper), number(1)))),
        *digits,
    )
    grid, constants = blocks_for(domain, axis.upper, width), skeleton("column_constants", settings=settings, **names)
    group = Group(helpers, lane, lanes, width, live)
    layout = Layout(group, head, grid, (width, lanes), names["packs"], 1, constants, "column")
    return installed(plan, layout, settings)


REWRITE = KernelRewrite(
    name="lanes_per_column",
    title="Split each column among several threads",
    rationale="One thread for each column leaves most of the card idle, with too few loads in flight to fill the bus.",
    size="algorithm",
    relieves=("occupancy", "latency", "dram", "atomics", "uncoalesced"),
    options=options,
    transform=transform,
)

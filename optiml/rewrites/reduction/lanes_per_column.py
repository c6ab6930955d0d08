"""Split a thread's long strided loops over threadIdx.y, keeping the contiguous axis on threadIdx.x."""

from dataclasses import replace

from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.reduction.groups import Group
from optiml.rewrites.reduction.lane_code import check_lowers
from optiml.rewrites.reduction.layouts import in_columns
from optiml.rewrites.reduction.nests import nest_of
from optiml.rewrites.reduction.sweeps import GUESSED_TRIPS, Plan, check_plan, requests
from optiml.rewrites.reduction.versions import best_options, installed, reused_streams, slices_for
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel
from optiml.source.kernel.statements import THREAD, power_of_two_above


def check_columns_coalesce(kernel: Kernel) -> tuple[Plan, Helpers]:
    domain = nest_of(kernel)
    if not domain.axes:
        raise Declined("it has only one column")
    costs = {axis.name: requests(domain.body, axis.name, domain, domain.scope) for axis in domain.axes}
    best = min(domain.axes, key=lambda axis: costs[axis.name])
    domain = replace(domain, axes=(best, *(axis for axis in domain.axes if axis is not best)))
    helpers = Helpers.around(domain)
    plan, _ = check_plan(domain, helpers, lambda _: best.name)
    longest = plan.longest
    scans = [sweep for sweep in plan.sweeps if sweep.carried.scans]
    if not all(sweep.scope.is_uniform((sweep.loop.start, sweep.loop.stop)) for sweep in scans):
        raise Declined("the columns of a block would not all reach its barriers")
    if scans and (domain.timed_points or 0) > 128 * kernel.terms.card.sm_count:
        raise Declined("its columns are many, and a scan down them takes barriers at every element", "no_gain")
    across, along = (
        requests((longest.loop.loop,), v, domain, longest.scope) for v in (best.name, longest.loop.counter)
    )
    if across >= along:
        raise Declined("its loops run along contiguous rows, and not down columns", "no_gain")
    card = kernel.terms.card
    if (domain.timed_points or 0) > card.sm_count * card.threads_per_sm and not reused_streams(plan, 1):
        raise Declined("it has threads enough to fill the card", "no_gain")
    check_lowers(plan, Group(Helpers.around(domain), THREAD, THREAD, THREAD, THREAD))
    return plan, helpers


def options(kernel: Kernel) -> list[Option]:
    plan, _ = check_columns_coalesce(kernel)
    domain, longest, card = plan.domain, plan.longest, kernel.terms.card
    points, trips = domain.timed_points or 1, longest.trips or GUESSED_TRIPS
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
        if (slices := slices_for(plan, -(-points // columns), 1024 // columns, 16 * 1024 // columns, 2)) > 2:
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
    return installed(plan, in_columns(plan.domain, helpers, settings), 1, settings)


REWRITE = KernelRewrite(
    name="lanes_per_column",
    title="Split each column among several threads",
    rationale="One thread for each column leaves most of the card idle, with too few loads in flight to fill the bus.",
    size="algorithm",
    relieves=("occupancy", "latency", "dram", "atomics", "uncoalesced"),
    options=options,
    transform=transform,
)

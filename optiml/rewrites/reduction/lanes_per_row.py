"""Share a thread's serial loops over a row among a group of lanes, a warp or a block."""

import contextlib
import math
from dataclasses import replace

from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.reduction.fuse_softmax import fused
from optiml.rewrites.reduction.groups import Group
from optiml.rewrites.reduction.lane_code import check_lowers
from optiml.rewrites.reduction.layouts import in_rows
from optiml.rewrites.reduction.nests import nest_of
from optiml.rewrites.reduction.row_arrays import ROOM_BYTES, shared_bytes, with_shared_arrays
from optiml.rewrites.reduction.sweeps import Plan, check_plan, requests
from optiml.rewrites.reduction.vector_atomics import along_row, in_vectors
from optiml.rewrites.reduction.versions import (
    best_options,
    has_many_rows,
    installed,
    reused_streams,
    slices_for,
    widest_pack,
)
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.declined import Declined
from optiml.source.kernel import Domain, Kernel
from optiml.source.kernel.calls import has_long_functions
from optiml.source.kernel.statements import THREAD, power_of_two_above

_BLOCK = 128  # threads, where a row has a warp or less
_SHORTEST_SLICED = 48 * 1024  # one block gets through fewer trips in the time of another launch
_RAGGED_SHAPES = ((16, 4, 0, 0.9), (8, 4, 0, 0.7), (32, 2, 0, 0.7), (4, 4, 0, 0.5), (128, 4, 0, 0.35))


def check_loops_can_be_shared(kernel: Kernel) -> tuple[Plan, Helpers, float]:
    """The plan, and how far to trust that it is the right rewrite, from 0 to 1."""
    try:
        return _check_domain(nest_of(kernel))
    except Declined as refusal:
        with contextlib.suppress(Declined):
            return _check_domain(with_shared_arrays(nest_of(kernel)))
        raise refusal


def _check_domain(domain: Domain) -> tuple[Plan, Helpers, float]:
    kernel, helpers = domain.kernel, Helpers.around(domain)
    plan, cost = check_plan(domain, helpers, lambda sweep: sweep.loop.counter)
    check_lowers(plan, Group(Helpers.around(domain), THREAD, THREAD))
    along = min((requests(domain.body, axis.name, domain, domain.scope) / 32 for axis in domain.axes), default=cost)
    is_few = (domain.timed_points or 0) < 512 * kernel.terms.card.sm_count
    longest = plan.longest
    atomics = [access.index for access in domain.accesses if access.kind == "atomic" and access.index]
    if not is_few and any(map(domain.scope.is_uniform, atomics)):
        return plan, helpers, 0.3  # one atomic for each row is still too many
    if is_few and _is_bound_by_functions(plan):
        return plan, helpers, 1.0
    if longest.trips is None or cost <= 1.5 * along or not domain.axes:
        is_sure = _has_own_data(plan) or longest.trips is None or not domain.axes
        return plan, helpers, 1.0 if is_sure else 0.6 if is_few else 0.3
    if not is_few:
        raise Declined("its threads are many, and their accesses coalesce better than those of lanes would", "no_gain")
    return plan, helpers, 0.6 if cost <= 4 * along else 0.25


def options(kernel: Kernel) -> list[Option]:
    plan, _, trust = check_loops_can_be_shared(kernel)
    fewest = power_of_two_above(-(-_BLOCK * shared_bytes(plan.domain) // ROOM_BYTES))  # for a block's arrays to fit
    fewest = min(fewest, 64)  # more than a warp have a block of their own
    found = _shapes(plan, trust)
    return [replace(o, settings=o.settings | {"lanes": max(int(o.settings["lanes"]), fewest)}) for o in found]


def _shapes(plan: Plan, trust: float) -> list[Option]:
    keys, width, trips = ("lanes", "packs", "resident", "slices", "scalar"), widest_pack(plan), plan.longest.trips
    points = plan.domain.timed_points or 1
    if trips is None:  # a length that the launcher's loop changes is no short list, and lanes of few rows cost nothing
        is_long = plan.longest.scope.is_size(plan.longest.stop) or points <= 4 * plan.domain.kernel.terms.card.sm_count
        return best_options(keys, [*_RAGGED_SHAPES, *([(256, 2, 0, 0.95)] if is_long else [])], trust)
    count = -(-trips // width)
    if along_row(plan.longest):
        return best_options(("lanes", "packs", "resident", "scalar"), _scattering_shapes(plan, trips, width), trust)
    if _is_bound_by_functions(plan):
        return best_options(("lanes", "packs", "resident", "scalar"), _filling_shapes(plan, trips, points), trust)
    if has_many_rows(plan) and (nested := _nested_shapes(plan, count, points)):
        return best_options(keys, nested, trust)
    resident = _resident_shapes(count, width, reused_streams(plan, width))
    sliced = _sliced_shapes(plan, width, points)
    streaming = _streaming_shapes(plan, count, width)
    if sliced or (resident and (resident[0][0] < 1024 or fused(plan) is plan)):
        streaming = [(lanes, packs, 0, prior / 2) for lanes, packs, _, prior in streaming[:2]]
    return best_options(keys, [*resident, *sliced, *streaming], trust)


def _is_bound_by_functions(plan: Plan) -> bool:
    """Whether many rows take costly functions of data that they all share, so that only idle SMs hold them back."""
    longest, domain = plan.longest, plan.domain
    is_many = (domain.timed_points or 0) >= 4 * domain.kernel.terms.card.sm_count
    return is_many and not _has_own_data(plan) and has_long_functions(longest.loop.body, domain.scope.source)


def _has_own_data(plan: Plan) -> bool:
    """If not, tiling may gain more."""
    longest, axes = plan.longest, {axis.name for axis in plan.domain.axes}
    inputs = [longest.scope.depends_on(access.node) for access in longest.accesses if access.space == "global"]
    return any({*axes, longest.loop.counter} <= found for found in inputs)


def _filling_shapes(plan: Plan, trips: int, points: int) -> list[tuple[int, int, int, int, float]]:
    """Just lanes enough to fill the card. Packs would hide no latency, and copy each function's long code."""
    card = plan.domain.kernel.terms.card
    most = min(1024, max(2, power_of_two_above(trips // 8)))
    filling = power_of_two_above(card.sm_count * card.threads_per_sm // points)
    tried = ((2 * filling, 2, 0.95), (4 * filling, 1, 0.7), (filling, 4, 0.6))
    return [(min(max(lanes, 2), most), packs, 0, 1, prior) for lanes, packs, prior in tried]


def _scattering_shapes(plan: Plan, trips: int, width: int) -> list[tuple[int, int, int, int, float]]:
    """L2 takes atomics by the sector, so a request should fill its sectors: with vectors, or with an element a lane."""
    has_vectors = bool(in_vectors(plan.longest, width, plan.domain.kernel))
    shapes = []
    for scalar, prior in [(0, 0.95), (1, 0.75)] if has_vectors else [(1, 0.9)]:
        count = trips if scalar else trips // width
        widest = min(32, power_of_two_above(count))
        for lanes, share in ((widest, 1.0), (max(1, widest // 2), 0.9)):
            shapes.append((lanes, min(4, -(-count // lanes)), 0, scalar, prior * share))
    filling = _streaming_shapes(plan, trips, 1)[:1]  # for rows that are few and long
    return shapes + [(lanes, packs, 0, 1, 0.8) for lanes, packs, *_ in filling if lanes > 32]


def _sliced_shapes(plan: Plan, width: int, points: int) -> list[tuple[float, ...]]:
    """Small tiles, until there are blocks enough to fill the card.

    The passes over a short row wait for latency alone, so they do as well without packs, which need a second version.
    """
    longest, sms, trips = plan.longest, plan.domain.kernel.terms.card.sm_count, plan.longest.trips or 0
    if max(trips, requests((longest.loop.loop,), "", plan.domain, longest.scope) / 4) < _SHORTEST_SLICED:
        return []
    is_short = trips * points < 8192 * sms and not any(sweep.carried.scans for sweep in plan.sweeps)
    shapes: list[tuple[float, ...]] = []
    for widest, per_sm, own, prior in (
        (512, 4, width, 0.95),
        (1024, 2, width, 0.7),
        (512, 4, 1, 0.97 if is_short else 0.5),
    ):
        lanes = min(widest, max(64, power_of_two_above(math.isqrt(trips // own))))
        packs = min(4 if own > 1 else 8, max(1, trips * points // (own * lanes * sms * 2)))
        if (slices := slices_for(plan, points, lanes, lanes * packs * own, per_sm)) > 2:
            shapes.append((lanes, packs, 0, slices, *([1] if own < width else []), prior))
    return shapes


def _nested_shapes(plan: Plan, count: int, points: int) -> list[tuple[int, int, int, float]]:
    """Where a block for each point hardly fills the card, it takes a row of `count` packs at once, and several rows."""
    card, widest = plan.domain.kernel.terms.card, min(1024, power_of_two_above(count))
    if points * widest > 2 * card.sm_count * card.threads_per_sm or not 32 <= count <= 2 * widest:
        return []
    shapes = [
        (lanes, -(-count // lanes), 1, p) for lanes, p in ((widest, 0.95), (widest // 2, 0.8), (widest // 4, 0.5))
    ]
    return [shape for shape in shapes if shape[1] <= 4] + [(widest, -(-count // widest), 0, 0.4)]


def _resident_shapes(count: int, width: int, streams: int) -> list[tuple[int, int, int, float]]:
    """For a row of `count` packs. About 16 elements a lane keep enough loads in flight, and enough blocks on an SM."""
    shapes = []
    for elements, prior in ((16, 0.9), (32, 0.75), (8, 0.65), (64, 0.4)):
        lanes = min(1024, max(power_of_two_above(-(-count * width // elements)), min(4, power_of_two_above(count))))
        packs = -(-count // lanes)
        if streams and packs * width <= (40 if lanes == 1024 else 64) and packs * width * streams <= 96:
            shapes.append((lanes, packs, 1, prior * (0.8 if lanes == 1024 else 1)))
    return shapes


def _streaming_shapes(plan: Plan, count: int, width: int) -> list[tuple[int, int, int, float]]:
    card, depth = plan.domain.kernel.terms.card, 4 if width > 1 else 8
    points = plan.domain.timed_points or 1
    most = min(1024, max(4, power_of_two_above(count // 2)))
    filling = power_of_two_above(card.sm_count * card.threads_per_sm // points)
    base = max(min(256, power_of_two_above(count // (4 * depth))), min(32, power_of_two_above(count // 2)), 4)
    if all(plan.longest.scope.is_uniform(stream.offset) for stream in plan.longest.streams):
        base = min(base, 32)  # the loop reads what all rows share, so more lanes only help to fill the card
    base = min(most, max(base, filling))
    tried = ((base, 0.9), (base * 2, 0.7), (base // 4, 0.55), (base // 2, 0.6), (base * 4, 0.35))
    shapes = [(lanes, min(depth, -(-count // lanes)), 0, prior) for lanes, prior in tried if 2 <= lanes <= most]
    return [*shapes, (base, 2 * depth, 0, 0.45)] if count >= 2 * depth * base else shapes


def transform(kernel: Kernel, settings: Settings) -> str:
    plan, helpers, _ = check_loops_can_be_shared(kernel)
    meaning = "loads that a thread has in flight, of each input"
    layout = in_rows(plan.domain, helpers, "row", settings["lanes"], settings["packs"], meaning)
    return installed(plan, layout, 1 if settings.get("scalar") else widest_pack(plan), settings)


REWRITE = KernelRewrite(
    name="lanes_per_row",
    title="Share each row among a group of threads",
    rationale="Lanes that walk one row together coalesce their accesses, fill the card, and can hold the row in "
    "registers so that it crosses the memory bus once.",
    size="algorithm",
    relieves=("uncoalesced", "occupancy", "latency", "l1", "l2", "dram", "barriers", "atomics"),
    options=options,
    transform=transform,
)

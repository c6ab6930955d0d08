"""Estimates of the bytes that a launch moves through L2 and DRAM, from the addresses of a few blocks."""

from collections import defaultdict

import numpy as np

from optiml.emulator.memory import Buffer
from optiml.emulator.state import Batch
from optiml.emulator.tracing.events import Accessed
from optiml.emulator.tracing.weights import Weights

_L1_ONLY_BYTES = 28 << 10  # of an SM's L1, beyond what it can give to shared memory


def bypasses_l1(accessed: Accessed) -> bool:
    access = accessed.access
    return access.kind != "read" or access.strong or "cg" in access.instruction.modifiers


def traffic(
    batch: Batch, accesses: list[Accessed], weights: Weights, resident: int, cached_bytes: float, uncached_bytes: float
) -> dict[str, float]:
    """`cached_bytes` and `uncached_bytes` are the sectors requested through L1 and past it, in bytes."""
    launch, card = batch.launch, batch.run.card
    by_buffer: dict[Buffer, list[Accessed]] = defaultdict(list)
    for accessed in accesses:
        by_buffer[accessed.buffer].append(accessed)
    footprint = read_once = read_by_phase = read_span = write_span = 0.0
    for events in by_buffer.values():
        reads = [each for each in events if each.access.kind != "write"]
        cached = [each for each in reads if not bypasses_l1(each)]
        phases = [[each for each in cached if each.phase == phase] for phase in {each.phase for each in cached}]
        whole = _footprint(batch, events, weights)
        once = whole if len(cached) == len(events) else _footprint(batch, cached, weights)
        footprint += whole
        read_once += once
        read_by_phase += once if len(phases) < 2 else sum(_footprint(batch, phase, weights) for phase in phases)
        read_span += _span(reads)
        write_span += _span([each for each in events if each.access.kind != "read"])
    # A later loop finds what an earlier one read only if all the blocks that share the cache fit in it.
    together = min(resident, -(-launch.blocks // card.sm_count))
    fits_l1 = together * (footprint + launch.shared_bytes) <= card.shared_bytes_per_sm + _L1_ONLY_BYTES
    fits_l2 = min(min(launch.blocks, resident * card.sm_count) * footprint, read_span + write_span) <= card.l2_bytes
    misses = launch.blocks * (read_once if fits_l1 else read_by_phase)
    return {
        "block_footprint_bytes": footprint,
        "l2_bytes": min(misses, cached_bytes) + uncached_bytes,
        "dram_bytes": write_span + read_span * (1 if fits_l2 or not read_once else max(read_by_phase / read_once, 1)),
    }


def _span(events: list[Accessed]) -> int:
    if not events:
        return 0
    offsets = np.concatenate([each.offsets for each in events])
    return 32 * int((offsets.max() >> 5) - (offsets.min() >> 5) + 1)


def _footprint(batch: Batch, events: list[Accessed], weights: Weights) -> float:
    """The bytes of the distinct sectors that an average block touches in one buffer."""
    if not events:
        return 0.0
    counts = [len(each.lanes) for each in events]
    lanes = np.concatenate([each.lanes for each in events])
    offsets = np.concatenate([np.broadcast_to(each.offsets, each.lanes.shape) for each in events])
    which = np.arange(len(events)).repeat(counts)
    counted = (weights.warp_shares[lanes >> 5] > 0).nonzero()[0]
    keys = batch.block_of[lanes[counted]] << 44 | offsets[counted]
    distinct, first = np.unique(keys, return_index=True)
    if not first.size:
        return 0.0
    positions, sizes = np.array([(each.event, each.access.size) for each in events]).T

    def weight(at: np.ndarray) -> np.ndarray:
        warps = lanes[counted[at]] >> 5
        return weights.growth[positions[which[counted[at]]], warps] * weights.warp_shares[warps]

    # A trip that moves on by less than a sector may show no new sector, but it does show new bytes.
    first_of_sector = np.minimum.reduceat(first, np.diff(distinct >> 5, prepend=-1).nonzero()[0])
    nbytes = max(weight(first) @ sizes[which[counted[first]]], 32 * weight(first_of_sector).sum())
    return min(float(nbytes) / batch.launch.blocks, _span(events))

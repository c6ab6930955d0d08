"""Estimates of the bytes that a launch moves through L2 and DRAM, from the addresses of a few blocks."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from optiml.emulator.memory import Buffer
from optiml.emulator.recorder import Accessed
from optiml.emulator.state import Batch
from optiml.emulator.tracing.weights import Weights

_L1_ONLY_BYTES = 28 << 10  # of an SM's L1, beyond what it can give to shared memory


def bypasses_l1(accessed: Accessed) -> bool:
    access = accessed.access
    return (
        access.kind != "read" or access.strong or access.volatile or access.bulk or "cg" in access.instruction.modifiers
    )


@dataclass(frozen=True)
class Load:
    accessed: Accessed
    sectors: float  # in the whole grid
    phases: float  # lanes that walk rows of their own reach new sectors at this many different times


@dataclass(frozen=True)
class _Use:
    """How a launch uses one buffer, in bytes. Spans are the whole grid's, and the rest an average block's."""

    read_span: float
    write_span: float
    atomic_span: float
    touched: float
    touched_lines: float
    read: float
    written: float
    cached: float  # read through L1
    cached_by_phase: float  # the same, if each outermost loop finds the cache empty


class Traffic:
    def __init__(self, batch: Batch, accesses: list[Accessed], weights: Weights) -> None:
        self.batch, self.accesses, self.weights = batch, accesses, weights
        by_buffer: dict[Buffer, list[Accessed]] = defaultdict(list)
        for accessed in accesses:
            by_buffer[accessed.buffer].append(accessed)
        self.uses = {buffer: self._use(events) for buffer, events in by_buffer.items()}

    def counters(
        self, resident: int, cached_bytes: float, uncached_bytes: float, visited: set[Buffer]
    ) -> dict[str, float]:
        """`cached_bytes` and `uncached_bytes` are the sectors requested through L1 and past it, in bytes."""
        launch, card, uses = self.batch.launch, self.batch.run.card, self.uses.values()
        blocks, footprint = launch.blocks, sum(use.touched for use in uses)
        once, by_phase = sum(use.cached for use in uses), sum(use.cached_by_phase for use in uses)
        read = {buffer: min(use.read_span, blocks * use.touched_lines) for buffer, use in self.uses.items()}
        read_bytes = sum(read.values())
        written_bytes = sum(min(use.write_span, blocks * use.touched_lines) for use in uses)
        # A later loop finds what an earlier one read only if all the blocks that share the cache fit in it.
        together = min(resident, -(-blocks // card.sm_count))
        fits_l1 = together * (footprint + launch.shared_bytes) <= card.shared_bytes_per_sm + _L1_ONLY_BYTES
        fits_l2 = min(min(blocks, resident * card.sm_count) * footprint, read_bytes + written_bytes) <= card.l2_bytes
        return {
            "block_footprint_bytes": footprint,
            "block_line_bytes": sum(use.touched_lines for use in uses),
            "working_set_bytes": self._working_set(),
            "first_read_bytes": blocks * once,
            "first_written_bytes": blocks * sum(use.written for use in uses),
            "l2_bytes": min(blocks * (once if fits_l1 else by_phase), cached_bytes) + uncached_bytes,
            "dram_bytes": written_bytes + read_bytes * (1 if fits_l2 or not once else max(by_phase / once, 1)),
            "read_bytes": read_bytes,
            "written_bytes": written_bytes,
            "reread_bytes": sum(
                max(0, blocks * use.read - use.read_span) * max(0, 1 - card.l2_bytes / 2 / max(use.read_span, 1))
                for use in uses
            ),
            "revisited_bytes": sum(nbytes for buffer, nbytes in read.items() if buffer in visited),
            "atomic_span_bytes": sum(use.atomic_span for use in uses),
        }

    def miss_rates(self, requested: list[Load], executed: int) -> np.ndarray:
        """For each executed block, how many of its loads are expected to miss L1, and how many L2.

        A warp waits if any of its lanes misses.
        """
        totals: dict[Buffer, float] = defaultdict(float)
        for load in requested:
            totals[load.accessed.buffer] += 32 * load.sectors
        misses, blocks = np.zeros((executed, 2)), self.batch.launch.blocks
        for load in requested:
            accessed = load.accessed
            use, total = self.uses[accessed.buffer], max(totals[accessed.buffer], 1) / max(load.phases, 1)
            beyond_l1 = 1 if bypasses_l1(accessed) else min(1, blocks * use.cached_by_phase / total)
            misses[accessed.event] += beyond_l1, min(beyond_l1, use.read_span / total)
        return misses

    def _use(self, events: list[Accessed]) -> _Use:
        whole, lines = _footprint(self.batch, events, self.weights)

        def footprint(part: list[Accessed]) -> float:
            return whole if len(part) == len(events) else _footprint(self.batch, part, self.weights)[0]

        reads = [each for each in events if each.access.kind != "write"]
        writes = [each for each in events if each.access.kind != "read"]
        cached = [each for each in reads if not bypasses_l1(each)]
        phases = [[each for each in cached if each.phase == phase] for phase in {each.phase for each in cached}]
        once = footprint(cached)
        return _Use(
            _span(reads),
            _span(writes),
            _span([each for each in events if each.access.kind == "update"]),
            whole,
            lines,
            once if len(reads) == len(cached) else footprint(reads),
            footprint(writes),
            once,
            once if len(phases) < 2 else sum(map(footprint, phases)),
        )

    def _working_set(self) -> float:
        """The lines that a block reads through L1 in one pass of its busiest code."""
        by_event: dict[int, list[Accessed]] = defaultdict(list)
        for each in self.accesses:
            if not bypasses_l1(each):
                by_event[each.event].append(each)
        if not by_event:
            return 0.0
        busiest = max(by_event, key=lambda event: len(by_event[event]) * self.weights.threads[event])
        blocks = np.concatenate([self.batch.block_of[each.lanes] for each in by_event[busiest]])
        lines = [
            np.broadcast_to(each.offsets + each.buffer.origin, each.lanes.shape) >> 7 for each in by_event[busiest]
        ]
        distinct = np.unique(blocks << 44 | np.concatenate(lines))
        return 128.0 * np.bincount(distinct >> 44).max(initial=0)


def _span(events: list[Accessed]) -> int:
    if not events:
        return 0
    offsets = np.concatenate([each.offsets for each in events])
    return 32 * int((offsets.max() >> 5) - (offsets.min() >> 5) + 1)


def _footprint(batch: Batch, events: list[Accessed], weights: Weights) -> tuple[float, float]:
    """The bytes of the distinct sectors, and of the distinct lines, that an average block touches in one buffer."""
    if not events:
        return 0.0, 0.0
    counts = [len(each.lanes) for each in events]
    lanes = np.concatenate([each.lanes for each in events])
    offsets = np.concatenate([np.broadcast_to(each.offsets, each.lanes.shape) for each in events])
    which = np.arange(len(events)).repeat(counts)
    counted = (weights.warp_shares[lanes >> 5] > 0).nonzero()[0]
    keys = batch.block_of[lanes[counted]] << 44 | offsets[counted]
    distinct, first = np.unique(keys, return_index=True)
    if not first.size:
        return 0.0, 0.0
    positions, sizes = np.array([(each.event, each.access.size) for each in events]).T

    def weight(at: np.ndarray) -> np.ndarray:
        warps = lanes[counted[at]] >> 5
        return weights.growth[positions[which[counted[at]]], warps] * weights.warp_shares[warps]

    # A trip that moves on by less than a sector may show no new sector, but it does show new bytes.
    first_of_sector = np.minimum.reduceat(first, np.diff(distinct >> 5, prepend=-1).nonzero()[0])
    nbytes = max(weight(first) @ sizes[which[counted[first]]], 32 * weight(first_of_sector).sum())
    first_of_line = np.minimum.reduceat(first, np.diff(distinct >> 7, prepend=-1).nonzero()[0])
    line_bytes = max(nbytes, 128 * weight(first_of_line).sum())
    span = _span(events)
    return min(float(nbytes) / batch.launch.blocks, span), min(float(line_bytes) / batch.launch.blocks, span)

"""Which accesses of a launch are ordered by barriers, warp synchronisation and fences.

An access is remembered as a stamp: its time in the upper 32 bits and its thread in the lower. Threads are numbered
in the order in which their blocks run.
"""

import numpy as np

from optiml.emulator.access import Access
from optiml.emulator.lanes import LANE_BITS, WHOLE_WARP, Lanes
from optiml.emulator.threads import Threads

THREAD = (1 << 32) - 1
BEFORE_LAUNCH = 1  # the stamp of a value that was there all along
IN_FLIGHT = (1 << 63) - 1  # the stamp of a cp.async that nobody has waited for


class Clock:
    """The time of a launch, which advances with every access."""

    def __init__(self, block_ids: np.ndarray) -> None:
        self.block_ids = block_ids
        self.accesses: list[Access] = []  # from time 1 on
        self.now = 1
        # Up to when each block's accesses are published: to itself, and to the whole device.
        self.published = np.zeros((2, len(block_ids)), np.int64)
        self.has_fences = False

    def tick(self, access: Access) -> int:
        self.accesses.append(access)
        self.now += 1
        return self.now - 1

    def access_of(self, stamp: int) -> Access:
        return self.accesses[(stamp >> 32) - 1]


class Ordering:
    """For the threads of one batch, the times before which other threads' accesses are visible."""

    def __init__(self, batch: Threads, clock: Clock, first_block: int) -> None:
        self.clock = clock
        self.width = batch.width
        self.first_block = first_block
        self.first_thread = first_block * batch.width
        blocks = len(batch.block_ids)
        self.block_synced = np.zeros(blocks, np.int64)
        self.warp_synced = np.zeros(batch.size // 32, np.int64)
        self.lane_synced: np.ndarray | None = None  # [lane, lane of its warp], once part of a warp synchronises
        self.warp_knows: np.ndarray | None = None  # [warp, warp of its block], once part of a block does
        self.fenced = np.zeros((2, blocks), np.int64)
        self.acquired = np.zeros(blocks, np.int64)

    def stamps(self, time: int, lanes: np.ndarray) -> np.ndarray:
        return lanes + (self.first_thread + (time << 32))

    def sync_blocks(self, blocks: np.ndarray | slice) -> None:
        self.block_synced[blocks] = self.clock.now

    def sync_warps(self, lanes: Lanes, members: np.ndarray | None = None) -> None:
        if members is None or (members.size == 1 and members[0] == WHOLE_WARP):
            self.warp_synced[slice(None) if lanes.full else lanes.bits != 0] = self.clock.now
            return
        if self.lane_synced is None:
            self.lane_synced = np.zeros((lanes.mask.size, 32), np.int32)
        named = lanes.pick(members)[:, None] & LANE_BITS != 0
        self.lane_synced[lanes.index] = np.where(named, self.clock.now, self.lane_synced[lanes.index])

    def knowledge(self, warps: np.ndarray) -> np.ndarray:
        """What the flagged warps bring to a named barrier, as [block, warp of the block]."""
        per_block = self.width // 32
        if self.warp_knows is None:
            self.warp_knows = np.zeros((warps.size, per_block), np.int64)
        known = np.where(warps.reshape(-1, 1), self.warp_knows, 0).reshape(-1, per_block, per_block).max(axis=1)
        return np.where(warps.reshape(-1, per_block), self.clock.now, known)

    def learn(self, warps: np.ndarray, knowledge: np.ndarray) -> None:
        assert self.warp_knows is not None
        chosen = np.flatnonzero(warps)
        self.warp_knows[chosen] = np.maximum(self.warp_knows[chosen], knowledge[chosen // (self.width // 32)])

    def fence(self, lanes: np.ndarray, device_wide: bool) -> None:
        self.fenced[: 1 + device_wide, lanes // self.width] = self.clock.now
        self.clock.has_fences = True

    def release(self, lanes: np.ndarray) -> None:
        """A volatile or atomic write publishes what its block did before its last fence."""
        if self.clock.has_fences:
            blocks = lanes // self.width
            self.clock.published[:, self.first_block + blocks] = self.fenced[:, blocks]

    def acquire(self, lanes: np.ndarray) -> None:
        self.acquired[lanes // self.width] = self.clock.now

    def unordered(self, stamps: np.ndarray, lanes: np.ndarray, since: int, ticketed: bool = False) -> np.ndarray:
        """The positions at which a stamp of time `since` or later does not happen before its lane's present access.

        With `ticketed`, having read an atomic is enough to come after it, as when the last block resets a counter.
        """
        at = (stamps >= since << 32).nonzero()[0]
        if at.size:
            at = at[(stamps & THREAD != lanes + self.first_thread)[at]]
        if not at.size:
            return at
        time, thread, lane = stamps[at] >> 32, stamps[at] & THREAD, lanes[at]
        other, block = thread - self.first_thread, lane // self.width
        same_block, same_warp = other // self.width == block, other >> 5 == lane >> 5
        ordered = same_block & (time < self.block_synced[block]) | same_warp & (time < self.warp_synced[lane >> 5])
        if self.lane_synced is not None:
            ordered |= same_warp & (time < self.lane_synced[lane, other & 31])
        if self.warp_knows is not None:
            ordered |= same_block & (time < self.warp_knows[lane >> 5, other % self.width >> 5])
        if ticketed:
            ordered |= ~same_block & (time < self.acquired[block])
        if self.clock.has_fences:
            inside, outside = self.clock.published.take(thread // self.width, axis=1, mode="clip")
            ordered |= (time < np.where(same_block, inside, outside)) & (time < self.acquired[block])
        return at[~ordered]

"""Which accesses of a launch are ordered by barriers, warp synchronisation and fences.

An access is remembered as a stamp: its time in the upper 32 bits and its thread in the lower. Threads are numbered
in the order in which their blocks run.

Where only some warps meet, as at a named barrier or an mbarrier, each warp has a vector clock. Its columns are the
warps of its cluster and then the agents, which make asynchronous accesses and have stamps of their own: a queue of
bulk stores for each warp, a queue of wgmma for each warpgroup, and the copies that each mbarrier counts.
"""

import functools

import numpy as np

from optiml.emulator.access import Access
from optiml.emulator.lanes import LANE_BITS, WHOLE_WARP, Lanes
from optiml.emulator.threads import Threads

THREAD = (1 << 32) - 1
AGENT = 1 << 31  # plus its column, in place of a thread
BEFORE_LAUNCH = 1  # the stamp of a value that was there all along
IN_FLIGHT = (1 << 63) - 1  # the stamp of a cp.async that nobody has waited for
MBARRIER_COLUMNS = 128


class Clock:
    """The time of a launch, which advances with every access."""

    def __init__(self, block_ids: np.ndarray, width: int) -> None:
        self.block_ids = block_ids
        self.accesses: list[Access] = []  # from time 1 on
        self.now = 1
        # Up to when each warp's accesses are published: to its block, and to the whole device.
        self.published = np.zeros((2, len(block_ids) * width // 32), np.int32)
        self.has_fences = False

    def tick(self, access: Access) -> int:
        self.accesses.append(access)
        self.now += 1
        return self.now - 1

    def access_at(self, time: int) -> Access:
        return self.accesses[time - 1]


class Ordering:
    """For the threads of one batch, the times before which other threads' accesses are visible."""

    def __init__(self, batch: Threads, clock: Clock, first_block: int) -> None:
        self.clock = clock
        self.width = batch.width
        self.first_thread = first_block * batch.width
        self.warps, self.block_warps = batch.size // 32, batch.width // 32
        self.cluster_warps = self.block_warps * batch.launch.cluster_blocks
        self.block_synced = np.zeros(len(batch.block_ids), np.int64)
        self.warp_synced = np.zeros(self.warps, np.int64)
        self.lane_synced: np.ndarray | None = None  # [lane, lane of its warp], once part of a warp synchronises
        self.acquired: np.ndarray | None = None  # when each warp last read a signal, or heard of one
        self.has_vectors = False

    @functools.cached_property
    def knows(self) -> np.ndarray:
        """The vector clocks, as [warp, column]."""
        self.has_vectors = True
        return np.zeros((self.warps, 3 * self.cluster_warps + MBARRIER_COLUMNS), np.int32)

    @functools.cached_property
    def _fenced(self) -> np.ndarray:
        """What each warp knew of its block at its last fence, as [scope, warp, warp of the block]."""
        return np.zeros((2, self.warps, self.block_warps), np.int32)

    def stamps(self, time: int, lanes: np.ndarray, agents: np.ndarray | None = None) -> np.ndarray:
        return lanes + (self.first_thread + (time << 32)) if agents is None else agents + (AGENT + (time << 32))

    def sync_blocks(self, blocks: np.ndarray | slice) -> None:
        self.block_synced[blocks] = self.clock.now
        if self.has_vectors:
            self._pool(self.knows, blocks)
        if self.acquired is not None:
            self._pool(self.acquired, blocks)

    def sync_warps(self, lanes: Lanes, members: np.ndarray | None = None) -> None:
        if members is None or (members.size == 1 and members[0] == WHOLE_WARP):
            self.warp_synced[slice(None) if lanes.full else lanes.bits != 0] = self.clock.now
            return
        if self.lane_synced is None:
            self.lane_synced = np.zeros((lanes.mask.size, 32), np.int32)
        named = lanes.pick(members)[:, None] & LANE_BITS != 0
        self.lane_synced[lanes.index] = np.where(named, self.clock.now, self.lane_synced[lanes.index])

    def knowledge(self, warps: np.ndarray) -> np.ndarray:
        """What each of these warps brings to a meeting."""
        vectors = self.knows[warps]
        vectors[np.arange(len(warps))[:, None], self._neighbours(warps) % self.cluster_warps] = self._of_block(warps)
        return vectors

    def learn(self, warps: np.ndarray, vectors: np.ndarray | int) -> None:
        self.knows[warps] = np.maximum(self.knows[warps], vectors)
        if self.acquired is not None:
            self.acquired[warps] = self.acquired[self._neighbours(warps)].max(axis=1)

    def fence(self, warps: np.ndarray, device_wide: bool) -> None:
        self._fenced[: 1 + device_wide, warps] = self._of_block(warps)
        self.clock.has_fences = True

    def release(self, lanes: np.ndarray) -> None:
        """A signal publishes what came before its warp's last fence, and before other fences that the warp knows of."""
        if self.clock.has_fences:
            warps = np.unique(lanes >> 5)
            neighbours, known = self._neighbours(warps), self._of_block(warps)
            for published, fenced in zip(self.clock.published, self._fenced, strict=True):
                times = np.maximum(fenced[warps], np.minimum(fenced[neighbours, neighbours % self.block_warps], known))
                np.maximum.at(published, neighbours + self.first_thread // 32, times)

    def acquire(self, lanes: np.ndarray) -> None:
        if self.acquired is None:
            self.acquired = np.zeros(self.warps, np.int64)
        self.acquired[lanes >> 5] = self.clock.now

    def unordered(self, stamps: np.ndarray, lanes: np.ndarray, since: int, ticketed: bool = False) -> np.ndarray:
        """The positions at which a stamp of time `since` or later does not happen before its lane's present access.

        With `ticketed`, having read an atomic is enough to come after it, as when the last block resets a counter.
        """
        recent = stamps >= since << 32
        if np.count_nonzero(recent):
            recent &= stamps & THREAD != lanes + self.first_thread
        at = recent.nonzero()[0]
        if not at.size:
            return at
        stamps, lane = stamps[at], lanes[at]
        time, thread, warp = stamps >> 32, stamps & THREAD, lane >> 5
        other, block = thread - self.first_thread, lane // self.width
        same_block, same_warp = other // self.width == block, other >> 5 == warp
        ordered = same_block & (time < self.block_synced[block]) | same_warp & (time < self.warp_synced[warp])
        if self.lane_synced is not None:
            ordered |= same_warp & (time < self.lane_synced[lane, other & 31])
        if self.has_vectors:
            is_agent, columns = thread >= AGENT, (other >> 5) - (warp - warp % self.cluster_warps)
            has_column = is_agent | (columns >= 0) & (columns < self.cluster_warps)
            cells = warp * self.knows.shape[1] + np.where(is_agent, thread - AGENT, columns)
            ordered |= has_column & (time < self.knows.take(cells, mode="clip"))
        if self.acquired is not None and (ticketed or self.clock.has_fences):
            inside, outside = self.clock.published.take(thread >> 5, axis=1, mode="clip")
            is_published = (time < np.where(same_block, inside, outside)) | ticketed & ~same_block
            ordered |= is_published & (time < self.acquired[warp]) & (thread < AGENT)
        return at[~ordered]

    def _neighbours(self, warps: np.ndarray) -> np.ndarray:
        """For each warp, all those of its block."""
        return (warps - warps % self.block_warps)[:, None] + np.arange(self.block_warps)

    def _of_block(self, warps: np.ndarray) -> np.ndarray:
        """Up to when each warp knows the accesses of each of its neighbours."""
        neighbours, synced = self._neighbours(warps), self.block_synced[warps // self.block_warps, None]
        known = self.knows[warps[:, None], neighbours % self.cluster_warps] if self.has_vectors else 0
        return np.where(neighbours == warps[:, None], self.clock.now, np.maximum(synced, known))

    def _pool(self, by_warp: np.ndarray, blocks: np.ndarray | slice) -> None:
        by_block = by_warp.reshape(len(self.block_synced), self.block_warps, -1)
        by_block[blocks] = by_block[blocks].max(axis=1, keepdims=True)

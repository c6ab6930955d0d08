"""Shadow memory: who last read and wrote each cell of a buffer."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from optiml.emulator.hazards.ordering import THREAD

_PAGE_SHIFT = 12
_DENSE_BYTES = 1 << 22  # a larger global buffer is shadowed only in the pages that are used
_BACKLOG_LANES = 1 << 23


class Read(NamedTuple):
    offsets: np.ndarray
    lanes: np.ndarray
    size: int
    stamp: int  # of lane 0
    strong: bool


def by_cell(by_lane: np.ndarray, each: int) -> np.ndarray:
    return by_lane if each == 1 else np.concatenate([by_lane] * each)


class Accessors:
    """Two accesses of each cell: the last, and one by another thread."""

    def __init__(self, cells: int) -> None:
        self.last = np.zeros(cells, np.int64)
        self.other = np.zeros(cells, np.int64)
        self.has_others = False  # most cells are one thread's alone, and then `other` need not be read

    def add(self, cells: np.ndarray, stamps: np.ndarray) -> None:
        old = self.last.take(cells)
        self.last[cells] = stamps
        if np.count_nonzero(old):
            kept = ((old != 0) & ((old ^ stamps) & THREAD != 0)).nonzero()[0]
            self.other[cells[kept]] = old[kept]
            self.has_others |= bool(kept.size)
        self.add_twins(cells, stamps)

    def add_twins(self, cells: np.ndarray, stamps: np.ndarray) -> bool:
        """After `last` was set: enters lanes that lost their cell to another lane. Whether there were any."""
        # Reversed, so that the first lane wins here as the last one did there, and the two lie far apart.
        twins = (self.last.take(cells) != stamps).nonzero()[0][::-1]
        if twins.size:
            self.other[cells[twins]] = stamps[twins]
            self.has_others = True
        return bool(twins.size)


class Shadow:
    """Cells are as wide as the narrowest access so far. Reads are entered only once a write comes near them."""

    def __init__(self, nbytes: int, sparse: bool) -> None:
        sparse = sparse and nbytes > _DENSE_BYTES
        self.pages = np.zeros((nbytes >> _PAGE_SHIFT) + 1, np.int32) if sparse else None
        self.pages_used = 1  # 0 in the table means none
        self.nbytes = 1 << 16 if sparse else -(-nbytes // 32) * 32
        self.shift = 5
        self.accessors: dict[tuple[str, bool], Accessors] = {}  # by "read" or "write", and by being strong
        self.since = 1  # the time before which everything is ordered
        self.written = 0  # a bit for each stretch of the buffer that was written since then
        self.backlog: dict[int, list[Read]] = defaultdict(list)  # by the stretches that they touch
        self.backlog_lanes = 0

    def of(self, kind: str, strong: bool) -> Accessors:
        if (kind, strong) not in self.accessors:
            self.accessors[kind, strong] = Accessors(self.nbytes >> self.shift)
        return self.accessors[kind, strong]

    def cells(self, offsets: np.ndarray, count: int, size: int) -> tuple[np.ndarray, int]:
        """The cells that `count` lanes touch, all first ones before all second ones, and how many each lane has."""
        if size < 1 << self.shift:
            self._narrow(size.bit_length() - 1)
        if self.pages is not None:
            offsets = self._compact(self.pages, offsets)
        cells, each = offsets >> self.shift, size >> self.shift
        cells = cells.repeat(count) if cells.size < count else cells
        return (cells if each == 1 else (np.arange(each)[:, None] + cells).reshape(-1)), each

    def touched(self, offsets: np.ndarray, count: int, size: int, kinds: list[tuple[str, bool]]) -> np.ndarray:
        """Flags the lanes whose cells have had an access of one of the kinds."""
        if ("read", False) in kinds:
            self.catch_up(~0)
        cells, each = self.cells(offsets, count, size)
        found = np.zeros(cells.size, bool)
        for kind, accessors in self.accessors.items():
            if kind in kinds:
                found |= accessors.last.take(cells) != 0
        return np.logical_or.reduce(found.reshape(each, count))

    def postpone(self, stretches: int, read: Read) -> None:
        self.backlog[stretches].append(read)
        self.backlog_lanes += max(read.offsets.size, 256)
        if self.backlog_lanes > _BACKLOG_LANES:  # so many reads without a write: it is an input
            for reads in self.backlog.values():
                del reads[: len(reads) // 2]
            self.backlog_lanes //= 2

    def catch_up(self, stretches: int) -> None:
        for touched in [touched for touched in self.backlog if touched & stretches]:
            for read in self.backlog.pop(touched):
                cells, each = self.cells(read.offsets, len(read.lanes), read.size)
                self.of("read", read.strong).add(cells, by_cell(read.lanes + read.stamp, each))
                self.backlog_lanes -= max(read.offsets.size, 256)

    def forget(self, now: int) -> None:
        self.since, self.written, self.backlog_lanes = now, 0, 0
        self.backlog.clear()

    def _narrow(self, shift: int) -> None:
        for accessors in self.accessors.values():
            accessors.last = accessors.last.repeat(1 << self.shift - shift)
            accessors.other = accessors.other.repeat(1 << self.shift - shift)
        self.shift = shift

    def _compact(self, table: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        pages = offsets >> _PAGE_SHIFT
        slots = table.take(pages)
        if np.count_nonzero(slots) < slots.size:
            fresh = np.unique(pages[slots == 0])
            table[fresh] = np.arange(self.pages_used, self.pages_used + fresh.size)
            self.pages_used += fresh.size
            slots = table.take(pages)
            if self.pages_used << _PAGE_SHIFT > self.nbytes:
                self._grow(self.pages_used << _PAGE_SHIFT + 1)
        return slots.astype(np.int64) << _PAGE_SHIFT | offsets & (1 << _PAGE_SHIFT) - 1

    def _grow(self, nbytes: int) -> None:
        self.nbytes = nbytes
        for key, old in self.accessors.items():
            new = self.accessors[key] = Accessors(nbytes >> self.shift)
            new.last[: old.last.size], new.other[: old.other.size] = old.last, old.other
            new.has_others = old.has_others

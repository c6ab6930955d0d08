"""Buffers, and the one address space in which they all lie.

Global memory is host memory at its real address. Shared and local memory lie in windows that no host pointer reaches.
"""

import bisect
import ctypes
import mmap
from collections.abc import Iterable

import numpy as np

from optiml.emulator.ptx import align

WINDOWS = {"shared": 1 << 56, "local": 2 << 56}
FUNCTION_WINDOW = 3 << 56
SHARED_START = 1024  # as on the hardware, which keeps the first kilobyte
PEER_SHIFT = 24  # from this bit on, a shared address holds 1 + the rank of another block of the cluster

# NaNs in every floating-point type and huge as integers. They differ so that a value shows where it came from.
SHARED_POISON = 0x7FFB7FFB
POISON = 0x7FFD7FFD

MAP_NORESERVE = 0x4000  # so that the size of a workspace that can be traced does not depend on this machine
_ALLOCATION_GAP = 1 << 16  # unowned bytes around an allocation, so that an overrun does not land in the next one


class Buffer:
    """A range of addresses. Offsets count from `origin`, the address rounded down to the widest access."""

    def __init__(self, name: str, space: str, address: int, nbytes: int, data: np.ndarray | None = None) -> None:
        self.name = name
        self.space = space
        self.address = address
        self.nbytes = nbytes
        self.start = address % 32
        self.origin = address - self.start
        self.end = self.start + nbytes
        self.data = host_bytes(self.origin, self.end) if data is None else data
        self.pointer = self.data.ctypes.data
        self.bases: np.ndarray | None = None  # for shared and local memory: where each lane's copy lies in `data`
        self.read_end = self.write_end = 0
        self.is_region = False
        self.is_fenced = False  # host code may not touch it
        self._views: dict[tuple[np.dtype, int], np.ndarray] = {}

    def rows(self, dtype: np.dtype, count: int) -> np.ndarray:
        """The memory as aligned vectors of `count` elements, or as plain elements if `count` is 1."""
        view = self._views.get((dtype, count))
        if view is None:
            size = dtype.itemsize * count
            view = host_bytes(self.pointer, align(self.data.size, size)).view(dtype)  # a widened load may end outside
            view = self._views[dtype, count] = view.reshape(-1, count) if count > 1 else view
        return view


class Memory:
    """The global buffers that a run may touch."""

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        self.buffers = sorted(buffers, key=lambda buffer: (buffer.address, buffer.nbytes))
        self._addresses = [buffer.address for buffer in self.buffers]
        self.changes = 0  # grows with whatever could end another thread's wait
        self.watching = False  # while set, a store counts as a change only if it alters a value

    def add(self, buffer: Buffer) -> None:
        at = bisect.bisect(self._addresses, buffer.address)
        self.buffers.insert(at, buffer)
        self._addresses.insert(at, buffer.address)

    def remove(self, buffer: Buffer) -> None:
        at = self.buffers.index(buffer)
        del self.buffers[at], self._addresses[at]

    def find(self, address: int) -> Buffer | None:
        at = bisect.bisect(self._addresses, address) - 1
        return self.buffers[at] if at >= 0 and address < self._addresses[at] + self.buffers[at].nbytes else None

    def nearest(self, address: int) -> Buffer | None:
        """The buffer that a stray address was probably meant for."""

        def distance(buffer: Buffer) -> int:
            return max(buffer.address - address, address - buffer.address - buffer.nbytes + 1, 0)

        buffer = min((each for each in self.buffers if each.space != "param"), key=distance, default=None)
        return buffer if buffer and distance(buffer) < 1 << 35 else None


def host_bytes(address: int, nbytes: int) -> np.ndarray:
    pointer = ctypes.cast(address or 1, ctypes.POINTER(ctypes.c_uint8 * (1 << 46)))
    return np.frombuffer(memoryview(pointer.contents), np.uint8, nbytes)


def allocate(name: str, space: str, nbytes: int) -> Buffer:
    """Zeroed memory, whose pages cost nothing until they are touched."""
    pages = np.frombuffer(mmap.mmap(-1, nbytes + 2 * _ALLOCATION_GAP, flags=mmap.MAP_PRIVATE | MAP_NORESERVE), np.uint8)
    data = pages[_ALLOCATION_GAP : _ALLOCATION_GAP + max(nbytes, 1)]
    return Buffer(name, space, data.ctypes.data, nbytes, data)


def poison(data: np.ndarray, word: int) -> None:
    data[: data.size // 4 * 4].view(np.uint32).fill(word)

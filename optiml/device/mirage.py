"""Host buffers of any size that are made in microseconds: one tile of values, mapped over and over."""

import ctypes
import functools
import mmap
import os
from dataclasses import replace
from typing import IO

import numpy as np

from optiml.device.arrays import Arrays
from optiml.device.values import write_contents
from optiml.task.workload import Allocation, Stored

_TILE_BYTES = 1 << 20
_MOST_TILES = 256  # past these, the buffer holds zeros
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]


class Mirage:
    """Writes are private to this object."""

    def __init__(self, arrays: Arrays, allocation: Allocation) -> None:
        if isinstance(allocation.contents, Stored):
            self._memory: np.ndarray = np.load(allocation.contents.path, mmap_mode="c" if allocation.count else None)
            self.address = int(self._memory.ctypes.data)
            return
        tile_count = mmap.PAGESIZE * -(
            -min(allocation.nbytes + 1, _TILE_BYTES) // (mmap.PAGESIZE * allocation.element.size)
        )
        tile = replace(allocation, name="", count=tile_count, skew=0)
        tiles = (allocation.nbytes + allocation.skew) // tile.nbytes + 1
        # The spare page keeps a small overrun from landing in a neighbouring buffer.
        space = mmap.mmap(
            -1, tiles * tile.nbytes + 16 * mmap.PAGESIZE, mmap.MAP_PRIVATE | mmap.MAP_ANON | _MAP_NORESERVE
        )
        self._memory = np.frombuffer(space, np.uint8)
        base, file = int(self._memory.ctypes.data), _tile_file(arrays, tile)
        flags, access = mmap.MAP_PRIVATE | _MAP_FIXED | _MAP_NORESERVE, mmap.PROT_READ | mmap.PROT_WRITE
        for address in range(base, base + min(tiles, _MOST_TILES) * tile.nbytes, tile.nbytes):
            if _libc.mmap(address, tile.nbytes, access, flags, file.fileno(), 0) != address:
                raise MemoryError(os.strerror(ctypes.get_errno()))
        self.address = base + allocation.skew


@functools.lru_cache(32)
def _tile_file(arrays: Arrays, tile: Allocation) -> IO[bytes]:
    values = np.zeros(tile.nbytes, np.uint8)
    write_contents(arrays, values.ctypes.data, tile)
    file = os.fdopen(os.memfd_create("optiml-tile"), "w+b")
    file.write(values.data)
    file.flush()
    return file

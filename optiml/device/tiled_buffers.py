"""Host buffers of any size that are made in microseconds: one tile of values, mapped over and over."""

import ctypes
import functools
import mmap
import os
import resource
import weakref
from dataclasses import replace
from typing import IO

import numpy as np

from optiml.core.workload import Allocation, Stored
from optiml.device.arrays import Arrays
from optiml.device.values import write_contents

_TILE_BYTES = 1 << 20
_GAP_BYTES = 1 << 35
_MOST_TILES = 256  # past these, the buffer holds zeros
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_libc = ctypes.CDLL(None, use_errno=True)
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]


class TiledBuffer:
    """Writes are private to this object."""

    def __init__(self, arrays: Arrays, allocation: Allocation) -> None:
        if isinstance(allocation.contents, Stored):
            self._memory = np.load(allocation.contents.path, mmap_mode="c" if allocation.count else None)
            self.address = int(self._memory.ctypes.data)
            return
        pages = -(-min(allocation.nbytes + 1, _TILE_BYTES) // (mmap.PAGESIZE * allocation.element.size))
        tile = replace(allocation, name="", count=pages * mmap.PAGESIZE, skew=0)
        tiles = (allocation.nbytes + allocation.skew) // tile.nbytes + 1
        # The emptiness that follows keeps an overrun from passing for an access to the next buffer.
        gap = _GAP_BYTES if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY else _TILE_BYTES
        base = _map(None, tiles * tile.nbytes + gap, access=0)
        weakref.finalize(self, _libc.munmap, base, tiles * tile.nbytes + gap)
        _map(base, tiles * tile.nbytes)
        file = _tile_file(arrays, tile)
        for index in range(min(tiles, _MOST_TILES)):
            _map(base + index * tile.nbytes, tile.nbytes, file=file.fileno())
        self.address = base + allocation.skew


def _map(address: int | None, nbytes: int, access: int = mmap.PROT_READ | mmap.PROT_WRITE, file: int = -1) -> int:
    flags = mmap.MAP_PRIVATE | _MAP_NORESERVE | _MAP_FIXED * (address is not None) | mmap.MAP_ANON * (file < 0)
    mapped: int = _libc.mmap(address, nbytes, access, flags, file, 0)
    if mapped == ctypes.c_void_p(-1).value:
        raise MemoryError(os.strerror(ctypes.get_errno()))
    return mapped


@functools.lru_cache(32)
def _tile_file(arrays: Arrays, tile: Allocation) -> IO[bytes]:
    values = np.zeros(tile.nbytes, np.uint8)
    write_contents(arrays, values.ctypes.data, tile)
    file = os.fdopen(os.memfd_create("optiml-tile"), "w+b")
    file.write(values.data)
    file.flush()
    return file

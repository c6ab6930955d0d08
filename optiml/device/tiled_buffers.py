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

from optiml.core.task import seed_for
from optiml.core.workload import Allocation, Generated, Stored, Workload
from optiml.device.arrays import Arrays
from optiml.device.values import stored_bytes, write_contents
from optiml.emulator.memory import MAP_NORESERVE

_TILE_BYTES = 1 << 20
_OWN_VALUES_BYTES = 1 << 16  # longer buffers of ordinary values share a tile, since drawing one costs more than a trace
_GAP_BYTES = 1 << 35
_FIRST_TILES, _LAST_TILES = 256, 16  # between these, the buffer holds zeros
_FOLDED_COUNT = 5 * mmap.PAGESIZE  # no power of two, so that an index that wraps round meets other values
_MAP_FIXED = 0x10
_libc = ctypes.CDLL(None, use_errno=True)
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]


class TiledBuffer:
    """Writes are private to this object. `tile` gives the bytes to repeat, in place of the allocation's contents."""

    def __init__(self, arrays: Arrays, allocation: Allocation, tile: np.ndarray | None = None) -> None:
        if isinstance(allocation.contents, Stored):
            self._memory = stored_bytes(allocation, allocation.contents)
            self.address, tile = int(self._memory.ctypes.data), self._memory
            if tile.nbytes >= allocation.nbytes:
                return
        file = _generated_file(arrays, _first_tile(allocation)) if tile is None else _file_of(tile)
        tile_bytes = file.tell()
        tiles = (allocation.nbytes + allocation.skew) // tile_bytes + 1
        # The emptiness that follows keeps an overrun from passing for an access to the next buffer.
        gap = _GAP_BYTES if resource.getrlimit(resource.RLIMIT_AS)[0] == resource.RLIM_INFINITY else _TILE_BYTES
        base = _map(None, tiles * tile_bytes + gap, access=0)
        weakref.finalize(self, _libc.munmap, base, tiles * tile_bytes + gap)
        _map(base, tiles * tile_bytes)
        is_impulse = isinstance(allocation.contents, Generated) and allocation.contents.distribution == "impulse"
        for index in [0] if is_impulse else {*range(tiles)[:_FIRST_TILES], *range(tiles)[-_LAST_TILES:]}:
            _map(base + index * tile_bytes, tile_bytes, file=file.fileno())
        self.address = base + allocation.skew


def folded(workload: Workload) -> Workload:
    """With one tile of each long buffer. A sampled run repeats it, and folds what it writes back into it."""
    long = {each.name for each in workload.allocations if isinstance(each.contents, Generated)} - set(workload.globals)
    short = (replace(a, count=min(a.count, _FOLDED_COUNT)) if a.name in long else a for a in workload.allocations)
    return replace(workload, allocations=tuple(short))


def _first_tile(allocation: Allocation) -> Allocation:
    pages = -(-_TILE_BYTES // (mmap.PAGESIZE * allocation.element.size))
    tile, contents = replace(allocation, name="", count=pages * mmap.PAGESIZE, skew=0), allocation.contents
    is_ordinary = isinstance(contents, Generated) and contents == Generated("normal", contents.seed)
    if is_ordinary and allocation.nbytes > _OWN_VALUES_BYTES:
        return replace(tile, contents=Generated("normal", seed_for(allocation.name, 0)))
    return replace(tile, count=min(allocation.count, tile.count))


def _map(address: int | None, nbytes: int, access: int = mmap.PROT_READ | mmap.PROT_WRITE, file: int = -1) -> int:
    flags = mmap.MAP_PRIVATE | MAP_NORESERVE | _MAP_FIXED * (address is not None) | mmap.MAP_ANON * (file < 0)
    mapped: int = _libc.mmap(address, nbytes, access, flags, file, 0)
    if mapped == ctypes.c_void_p(-1).value:
        raise MemoryError(os.strerror(ctypes.get_errno()))
    return mapped


@functools.lru_cache(32)
def _generated_file(arrays: Arrays, tile: Allocation) -> IO[bytes]:
    values = np.zeros(-(-max(tile.nbytes, 1) // mmap.PAGESIZE) * mmap.PAGESIZE, np.uint8)
    write_contents(arrays, values.ctypes.data, tile)
    return _file_of(values)


def _file_of(values: np.ndarray) -> IO[bytes]:
    file = os.fdopen(os.memfd_create("optiml-tile"), "w+b")
    file.write(values.data)
    file.flush()
    return file

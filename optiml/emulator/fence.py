"""Noticing host code that reads or writes through a device pointer, which would crash on a GPU."""

import contextlib
import ctypes
import functools
import mmap
from collections.abc import Iterator
from pathlib import Path

from optiml.emulator.memory import Buffer, Memory
from optiml.toolchain.native import host_binary


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(host_binary(Path(__file__).with_name("fence.cpp"))))


class Fence:
    """It protects whole pages, so a fenced buffer must share none with anything else."""

    def __init__(self, memory: Memory) -> None:
        self.touched = ""  # the name of a buffer
        self._memory = memory
        self._buffers: list[Buffer] = []

    @contextlib.contextmanager
    def standing(self) -> Iterator[None]:
        self._put_up()
        try:
            yield
        finally:
            self._take_down()

    @contextlib.contextmanager
    def lowered(self) -> Iterator[None]:
        """While the emulator does the device's work."""
        was_up = bool(self._buffers)
        self._take_down()
        try:
            yield
        finally:
            if was_up:
                self._put_up()

    def _put_up(self) -> None:
        self._buffers = [each for each in self._memory.buffers if each.is_fenced]
        if self._buffers:
            starts = [(each, each.address - each.address % mmap.PAGESIZE) for each in self._buffers]
            words = [word for each, start in starts for word in (start, each.address + each.nbytes - start)]
            self._pages = (ctypes.c_size_t * len(words))(*words)
            _library().put_up(self._pages, len(self._buffers))

    def _take_down(self) -> None:
        if self._buffers and (index := _library().take_down()) >= 0:
            self.touched = self.touched or self._buffers[index].name
        self._buffers = []

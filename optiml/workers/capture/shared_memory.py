"""The emulated card's memory, which a worker and the processes that it serves all map at one address."""

import ctypes
import mmap
import os
import struct

from optiml.emulator.memory import Buffer
from optiml.emulator.results import CannotRunError

_START, _BYTES = 0x2000_0000_0000, 1 << 40  # far from where Linux puts anything; only pages in use cost memory
_GAP_BYTES = 1 << 16  # after each allocation, so that an overrun does not land in the next
_MAP_FIXED_NOREPLACE = 0x100000


class SharedMemory:
    def __init__(self) -> None:
        self._file = os.memfd_create("optiml-device")
        os.truncate(self._file, _BYTES)
        self._libc = ctypes.CDLL(None)
        self._libc.mmap.restype = ctypes.c_void_p
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED_NOREPLACE
        where = ctypes.c_void_p(_START), ctypes.c_size_t(_BYTES)
        if self._libc.mmap(*where, access, flags, self._file, ctypes.c_long(0)) != _START:
            raise CannotRunError("The emulator cannot run a whole program where the address space is limited.")
        self._taken: dict[int, int] = {}  # sizes, by address

    @property
    def description(self) -> bytes:
        """For stand_in.cpp."""
        return struct.pack("2Q240s", _START, _BYTES, f"/proc/{os.getpid()}/fd/{self._file}".encode())

    def allocate(self, name: str, space: str, nbytes: int) -> Buffer:
        """Zeroed, in the first gap that is large enough."""
        size, address = (nbytes // _GAP_BYTES + 2) * _GAP_BYTES, _START + _GAP_BYTES
        for start, taken in sorted(self._taken.items()):
            if address + size <= start:
                break
            address = start + taken
        if address + size > _START + _BYTES:
            raise CannotRunError("The program allocates more memory than the emulator has.")
        self._taken[address] = size
        return Buffer(name, space, address, nbytes)

    def free(self, address: int) -> None:
        self._libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(self._taken.pop(address)), mmap.MADV_REMOVE)

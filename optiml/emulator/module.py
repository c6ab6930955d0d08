"""A loaded program: its host library, its kernels, its device variables and its allocations."""

import _ctypes
import ctypes
import os
import re
import struct
import tempfile
from pathlib import Path

import numpy as np

from optiml.core.errors import UnsupportedError
from optiml.core.records import KernelResources
from optiml.emulator.instructions.operands import constant, unsigned
from optiml.emulator.kernel import Kernel, variable_name
from optiml.emulator.memory import FUNCTION_WINDOW, Buffer, allocate
from optiml.emulator.ptx import Variable, parse

_SHT_DYNSYM, _STB_WEAK, _STB_GNU_UNIQUE = 11, 2, 10


class Module:
    library: ctypes.CDLL

    def __init__(self, ptx: str) -> None:
        self.unit = unit = parse(ptx)
        self.kernels = {name: Kernel(unit, function) for name, function in unit.functions.items() if function.is_kernel}
        self.registered: dict[int, str] = {}  # host stubs and shadow variables, by address
        self.allocations: dict[int, Buffer] = {}
        self.has_streams = False  # of its own making
        self.variables = {
            name: allocate(variable_name(name), variable.space, variable.nbytes)
            for name, variable in unit.variables.items()
            if variable.space != "shared"
        }
        self.symbols = {name: pointer for pointer, name in enumerate(unit.functions, FUNCTION_WINDOW)}
        self.symbols |= {name: buffer.address for name, buffer in self.variables.items()}
        for name, buffer in self.variables.items():
            self._initialise(buffer, unit.variables[name])

    def open(self, library: Path) -> None:
        # The loader would hand back an earlier load of the same file, statics and all, so it gets a copy.
        with tempfile.NamedTemporaryFile(prefix="optiml-", suffix=".so") as copy:
            copy.write(_without_unique_symbols(library.read_bytes()))
            copy.flush()
            try:
                # DEEPBIND: the stand-in must win even if this process has loaded the real runtime globally.
                self.library = ctypes.CDLL(copy.name, os.RTLD_NOW | os.RTLD_DEEPBIND)
            except OSError as error:
                missing = re.search(r"undefined symbol: ([^\s,]+)", str(error))
                reason = f"it calls {missing[1]}, which the emulator lacks" if missing else str(error)
                raise UnsupportedError(f"The program cannot run on the CPU: {reason}.") from None

    def close(self) -> None:
        if hasattr(self, "library"):
            _ctypes.dlclose(self.library._handle)
            del self.library
        self.allocations.clear()

    def learn(self, resources: tuple[KernelResources, ...]) -> None:
        for each in resources:
            if each.symbol in self.kernels:
                self.kernels[each.symbol].registers = each.registers
                self.kernels[each.symbol].spill_bytes = each.spill_bytes

    def _initialise(self, buffer: Buffer, variable: Variable) -> None:
        items = re.sub(r"[{}\s]", "", variable.initialiser)
        if not items:
            return
        dtype = np.dtype(f"f{variable.element_bytes}") if variable.floating else unsigned(8 * variable.element_bytes)
        if variable.element_bytes == 1 and re.fullmatch(r"[\d,]+", items):  # tables can be large
            values = np.array(items.split(","), np.int64).astype(dtype)
        else:
            values = np.concatenate([self._value(item, dtype) for item in items.split(",")])
        buffer.data[: values.nbytes] = values.view(np.uint8)

    def _value(self, item: str, dtype: np.dtype) -> np.ndarray:
        """A number, an address such as `generic(table)+4`, or one byte of an address: `0xFF00(table)`."""
        pointer = re.fullmatch(r"(?:(0x[0-9A-Fa-f]+)\()?(?:generic\()?([A-Za-z_$][\w$]*)\)?(?:\+(\d+))?\)?", item)
        if pointer is None:
            return constant(item, dtype)
        address = self.symbols.get(pointer[2], 0) + int(pointer[3] or 0)
        return constant(str(address >> (int(pointer[1], 16).bit_length() - 8 if pointer[1] else 0)), dtype)


def _without_unique_symbols(library: bytes) -> bytearray:
    """GCC marks the statics of templates and inline functions as one per process. Here each load needs its own."""
    image = bytearray(library)
    (table,), (entry_bytes, count) = struct.unpack_from("Q", image, 0x28), struct.unpack_from("HH", image, 0x3A)
    for section in range(count):
        _, kind, _, _, start, nbytes = struct.unpack_from("IIQQQQ", image, table + section * entry_bytes)
        for info in range(start + 4, start + nbytes, 24) if kind == _SHT_DYNSYM else ():
            if image[info] >> 4 == _STB_GNU_UNIQUE:
                image[info] = _STB_WEAK << 4 | image[info] & 15
    return image

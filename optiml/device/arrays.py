"""Buffers on either device, and the operations of arrays.cu on them."""

import ctypes
import weakref
from ctypes import c_double, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from optiml.core.signature import Element, numpy_dtype
from optiml.toolchain.native import device_library, host_binary

SOURCE = Path(__file__).with_name("arrays.cu")
_TYPES = ["bool", *(f"{u}int{bits}" for bits in (8, 16, 32, 64) for u in ("", "u"))]
_TYPES += ["float16", "bfloat16", "float32", "float64"]
_SHAPES = ["normal", "folded", "integers", "sparse", "wide", "rising", "bits", "poison"]
_SPREADS = ["few", "sparse", "rising", "falling", "stripes", "all", "leading"]
_OUT_OF_MEMORY = 2


class DeviceError(Exception):
    """An operation of OptiML's own failed on the device."""


class View(ctypes.Structure):
    _fields_ = [("base", c_void_p), *((name, c_int64) for name in ("count", "stride", "width", "size", "type"))]

    @property
    def dtype(self) -> str:
        return str(_TYPES[self.type])

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


class Bounds(ctypes.Structure):
    _fields_ = [
        ("by_binade", c_void_p),
        *((name, c_double) for name in ("relative", "noise_factor")),
        *((name, c_int64) for name in ("exact", "poisoned", "overflows", "partial_original", "partial_actual")),
    ]


class Tally(ctypes.Structure):
    """How many values were flagged, and the index of the first."""

    _fields_ = [("count", c_uint64), ("first", c_uint64)]


def views(address: int, element: Element, count: int) -> list[View]:
    """One view for each lane of `count` elements."""
    if element.is_uniform:
        lane = element.lanes[0]
        return [View(address, count * lane.width, lane.itemsize, 1, lane.itemsize, _TYPES.index(lane.dtype))]
    return [
        View(
            address + lane.offset, count * lane.width, element.size, lane.width, lane.itemsize, _TYPES.index(lane.dtype)
        )
        for lane in element.lanes
    ]


def arrays_library(arch: str | None) -> Path:
    """For a GPU of this architecture, or with None for the CPU."""
    return device_library(SOURCE, arch) if arch else host_binary(SOURCE, "-fno-strict-aliasing")


class Block:
    """Memory that is freed with this object."""

    def __init__(self, arrays: "Arrays", nbytes: int) -> None:
        address = c_void_p()
        arrays.invoke("allocate", ctypes.byref(address), c_size_t(max(nbytes, 1)))
        self.address, self.nbytes = int(address.value or 0), nbytes
        weakref.finalize(self, arrays.library.release, address).atexit = False

    def view(self, dtype: str) -> View:
        return views(self.address, Element.of(dtype), self.nbytes // numpy_dtype(dtype).itemsize)[0]


class Arrays:
    def __init__(self, arch: str | None) -> None:
        self.library = ctypes.CDLL(str(arrays_library(arch)))

    def invoke(self, name: str, *arguments: Any) -> None:
        error = getattr(self.library, name)(*arguments)
        if error == _OUT_OF_MEMORY:
            raise MemoryError("the device is out of memory")
        if error:
            raise DeviceError(f"CUDA error {error} in `{name}`")

    def block(self, nbytes: int, byte: int | None = None) -> Block:
        block = Block(self, nbytes)
        if byte is not None:
            self.set(block.address, byte, nbytes)
        return block

    def set(self, address: int, byte: int, nbytes: int) -> None:
        self.invoke("set", c_void_p(address), byte, c_size_t(nbytes))

    def copy(self, to: int, source: int, nbytes: int) -> None:
        self.invoke("copy", c_void_p(to), c_void_p(source), c_size_t(nbytes))

    def write(self, address: int, values: np.ndarray) -> None:
        values = np.ascontiguousarray(values)
        self.copy(address, values.ctypes.data, values.nbytes)

    def upload(self, values: np.ndarray) -> Block:
        block = self.block(values.nbytes)
        self.write(block.address, values)
        return block

    def read(self, address: int, nbytes: int) -> np.ndarray:
        values = np.empty(nbytes, np.uint8)
        self.copy(values.ctypes.data, address, nbytes)
        return values

    def raw_item(self, view: View, index: int) -> np.ndarray:
        address = view.base + index // view.width * view.stride + index % view.width * view.size
        return self.read(address, view.size).view(numpy_dtype(view.dtype))

    def fill(self, view: View, shape: str, offset: float, scale: float, seed: int) -> None:
        self.invoke("fill", view, _SHAPES.index(shape), c_double(offset), c_double(scale), c_uint64(seed))

    def plant(self, view: View, values: np.ndarray, spread: str, seed: int, *, vary: bool) -> None:
        table = self.upload(values.astype(np.float64))
        self.invoke("plant", view, table.view("float64"), _SPREADS.index(spread), vary, c_uint64(seed))

    def convert(self, to: View, source: View, scale: float = 1.0) -> None:
        self.invoke("convert", to, source, c_double(scale))

    def nudge(self, view: View, bit: int, seed: int) -> None:
        self.invoke("nudge", view, bit, c_uint64(seed))

    def sample(self, view: View, most: int) -> np.ndarray:
        """Up to `most` values as float64, from the same places in any view of the same length."""
        block = self.block(8 * min(most, view.count))
        self.invoke("sample", block.view("float64"), view)
        return self.read(block.address, block.nbytes).view(np.float64)

    def raise_noise(self, noise: View, a: View, b: View, *, jumps: bool) -> None:
        self.invoke("raise_noise", noise, a, b, jumps)

    def count_different(self, a: View, b: View) -> Tally:
        return self._tally("count_different", a, b)

    def count_new_nans(self, after: View, before: View) -> Tally:
        return self._tally("count_new_nans", after, before)

    def count_wrong(
        self, actual: View, original: View, initial: View, truth: View, noise: View, bounds: Bounds
    ) -> Tally:
        return self._tally("count_wrong", actual, original, initial, truth, noise, bounds)

    def _tally(self, name: str, *arguments: Any) -> Tally:
        tally = Tally()
        self.invoke(name, *arguments, ctypes.byref(tally))
        return tally

"""Tensor maps, which tell the copy engine (TMA) how to cut boxes from an array. Their 128 bytes are opaque."""

import struct
from collections.abc import Callable
from typing import NamedTuple

from optiml.emulator.results import CannotRunError

MAP_BYTES = 128
_MAGIC = b"TMAP"
_LAYOUT = struct.Struct("<4s4BQ5Q4Q5H5B")
_MOST_AXES = 5
_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16", "f32", "tf32", "tf32")  # by their enum
_SWIZZLE_BYTES = (16, 32, 64, 128)  # by their enum; rows of 16 bytes stay as they are


class TensorMap(NamedTuple):
    """Axes count from the innermost."""

    kind: str
    address: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    box: tuple[int, ...]
    steps: tuple[int, ...]  # between the elements that are taken
    swizzle_bytes: int
    fills_with_nan: bool


def encode(read: Callable[[int, int], bytes], *arguments: int) -> bytes | None:
    """From the arguments of cuTensorMapEncodeTiled after the first. None if the driver would refuse them."""
    kind, rank, address, sizes_at, strides_at, box_at, steps_at, interleave, swizzle, _, fill = arguments
    if interleave or kind >= len(_TYPES) or swizzle >= len(_SWIZZLE_BYTES):
        raise CannotRunError("The emulator cannot run interleaved or packed tensor maps, or Blackwell's swizzles.")
    if not 1 <= rank <= _MOST_AXES:
        return None

    def numbers(at: int, code: str, count: int) -> tuple[int, ...]:
        return struct.unpack(f"{count}{code}", read(at, count * struct.calcsize(code))) if count else ()

    sizes, strides = numbers(sizes_at, "Q", rank), numbers(strides_at, "Q", rank - 1)
    box, steps = numbers(box_at, "I", rank), numbers(steps_at, "I", rank)
    row_bytes = box[0] * element_bytes(_TYPES[kind])
    is_valid = (
        all(number % 16 == 0 for number in (address, row_bytes, *strides))
        and all(0 < size <= 1 << 32 for size in sizes)
        and all(stride < 1 << 40 for stride in strides)
        and all(0 < side <= 256 for side in box)
        and all(0 < step <= 8 for step in steps)
        and (not swizzle or row_bytes <= _SWIZZLE_BYTES[swizzle])
        and (not fill or "f" in _TYPES[kind])
    )
    padding = (0,) * (_MOST_AXES - rank)
    fields = (number for axes in (sizes, strides, box, steps) for number in axes + padding)
    return _LAYOUT.pack(_MAGIC, kind, rank, swizzle, fill, address, *fields).ljust(MAP_BYTES) if is_valid else None


def decode(data: bytes) -> TensorMap | None:
    magic, kind, rank, swizzle, fill, address, *fields = _LAYOUT.unpack_from(data)
    if magic != _MAGIC:
        return None
    strides, steps = (element_bytes(_TYPES[kind]), *fields[5:9]), (1, *fields[15:])  # the innermost step is ignored
    sizes, strides, box, steps = (tuple(axes[:rank]) for axes in (fields[:5], strides, fields[9:14], steps))
    return TensorMap(_TYPES[kind], address, sizes, strides, box, steps, _SWIZZLE_BYTES[swizzle], bool(fill))


def element_bytes(kind: str) -> int:
    return int(kind.lstrip("bfstu")) // 8

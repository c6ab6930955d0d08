"""The entry point's parameters."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64", "complex32": "float16"}


def numpy_dtype(name: str) -> np.dtype:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def dtype_name(array: Any) -> str:
    """Of an array or a tensor, as numpy spells it."""
    return str(array.dtype).removeprefix("torch.")


@dataclass(frozen=True)
class Lane:
    """`width` adjacent numbers of one type inside an element."""

    dtype: str
    offset: int = 0
    width: int = 1

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def itemsize(self) -> int:
        return numpy_dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Element:
    """What a pointer points to, or a scalar is: a number, a vector type or a plain struct."""

    name: str
    size: int
    lanes: tuple[Lane, ...]

    @staticmethod
    def of(dtype: str, width: int = 1) -> "Element":
        lane = Lane(dtype, 0, width)
        return Element(dtype if width == 1 else f"{dtype}x{width}", lane.itemsize * width, (lane,))

    @property
    def has_integers(self) -> bool:
        return not all(lane.is_float for lane in self.lanes)

    @property
    def is_uniform(self) -> bool:
        """True if a buffer of these is a plain array of one type."""
        return len(self.lanes) == 1 and self.lanes[0].itemsize * self.lanes[0].width == self.size

    @property
    def dtype(self) -> np.dtype:
        """The type of an array that holds these: a number's, or a record's with a field for each lane."""
        if self.is_uniform:
            return numpy_dtype(self.lanes[0].dtype)
        formats = [(numpy_dtype(lane.dtype), (lane.width,)) for lane in self.lanes]
        names, offsets = [f"f{i}" for i in range(len(formats))], [lane.offset for lane in self.lanes]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": self.size})


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Literal["scalar", "pointer", "stream", "global"]  # a global is a __device__ or __constant__ variable
    element: Element
    const: bool = False
    length: int = 0  # of a global, in elements

    @property
    def is_buffer(self) -> bool:
        return self.kind in ("pointer", "global")

    @property
    def is_number(self) -> bool:
        return self.kind == "scalar" and self.element == Element.of(self.element.lanes[0].dtype)

    @property
    def is_integer(self) -> bool:
        return self.is_number and "int" in self.element.name


Signature = tuple[Parameter, ...]
OPAQUE = Element("void", 1, (Lane("uint8"),))

"""The entry point's parameters. Names come from the source; types and sizes come from the compiler."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from optiml.core.errors import InputError

_NUMBERS = {
    "bool": "bool",
    "char": "int8",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long": "int64",
    "unsigned long": "uint64",
    "long long": "int64",
    "unsigned long long": "uint64",
    "__half": "float16",
    "__nv_bfloat16": "bfloat16",
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "float": "float32",
    "double": "float64",
}
COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64", "complex32": "float16"}
_PAIRS = {"__half2": "float16", "__nv_bfloat162": "bfloat16"}
_VECTOR = re.compile(r"(u?)(char|short|int|longlong|long|float|double)([1-4])(_\d+a)?")

# Asks the compiler: a list of (number, type) expressions gives a list of their values and spellings.
Ask = Callable[[Sequence[tuple[str, str]]], list[tuple[int, str]]]
FieldNames = Callable[[str], Sequence[str] | None]


def numpy_dtype(name: str) -> np.dtype:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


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


def read_signature(pointer_type: str, names: Sequence[str], ask: Ask, field_names: FieldNames) -> Signature:
    """`pointer_type` is the compiler's spelling of a pointer to the entry: `void (*)(float const*, int)`."""
    types = _split(pointer_type.split("(*)(", 1)[1].removesuffix(" noexcept")[:-1])
    if len(types) != len(names):
        raise InputError(f"The entry point's parameters could not be read from the source; its type is {pointer_type}.")
    return tuple(_parameter(name, spelling, ask, field_names) for name, spelling in zip(names, types, strict=True))


def read_element(spelling: str, ask: Ask, field_names: FieldNames) -> Element:
    spelling = re.sub(r"\s*\b(const|volatile)\b", "", spelling).strip()
    if array := re.fullmatch(r"(.*?) ?\[(\d+)\](.*)", spelling):
        inner, count = read_element(array[1] + array[3], ask, field_names), int(array[2])
        lanes = [replace(lane, offset=lane.offset + i * inner.size) for i in range(count) for lane in inner.lanes]
        return Element(spelling, inner.size * count, _merged(lanes))
    if spelling in _NUMBERS:
        return Element.of(_NUMBERS[spelling])
    if spelling in _PAIRS:
        return Element.of(_PAIRS[spelling], 2)
    if vector := _VECTOR.fullmatch(spelling):
        number = "unsigned " * len(vector[1]) + vector[2].replace("longlong", "long")
        return Element.of(_NUMBERS[number], int(vector[3]))
    if spelling == "void":
        return OPAQUE
    if "*" in spelling:
        raise InputError(f"it holds a pointer ({spelling}); pass each buffer as a parameter of its own")
    return _composite(spelling, ask, field_names)


def _parameter(name: str, spelling: str, ask: Ask, field_names: FieldNames) -> Parameter:
    if spelling == "CUstream_st*":
        return Parameter(name, "stream", Element.of("uint64"))
    pointee = spelling.replace(" (*)", "") if "(*) [" in spelling else spelling.removesuffix("*")
    is_const = bool(re.search(r"\bconst\b[^>]*$", pointee))  # not in a template's arguments
    try:
        if spelling.endswith("&") and not is_const:
            raise InputError("it is a reference that the entry may write to")
        element = read_element(pointee.removesuffix("&"), ask, field_names)
    except InputError as error:
        raise InputError(f"Parameter `{name}` of type `{spelling}` cannot be supplied: {error}.") from None
    return Parameter(name, "scalar" if pointee == spelling else "pointer", element, is_const)


def _composite(spelling: str, ask: Ask, field_names: FieldNames) -> Element:
    fields = field_names(spelling.split("<")[0].split("::")[-1]) or ()
    questions = [(f"sizeof({spelling})", "void"), (f"__is_enum({spelling})", "void")]
    questions += [(f"offsetof({spelling}, {name})", f"decltype({spelling}::{name})") for name in fields]
    (size, _), (is_enum, _), *members = ask(questions)
    if is_enum:
        return Element(spelling, size, (Lane(f"int{8 * size}"),))
    if not members:
        raise InputError(f"`{spelling}` is neither a number nor a plain struct defined in this file")
    lanes = [
        replace(lane, offset=offset + lane.offset)
        for offset, member in members
        for lane in read_element(member, ask, field_names).lanes
    ]
    return Element(spelling, size, _merged(lanes))


def _merged(lanes: list[Lane]) -> tuple[Lane, ...]:
    merged = lanes[:1]
    for lane in lanes[1:]:
        last = merged[-1]
        if lane.dtype == last.dtype and lane.offset == last.offset + last.width * last.itemsize:
            merged[-1] = replace(last, width=last.width + lane.width)
        else:
            merged.append(lane)
    return tuple(merged)


def _split(types: str) -> list[str]:
    parts, depth = [""], 0
    for character in types:
        depth += (character in "<(") - (character in ">)")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]

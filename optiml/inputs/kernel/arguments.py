"""Turning the user's `args` (scalars, numpy arrays, torch tensors) into allocations and arguments."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from optiml.core.errors import InputError
from optiml.core.options import Args, require_known
from optiml.core.records import Card
from optiml.core.signature import COMPLEX_PARTS, OPAQUE, Element, Lane, Parameter, Signature, dtype_name, numpy_dtype
from optiml.core.workload import Allocation, Argument, Number, Pointer, Stored, Workload
from optiml.inputs.kernel.arrays import store_bytes

_RANGE = re.compile(r"\s*randint\s*\(\s*0\s*,(.+)\)\s*")


@dataclass(frozen=True)
class _Span:
    """The bytes that an array covers in the memory that it is a view of."""

    parameter: Parameter
    dtype: str
    space: str
    address: int
    skew: int
    data: np.ndarray


def given_workload(args: Args, signature: Signature, folder: Path, card: Card | None = None) -> Workload:
    """The part of a workload that `args` supplies. Arrays are copied into `folder`; the user's are never written."""
    if not isinstance(args, Mapping):
        raise InputError(
            f"args must be a dict of parameter names to values, or a list of such dicts, not {type(args)}."
        )
    require_known(args, [parameter.name for parameter in signature], "argument")
    arguments: dict[str, Argument] = {}
    spans = []
    for parameter in signature:
        value = args.get(parameter.name)
        if parameter.name not in args or parameter.kind == "stream":
            continue
        if parameter.kind == "scalar":
            arguments[parameter.name] = _scalar(parameter, value)
        elif value is None:
            arguments[parameter.name] = None
        elif not isinstance(value, str):  # else a range
            spans.append(_span(parameter, value))
    allocations, groups = [], _overlapping(spans)
    if card is not None:  # before they are copied
        ends = (max(span.address + span.data.size for span in group) - group[0].address for group in groups)
        require_fit({group[0].parameter.name: end for group, end in zip(groups, ends, strict=True)}, card)
    for group in groups:
        allocations.append(_allocation(group, folder))
        arguments |= {s.parameter.name: Pointer(allocations[-1].name, s.address - group[0].address) for s in group}
    return Workload(tuple(allocations), arguments)


def index_ranges(workloads: Sequence[Args], signature: Signature) -> dict[str, str]:
    """The limit of each array that was given as `randint(0, limit)`, a formula in the scalars."""
    limits: dict[str, str] = {}
    for parameter in (each for each in signature if each.is_buffer):
        name = parameter.name
        for text in (args[name] for args in workloads if isinstance(args.get(name), str)):
            found = _RANGE.fullmatch(text)
            if not found or not parameter.element.has_integers:
                raise InputError(
                    f"`{name}` points to {parameter.element.name}, and {text!r} cannot fill it. Give an array; "
                    "for integers, a range that starts at 0 will do too: 'randint(0, n)'."
                )
            if limits.setdefault(name, found[1].strip()) != found[1].strip():
                raise InputError(f"`{name}` has two ranges. Give one formula in the scalars for all workloads.")
    return limits


def require_fit(nbytes: Mapping[str, int], card: Card, sizes: str = "") -> None:
    if sum(nbytes.values()) > card.memory_bytes:
        largest = max(nbytes, key=nbytes.__getitem__)
        raise InputError(
            f"The buffers take {sum(nbytes.values()) / 2**30:,.1f} GiB{sizes and f' with {sizes}'} (`{largest}` "
            f"{nbytes[largest] / 2**30:,.1f}), and the {card.name} has {card.memory_bytes / 2**30:.0f} GiB. "
            "Use smaller sizes."
        )


def _scalar(parameter: Parameter, value: Any) -> Number | tuple[Number, ...]:
    lanes = [lane for lane in parameter.element.lanes for _ in range(lane.width)]
    if isinstance(value, bytes) and len(value) == parameter.element.size:  # as captured from a program
        parts = (np.frombuffer(value, numpy_dtype(e.dtype), e.width, e.offset) for e in parameter.element.lanes)
        value = [float(each) if "float" in part.dtype.name else int(each) for part in parts for each in part]
    value = value.tolist() if hasattr(value, "tolist") else value
    values = list(value) if isinstance(value, tuple | list) else [value]
    if len(values) != len(lanes) or not all(isinstance(each, int | float) for each in values):
        wanted = "a number" if len(lanes) == 1 else f"a tuple of its {len(lanes)} numbers"
        raise InputError(f"`{parameter.name}` is passed by value ({parameter.element.name}), so give {wanted}.")
    numbers = tuple(_number(parameter.name, lane, each) for lane, each in zip(lanes, values, strict=True))
    return numbers[0] if len(numbers) == 1 else numbers


def _number(name: str, lane: Lane, value: Number) -> Number:
    if lane.is_float:
        return float(value)
    low, high = (0, 1) if lane.dtype == "bool" else (np.iinfo(lane.dtype).min, np.iinfo(lane.dtype).max)
    if not math.isfinite(value) or value != int(value) or not low <= value <= high:
        raise InputError(f"`{name}` is {lane.dtype}, and {value} is not a whole number from {low} to {high}.")
    return int(value)


def _span(parameter: Parameter, value: Any) -> _Span:
    if hasattr(value, "untyped_storage"):
        span = _tensor_span(parameter, value)
    elif isinstance(value, np.ndarray):
        span = _array_span(parameter, value)
    else:
        raise InputError(
            f"`{parameter.name}` is a pointer to {parameter.element.name}, but got {type(value).__name__}. "
            "Give a numpy array or a torch tensor, None for a null pointer, or leave it out."
        )
    element = parameter.element
    if element.is_uniform and element != OPAQUE and span.dtype != "record":
        wanted = element.lanes[0].dtype
        if COMPLEX_PARTS.get(span.dtype, span.dtype) != wanted:
            raise InputError(f"`{parameter.name}` points to {wanted}, but the array is {span.dtype}. Convert it first.")
    if parameter.kind == "global" and span.data.size != parameter.length * element.size:
        raise InputError(
            f"`{parameter.name}` holds {parameter.length} elements, so give an array of exactly that many."
        )
    if span.data.size % element.size:
        raise InputError(f"`{parameter.name}` has {span.data.size} bytes, not a whole number of {element.name}.")
    return span


def _array_span(parameter: Parameter, array: np.ndarray) -> _Span:
    if array.dtype.hasobject or not array.dtype.isnative or min(array.strides, default=0) < 0:
        raise InputError(f"`{parameter.name}` is reversed, byte-swapped or holds objects. Pass a plain copy of it.")
    count = 1 + sum((n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)) // array.itemsize
    first = array.reshape(1) if array.ndim == 0 else array
    flat = np.lib.stride_tricks.as_strided(
        first.view(f"V{array.itemsize}"), (count if array.size else 0,), (array.itemsize,)
    )
    owner = array.base if isinstance(array.base, np.ndarray) else array
    dtype = "record" if array.dtype.names else array.dtype.name
    address = array.ctypes.data
    return _Span(parameter, dtype, "cpu", address, (address - owner.ctypes.data) % 16, flat.view(np.uint8))


def _tensor_span(parameter: Parameter, tensor: Any) -> _Span:
    import torch

    count = 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    flat = tensor.detach().as_strided((count if tensor.numel() else 0,), (1,))
    skew = tensor.storage_offset() * tensor.element_size() % 16
    dtype = dtype_name(tensor)
    return _Span(parameter, dtype, str(tensor.device), tensor.data_ptr(), skew, flat.view(torch.uint8).cpu().numpy())


def _overlapping(spans: list[_Span]) -> list[list[_Span]]:
    groups: list[list[_Span]] = []
    for span in sorted(spans, key=lambda span: (span.space, span.address)):
        if groups and any(s.space == span.space and span.address < s.address + s.data.size for s in groups[-1]):
            groups[-1].append(span)
        else:
            groups.append([span])
    return sorted(groups, key=lambda group: group[0].parameter.name)


def _allocation(group: list[_Span], folder: Path) -> Allocation:
    first = group[0]
    data = first.data
    if len(group) > 1:
        data = np.empty(max(span.address + span.data.size for span in group) - first.address, np.uint8)
        for span in group:
            data[span.address - first.address :][: span.data.size] = span.data
    element = first.parameter.element
    if element == OPAQUE and first.dtype != "record":
        element = Element.of(numpy_dtype(COMPLEX_PARTS.get(first.dtype, first.dtype)).name)
    if data.size % element.size or len({span.dtype for span in group}) > 1:
        element = OPAQUE
    path = store_bytes(data, folder)
    return Allocation(first.parameter.name, element, data.size // element.size, Stored(str(path)), first.skew)

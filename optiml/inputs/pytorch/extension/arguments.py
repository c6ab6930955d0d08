"""Arguments for a wrapper's tensors, as arguments for its launcher's pointers and sizes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from optiml.core.errors import InputError
from optiml.core.options import Args
from optiml.core.signature import dtype_name
from optiml.inputs.pytorch.extension.values import Input, Values
from optiml.inputs.pytorch.extension.wrapper import words

_TYPES = {"float16": "at::Half", "bfloat16": "at::BFloat16", "float32": "float", "float64": "double"}
_TYPES |= {"int32": "int", "int64": "int64_t", "uint8": "uint8_t", "int8": "int8_t", "int16": "int16_t"}


def dispatched_type(values: Values, args: Any) -> str | None:
    """The element type of the tensor that a dispatch macro looks at, if that tensor was given."""
    for dispatch in values.site.dispatches:
        names = (name for name in words(dispatch) if name in values.wrapper.owners)
        tensor = _given(values, next(names, ""), args) if isinstance(args, Mapping) else None
        if tensor is not None:
            return _TYPES.get(dtype_name(tensor))
    return None


def for_launcher(values: Values, inputs: tuple[Input, ...], args: Args) -> Args:
    if not isinstance(args, Mapping):
        return args
    own = {each.name for each in values.wrapper.parameters}
    found = {name: value for name, value in args.items() if name not in own or name not in values.wrapper.owners}
    found = {name: value for name, value in found.items() if name not in own or name in {each.name for each in inputs}}
    for name in own & values.wrapper.owners & set(args):
        if args[name] is not None and not hasattr(args[name], "shape"):
            sizes = ", ".join(each.name for each in inputs if "*" not in each.type and "Stream" not in each.type)
            raise InputError(f"`{name}` is a tensor. Give an array, or leave it out and give sizes: {sizes}.")
    for each in inputs:
        tensor = _given(values, each.tensor, args)
        if each.name in found or not each.tensor:
            continue
        if each.what == "pointer" and _origin(values, each.tensor) in args:
            is_packed = ".contiguous" in each.argument or _origin(values, each.tensor) != each.tensor
            found[each.name] = _packed(tensor) if is_packed and tensor is not None else tensor
        elif each.what == "defined" and each.tensor in args:
            found[each.name] = tensor is not None
        elif tensor is not None and (number := _measure(each, tensor, args)) is not None:
            found[each.name] = number
    return found


def _origin(values: Values, tensor: str) -> str:
    source = values.derived_from(tensor)
    return tensor if source == tensor else _origin(values, source)


def _given(values: Values, tensor: str, args: Args) -> Any:
    """The array that was given for a tensor, unless the wrapper reshapes that."""
    name = _origin(values, tensor)
    value = args.get(name)
    return value if hasattr(value, "shape") and values.is_settled(name) else None


def _packed(tensor: Any) -> Any:
    return tensor.contiguous() if hasattr(tensor, "contiguous") else np.ascontiguousarray(tensor)


def _measure(input: Input, tensor: Any, args: Args) -> int | None:
    shape = tuple(tensor.shape)
    if input.what in ("numel", "dim"):
        return math.prod(shape) if input.what == "numel" else len(shape)
    try:
        axes = [int(args.get(axis, axis)) for axis in input.axes]
    except ValueError:
        return None
    if not all(-len(shape) <= axis < len(shape) for axis in axes):
        raise InputError(f"The extension reads axis {max(axes)} of `{input.tensor}`, whose shape is {shape}.")
    if input.what == "stride":
        return tensor.stride(axes[0]) if hasattr(tensor, "stride") else tensor.strides[axes[0]] // tensor.itemsize
    along = math.prod(shape[axis] for axis in axes)
    return along if input.what == "size" else math.prod(shape) // max(along, 1)

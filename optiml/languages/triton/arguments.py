"""Reading the user's arguments: tensors with their shapes and strides, numbers, and anything else as it is."""

import ast
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optiml.core.errors import InputError
from optiml.core.options import Args, require_known
from optiml.core.scalars import SMALL
from optiml.core.signature import dtype_name
from optiml.core.workload import Number
from optiml.languages.triton.interface import Interface, Tensor, Value, named

DTYPES = ("float16", "bfloat16", "float32", "float64", "bool", "uint8", "int8", "int16", "int32", "int64")
_RANDOM = re.compile(r"\s*(torch\.)?rand(n|int)\s*\(.*\)\s*")
_TYPES = {bool: "bool", int: "int64", float: "float64"}
_KINDS = "Give tensors, numbers, text, None, a torch.dtype, or tuples of these."
_NONE_MARKS = (-1, -100)  # among indices


@dataclass(frozen=True)
class Random:
    """A tensor that was given as text."""

    shape: tuple[int, ...]
    dtype: str
    limit: int | None = None
    strides: tuple[int, ...] | None = None  # unless it is contiguous


@dataclass(frozen=True)
class Given:
    """In `interface`, each axis of each tensor has a scalar of its own."""

    interface: Interface
    scalars: list[dict[str, Number]]  # for each call
    tensors: list[dict[str, Any]]  # likewise
    sizes: list[str]  # the scalars that are axes, or integer arguments that may repeat one


def read_calls(calls: Sequence[Args], defaults: Args, lengths: Collection[int] = ()) -> Given:
    """`lengths` are those of the first call's results, which an integer argument may set."""
    if not all(isinstance(each, Mapping) for each in calls):
        raise InputError("args must be a dict of parameter names to values, or a list of such dicts.")
    calls = [{**defaults, **each} for each in calls]
    leaves = [{key: _read(key, leaf) for pair in each.items() for key, leaf in named(*pair)} for each in calls]
    tensors = [{name: value for name, value in each.items() if _is_tensor(value)} for each in leaves]
    inputs = [tuple(_described(name, value) for name, value in each.items()) for each in tensors]
    axes = [{axis_name(n, at): size for n, x in each.items() for at, size in enumerate(x.shape)} for each in tensors]

    def is_scalar(name: str, value: Any) -> bool:
        """Other integers are modes, such as an axis, which mean nothing at values that the user has not named."""
        is_length = type(value) is int and (value in axes[0].values() or (value in lengths and value > SMALL))
        is_size = is_length and (value > SMALL or name not in calls[0]) and defaults.get(name) != value
        varies = isinstance(value, int) and any(each.get(name) != value for each in leaves)
        return isinstance(value, bool | float) or is_size or varies

    types = {name: _TYPES[type(value)] for name, value in leaves[0].items() if is_scalar(name, value)}
    interfaces = [
        Interface(
            {n: _value(n, each, read, types) for n, each in sorted(call.items())},
            own,
            dict.fromkeys(axes[0], "int64") | types,
        )
        for call, read, own in zip(calls, leaves, inputs, strict=True)
    ]
    if any(each.arguments != interfaces[0].arguments or set(each.inputs) != set(inputs[0]) for each in interfaces):
        raise InputError(
            "The workloads and tests of a Triton function may differ only in sizes and numbers. "
            "Give the same arguments in each, with the same types and layouts."
        )
    scalars = [own | {name: read[name] for name in types} for own, read in zip(axes, leaves, strict=True)]
    return Given(interfaces[0], scalars, tensors, [*(name for name in types if types[name] == "int64"), *axes[0]])


def spelled(call: Args) -> dict[str, str]:
    """With random tensors of the same shapes."""

    def text(name: str, value: Any) -> str:
        if isinstance(value, tuple | list):
            return ",".join(text(name, each) for each in value) + ("," if len(value) == 1 else "")
        if not _is_tensor(value := _read(name, value)):
            return str(value) if str(value).startswith("torch.") else repr(value)
        return random_like(value)

    return {name: text(name, value) for name, value in call.items()}


def random_like(tensor: Any) -> str:
    limit, strides = index_limit(tensor), _strides(tensor)
    words = [*map(str, tensor.shape), f"dtype={dtype_name(tensor)}", *([f"stride={strides}"] if strides else [])]
    return f"randint(0, {limit}, {', '.join(words)})" if limit else f"randn({', '.join(words)})"


def axis_name(tensor: str, axis: int) -> str:
    return f"{tensor}_dim{axis}"


def index_limit(tensor: Any) -> int | None:
    """One more than the largest value, if they can be indices. None for floats and for other integers."""
    if isinstance(tensor, Random):
        return tensor.limit
    if "int" not in dtype_name(tensor) or not math.prod(tensor.shape):
        return None
    return int(tensor.max()) + 1 if int(tensor.min()) >= 0 or int(tensor.min()) in _NONE_MARKS else None


def holds_offsets(tensor: Any) -> bool:
    """Rising integers, such as the starts of sequences, which random ones cannot stand in for."""
    is_list = (
        not isinstance(tensor, Random) and "int" in dtype_name(tensor) and len(tensor.shape) == 1 and len(tensor) > 1
    )
    return bool(is_list and (tensor[1:] >= tensor[:-1]).all() and tensor[-1] > tensor[0])


def holds_distinct_indices(tensor: Any) -> bool:
    is_given = not isinstance(tensor, Random) and bool(index_limit(tensor))
    return is_given and 1 < len(values := tensor.reshape(-1).tolist()) == len(set(values))


def _read(name: str, value: Any) -> Any:
    if isinstance(value, str) and _RANDOM.fullmatch(value):
        return _random(name, value)
    value = value.item() if isinstance(value, np.generic) else value
    value = str(value) if type(value).__name__ == "dtype" and str(value).startswith("torch.") else value
    if not (value is None or _is_tensor(value) or type(value) in (bool, int, float, str)):
        raise InputError(f"`{name}` is a {type(value).__name__}. {_KINDS}")
    return value


def _random(name: str, text: str) -> Random:
    try:
        call = ast.parse(text.strip(), mode="eval").body
        assert isinstance(call, ast.Call)
        keywords = {each.arg: each.value for each in call.keywords}
        strides = tuple(map(int, ast.literal_eval(keywords["stride"]))) if "stride" in keywords else None
        numbers = [int(leaf) for _, leaf in named("", [ast.literal_eval(each) for each in call.args])]
        is_index = "randint" in ast.unparse(call.func)
        assert min(numbers, default=0) >= 0 and (not is_index or (numbers[0] == 0 and numbers[1] > 0))
        shape = tuple(numbers[2:] if is_index else numbers)
        assert keywords.keys() <= {"dtype", "stride"} and (strides is None or len(strides) == len(shape))
    except (SyntaxError, ValueError, TypeError, IndexError, AssertionError):
        raise InputError(
            f"`{name}`: {text!r} is no tensor. Write 'randn(8192, 4096, dtype=float16)' or 'randint(0, 100, (8192,))'."
        ) from None
    dtype = ast.unparse(keywords["dtype"]) if "dtype" in keywords else "int64" if is_index else "float32"
    return Random(shape, dtype.removeprefix("torch."), numbers[1] if is_index else None, strides)


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Random | np.ndarray) or hasattr(value, "untyped_storage")


def _strides(tensor: Any) -> tuple[int, ...] | None:
    """In elements, unless it is contiguous."""
    if isinstance(tensor, Random):
        return tensor.strides
    if isinstance(tensor, np.ndarray):
        return None if tensor.flags.c_contiguous else tuple(each // tensor.itemsize for each in tensor.strides)
    return None if tensor.is_contiguous() else tuple(tensor.stride())


def _described(name: str, tensor: Any) -> Tensor:
    require_known([dtype_name(tensor)], DTYPES, f"type of `{name}`")
    shape = tuple(tensor.shape)
    plain = Tensor(name, dtype_name(tensor), tuple(axis_name(name, at) for at in range(len(shape)))).laid_out()
    if not (strides := _strides(tensor)):
        return plain
    order = sorted((at for at in range(len(shape)) if strides[at] and shape[at] > 1), key=strides.__getitem__)
    ends = [1, *(strides[at] * shape[at] for at in order)]
    pads = [strides[at] - end for at, end in zip(order, ends, strict=False)]
    if min(pads, default=0) < 0:
        raise InputError(f"The elements of `{name}` overlap, or run backwards. Pass a contiguous copy of it.")
    units = [at for at in range(len(shape)) if shape[at] == 1]
    return Tensor(name, plain.dtype, plain.shape, (*order, *units), (*map(str, pads), *("0" for _ in units)))


def _value(name: str, given: Any, leaves: Mapping[str, Any], scalars: Mapping[str, str]) -> Value:
    if isinstance(given, dict):
        raise InputError(f"`{name}` is a dict. {_KINDS}")
    if isinstance(given, tuple | list):
        return Value(items=tuple(_value(f"{name}_{at}", each, leaves, scalars) for at, each in enumerate(given)))
    if _is_tensor(leaves[name]):
        return Value(tensor=name)
    return Value(scalar=name) if name in scalars else Value(constant=leaves[name])

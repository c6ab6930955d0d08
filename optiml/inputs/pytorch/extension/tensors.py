"""How PyTorch shows in C++: its names, and the expressions that get a plain value out of a tensor."""

import re
from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Literal

from optiml.source.printer import show, show_type
from optiml.source.syntax import Call, Cast, Conditional, Evaluate, Expr, Index, Name, Node
from optiml.source.trees import find

# What stand_ins.cuh offers to kernels.
STAND_IN = re.compile(
    r"\b(?:at|c10|torch)\s*::\s*(?:Half|BFloat16|acc_type|opmath_type|ceil_div)\b"
    r"|\b(?:gpuAtomicAdd(?:NoReturn)?|CUDA_KERNEL_LOOP(?:_TYPE)?|C10_WARP_SIZE|C10_(?:HOST_)?DEVICE)\b"
    r"|\bC10_LAUNCH_BOUNDS_1\b"
)
_TORCH = re.compile(
    r"\b(?:(?:torch|at|c10|py|pybind11)\s*::\s*\w+|namespace\s+(?:torch|at|c10)\b"
    r"|(?:TORCH|AT|C10|PYBIND11)_\w+|IntArrayRef\b|(?<!::)(?<!:: )Tensor\b(?!\s*<))"
)
_FACTORY = re.compile(r"(?:torch|at)::((?:empty|zeros|ones|full)(?:_like)?)|\.new_(empty|zeros)")
# What may describe a new tensor without reading another's values.
_METADATA = re.compile(
    r"options|TensorOptions|sizes?|strides?|numel|dim|ndimension|(get_)?device|Device|dtype|(scalar_)?type|layout"
    r"|requires_grad|(suggest_)?memory_format|to|cuda|contiguous|view|reshape|vec|IntArrayRef"
)
_SAME_SHAPE = ("contiguous", "value", "detach", "cuda", "clone", "to", "sizes")
_POINTERS = ("data_ptr", "const_data_ptr", "mutable_data_ptr", "data")

What = Literal["pointer", "size", "stride", "numel", "dim", "defined", "stream"]
_PLAIN: dict[str, tuple[What, str]] = {
    "numel": ("numel", "int64_t"),
    "dim": ("dim", "int64_t"),
    "ndimension": ("dim", "int64_t"),
    "defined": ("defined", "bool"),
    "has_value": ("defined", "bool"),
    "stream": ("stream", "cudaStream_t"),
}


@dataclass(frozen=True)
class Accessor:
    node: Expr = field(compare=False)
    owner: str  # the variable that it asks; "" for the current stream
    what: What
    type: str
    axis: str = ""


def torch_name(code: str) -> str:
    """The first thing in the code that needs PyTorch's headers, or ""."""
    found = _TORCH.search(STAND_IN.sub(" ", code))
    return "".join(found[0].split()) if found else ""


def called(call: Call) -> str:
    """The name of the function or method, without what leads to it."""
    return re.split(r"\W", call.function)[-1]


def as_accessor(node: Node, owners: Container[str], shapes: Container[str]) -> Accessor | None:
    """`owners` have PyTorch's types, and `shapes` are those of them that hold `sizes()`."""
    match node:
        case Call() if is_current_stream(node):
            return Accessor(node, "", "stream", "cudaStream_t")
        case Index(Name(owner), axis) if owner in shapes:
            return Accessor(node, owner, "size", "int64_t", show(axis))
        case Index(Call(arguments=()) as sizes, axis) if called(sizes) == "sizes":
            whole = as_accessor(Call(".size", (axis,), (), sizes.receiver), owners, shapes)
            return whole and replace(whole, node=node)
        case Cast(type, operand) if type.pointers and (inner := _as_pointer(operand, owners, shapes)):
            return replace(inner, node=node, type=show_type(type))
        case Conditional(test, then, Name("nullptr" | "NULL")) if inner := _as_pointer(then, owners, shapes):
            is_optional = any(called(each) in ("defined", "has_value", "numel") for each in find(test, Call))
            return replace(inner, node=node) if is_optional else None
        case Call(receiver=Expr() as receiver) if (tensor := origin(receiver, ("contiguous", "value"))) in owners:
            return _asking(node, tensor)
    return None


def _as_pointer(node: Node, owners: Container[str], shapes: Container[str]) -> Accessor | None:
    return found if (found := as_accessor(node, owners, shapes)) and found.what == "pointer" else None


def _asking(call: Call, owner: str) -> Accessor | None:
    match called(call), call.arguments:
        case method, () if method in _POINTERS:
            element = show(call.template[0]) if call.template else "void"
            return Accessor(call, owner, "pointer", f"const {element}*" if "const" in method else f"{element}*")
        case "size" | "stride" as method, (axis,):
            return Accessor(call, owner, "size" if method == "size" else "stride", "int64_t", show(axis))
        case method, () if method in _PLAIN:
            return Accessor(call, owner, *_PLAIN[method])
    return None


def origin(value: Expr | None, methods: Container[str] = _SAME_SHAPE) -> str:
    """`x` for `x.contiguous()` or the like, or else ""."""
    while isinstance(value, Call) and value.receiver and called(value) in methods:
        value = value.receiver
    return value.name if isinstance(value, Name) else ""


def is_current_stream(value: Expr | None) -> bool:
    if isinstance(value, Call) and value.function == ".stream":
        return is_current_stream(value.receiver)
    return isinstance(value, Call) and called(value) == "getCurrentCUDAStream"


def factory_of(value: Expr | None) -> str:
    """ "empty", "zeros_like" and so on, if the value is a new tensor."""
    found = _FACTORY.fullmatch(value.function) if isinstance(value, Call) else None
    return found[1] or found[2] if found else ""


def is_metadata(call: Call) -> bool:
    return bool(_METADATA.fullmatch(called(call)))


def is_launch_check(node: Node) -> bool:
    match node:
        case Evaluate(Call("C10_CUDA_CHECK" | "AT_CUDA_CHECK", (Call("cudaGetLastError"),))):
            return True
    return node == Evaluate(Call("C10_CUDA_KERNEL_LAUNCH_CHECK"))

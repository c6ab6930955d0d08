"""How PyTorch shows in C++: its names, and the expressions that get a plain value out of a tensor."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from optiml.source.edits import Span

HEADER = re.compile(r'#\s*include\s*[<"]\s*(?:(?:torch|ATen|c10|THC|pybind11)\s*/|Python\s*\.\s*h)')
# What stand_ins.cuh offers to kernels.
STAND_IN = re.compile(
    r"\b(?:at|c10|torch)\s*::\s*(?:Half|BFloat16|acc_type|opmath_type|ceil_div)\b"
    r"|\b(?:gpuAtomicAdd(?:NoReturn)?|CUDA_KERNEL_LOOP(?:_TYPE)?|C10_WARP_SIZE|C10_(?:HOST_)?DEVICE)\b"
    r"|\bC10_LAUNCH_BOUNDS_1\b"
)
LAUNCH_CHECK = re.compile(
    r"\b(?:C10_CUDA_KERNEL_LAUNCH_CHECK\s*\(\s*\)|(?:C10|AT)_CUDA_CHECK\s*\(\s*cudaGetLastError\s*\(\s*\)\s*\))\s*;"
)
FACTORY = re.compile(
    r"(?:torch|at)::(?P<how>empty|zeros|ones|full)(?P<like>_like)?\s*\(|\w+\.new_(?P<new>empty|zeros)\("
)
# What may describe a new tensor without reading another's values.
METADATA = re.compile(
    r"options|TensorOptions|sizes?|strides?|numel|dim|ndimension|(get_)?device|Device|dtype|(scalar_)?type|layout"
    r"|requires_grad|(suggest_)?memory_format|to|cuda|contiguous|view|reshape|vec|IntArrayRef"
)
SAME_SHAPE = re.compile(r"(\w+)(?:\.(?:contiguous|value|detach|cuda|clone|to|sizes)\([^()]*\))+")
_TORCH = re.compile(
    r"\b(?:(?:torch|at|c10|py|pybind11)\s*::\s*\w+|namespace\s+(?:torch|at|c10)\b"
    r"|(?:TORCH|AT|C10|PYBIND11)_\w+|IntArrayRef\b|(?<!::)(?<!:: )Tensor\b(?!\s*<))"
)
_STREAM = re.compile(
    r"\b(?:(?:at|c10|torch)::cuda::)?getCurrentCUDAStream\s*\((?:[^()]|\([^()]*\))*\)(?:\.stream\(\))?"
)
_METHODS = (
    r"(?P<pointer>(?:const_|mutable_)?data_ptr|data)\s*(?:<(?P<element>[^<>()]+)>)?\s*\(\s*\)"
    r"|(?P<along>size|stride)\s*\((?P<axis>[^()]+)\)|sizes\(\)\s*\[(?P<index>[^\[\]]+)\]"
    r"|(?P<plain>numel|dim|ndimension|defined|has_value|stream)\s*\(\s*\)"
)
_POINTER_TYPE = r"\s*(?P<type>[\w:\s]+\*)\s*"
_CASTS = [
    (re.compile(rf"\({_POINTER_TYPE}\)\s*\Z"), re.compile("")),
    (re.compile(rf"\({_POINTER_TYPE}\)\s*\(\s*\Z"), re.compile(r"\s*\)")),
    (re.compile(rf"\b\w+_cast\s*<{_POINTER_TYPE}>\s*\(\s*\Z"), re.compile(r"\s*\)")),
]
_IF_PRESENT = re.compile(r"\b\w+(?:\.|->)(?:defined|has_value|numel)\(\)[^?;,=]*\?\s*\Z")
_ELSE_NULL = re.compile(r"\s*:\s*(?:nullptr|NULL)\b")
_LOOK_BACK = 160

What = Literal["pointer", "size", "stride", "numel", "dim", "defined", "stream"]


@dataclass(frozen=True)
class Accessor:
    span: Span
    owner: str  # the variable that it asks; "" for the current stream
    what: What
    type: str
    axis: str = ""


def torch_name(code: str) -> str:
    """The first thing in the code that needs PyTorch's headers, or ""."""
    found = HEADER.search(code) or _TORCH.search(STAND_IN.sub(" ", code))
    return "".join(found[0].split()) if found else ""


def accessors(mask: str, span: Span, owners: Iterable[str], shapes: Iterable[str]) -> list[Accessor]:
    """Those within the span, in order. `owners` have PyTorch's types, and `shapes` are those that hold `sizes()`."""
    found = [Accessor(each.span(), "", "stream", "cudaStream_t") for each in _STREAM.finditer(mask, *span)]
    found += _asked(mask, span, "|".join(owners) or "(?!)")
    indexed = re.compile(rf"(?<![\w.>])({'|'.join(shapes) or '(?!)'})\[([^\[\]]+)\]").finditer(mask, *span)
    found += [Accessor(each.span(), each[1], "size", "int64_t", "".join(each[2].split())) for each in indexed]
    outermost: list[Accessor] = []
    for each in sorted(found, key=lambda each: (each.span[0], -each.span[1])):
        if not outermost or each.span[0] >= outermost[-1].span[1]:
            outermost.append(each)
    return outermost


def without(asked: Iterable[Accessor], mask: str, span: Span) -> str:
    """The span's code, with blanks in place of the accessors."""
    code = list(mask[slice(*span)])
    for start, end in (each.span for each in asked):
        code[start - span[0] : end - span[0]] = " " * (end - start)
    return "".join(code)


def _asked(mask: str, span: Span, owners: str) -> Iterator[Accessor]:
    receiver = rf"(?<![\w.>])(?P<owner>{owners})(?:\.(?:contiguous|value)\(\))*\s*(?:\.|->)\s*"
    for found in re.compile(f"{receiver}(?:{_METHODS})").finditer(mask, *span):
        if found["pointer"]:
            type = "const " * found["pointer"].startswith("const") + f"{(found['element'] or 'void').strip()}*"
            yield _widened(Accessor(found.span(), found["owner"], "pointer", type), mask, span)
        elif axis := found["axis"] or found["index"]:
            what: What = "stride" if found["along"] == "stride" else "size"
            yield Accessor(found.span(), found["owner"], what, "int64_t", "".join(axis.split()))
        else:
            meanings: dict[str, tuple[What, str]] = {
                "numel": ("numel", "int64_t"),
                "defined": ("defined", "bool"),
                "has_value": ("defined", "bool"),
                "stream": ("stream", "cudaStream_t"),
            }
            yield Accessor(found.span(), found["owner"], *meanings.get(found["plain"], ("dim", "int64_t")))


def _widened(pointer: Accessor, mask: str, span: Span) -> Accessor:
    """With the casts around it, and with the test that makes it null for an absent tensor."""
    start, end = pointer.span
    window = max(span[0], start - _LOOK_BACK)
    for before, after in _CASTS:
        if (left := before.search(mask, window, start)) and (right := after.match(mask, end, span[1])):
            type = " ".join(left["type"].split()).replace(" *", "*")
            return _widened(replace(pointer, span=(left.start(), right.end()), type=type), mask, span)
    if (left := _IF_PRESENT.search(mask, window, start)) and (right := _ELSE_NULL.match(mask, end, span[1])):
        first, opened = left.start(), mask[left.start() : start]
        first -= opened.count(")") - opened.count("(")  # the test may stand in parentheses
        if first >= span[0] and re.search(r"[=,(]\s*$", mask[max(0, first - _LOOK_BACK) : first]):
            return replace(pointer, span=(first, right.end()))
    return pointer

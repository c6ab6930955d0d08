"""How a program is called, from the layouts that clang gives its entry point's parameters."""

import re
from collections.abc import Sequence
from dataclasses import replace

from optiml.core.errors import InputError
from optiml.core.records import Card, Program
from optiml.core.signature import OPAQUE, Element, Lane, Parameter
from optiml.core.task import Subject
from optiml.source.clang import Layout, layouts, parse
from optiml.toolchain.build import build
from optiml.toolchain.names import variables_in

_FLOATS = {"float": "float32", "double": "float64", "__half": "float16", "c10::Half": "float16"}
_FLOATS |= {"__nv_bfloat16": "bfloat16", "c10::BFloat16": "bfloat16"}
_VECTOR = re.compile(r"u?(char|short|int|longlong|long|float|double)[1-4](_\d+a)?|__half2|__nv_bfloat162")
_COPY_GLOBAL = """
    if (optiml_in) cudaMemcpyToSymbol({name}, optiml_buffers[{index}], sizeof({name}), 0, cudaMemcpyDeviceToDevice);
    else cudaMemcpyFromSymbol(optiml_buffers[{index}], {name}, sizeof({name}), 0, cudaMemcpyDeviceToDevice);"""


def describe(program: Program, card: Card, parameters: Sequence[str], variables: Sequence[str] = ()) -> Subject:
    """`variables` are the device globals that belong to the workload. Raises BuildError."""
    built = build(program, card.arch)  # nvcc words the errors
    spellings = [_spelling(name, built.ptx) for name in variables]
    types = [f"decltype(&{program.entry})", *(f"decltype({name})" for name in spellings)]
    entry, *held = layouts(program.files, program.main, program.flags, card.arch, types)
    if entry.element is None or len(entry.element.fields) != len(parameters):
        errors = parse(program.files, program.main, program.flags, card.arch).errors
        raise InputError(" ".join([f"clang cannot read the parameters of `{program.entry}`.", *map(str, errors[:1])]))
    signature = tuple(
        parameter_of(name, each.layout) for name, each in zip(parameters, entry.element.fields, strict=True)
    )
    if not variables:
        return Subject(program, card, signature)
    for name, layout in zip(variables, held, strict=True):
        element = element_of(_innermost(layout))
        signature += (Parameter(name, "global", element, length=layout.size // element.size),)
    copies = "".join(_COPY_GLOBAL.format(name=name, index=index) for index, name in enumerate(spellings))
    epilogue = f'extern "C" void optiml_copy_globals(void** optiml_buffers, int optiml_in) {{{copies}\n}}\n'
    return Subject(program, card, signature, epilogue)


def _spelling(variable: str, ptx: str) -> str:
    """With its namespace or its template arguments, if the program has only one of that name."""
    found = {each for each in variables_in(ptx).values() if re.fullmatch(rf"(\w+::)*{variable}(<.*>)?", each)}
    return found.pop() if len(found) == 1 else variable


def parameter_of(name: str, layout: Layout) -> Parameter:
    target = layout.element if layout.kind in ("pointer", "reference") and layout.element else layout
    if target.spelling == "CUstream_st":
        return Parameter(name, "stream", Element.of("uint64"))
    try:
        if layout.kind == "reference" and not target.const:
            raise InputError("it is a reference that the entry may write to")
        element = element_of(target)
    except InputError as error:
        raise InputError(f"Parameter `{name}` of type `{layout.spelling}` cannot be supplied: {error}.") from None
    return Parameter(name, "pointer" if layout.kind == "pointer" else "scalar", element, target.const)


def element_of(layout: Layout) -> Element:
    name, size = layout.spelling, layout.size
    if name in _FLOATS or name == "bool":
        return Element.of(_FLOATS.get(name, name))
    if name == "void":
        return OPAQUE
    if layout.kind == "number" and size <= 8:
        return Element.of(f"{'uint' if name.startswith('unsigned') else 'int'}{8 * size}")
    if layout.kind == "enum":
        return Element(name, size, (Lane(f"int{8 * size}"),))
    if layout.kind in ("pointer", "reference"):
        raise InputError(f"it holds a pointer ({name}); pass each buffer as a parameter of its own")
    if layout.kind == "array" and layout.element and size:
        inner = element_of(layout.element)
        return Element(name, size, _merged([(offset, inner) for offset in range(0, size, inner.size)]))
    if not (layout.fields and layout.is_plain and layout.kind == "record"):
        raise InputError(f"`{name}` is neither a number nor a plain struct")
    lanes = _merged([(each.offset, element_of(each.layout)) for each in layout.fields])
    return Element.of(lanes[0].dtype, lanes[0].width) if _VECTOR.fullmatch(name) else Element(name, size, lanes)


def _innermost(layout: Layout) -> Layout:
    return _innermost(layout.element) if layout.kind == "array" and layout.element else layout


def _merged(parts: list[tuple[int, Element]]) -> tuple[Lane, ...]:
    """The lanes of elements at offsets, with neighbours of one type joined."""
    merged: list[Lane] = []
    for lane in (replace(lane, offset=offset + lane.offset) for offset, element in parts for lane in element.lanes):
        last = merged[-1] if merged else None
        if last and lane.dtype == last.dtype and lane.offset == last.offset + last.width * last.itemsize:
            merged[-1] = replace(last, width=last.width + lane.width)
        else:
            merged.append(lane)
    return tuple(merged)

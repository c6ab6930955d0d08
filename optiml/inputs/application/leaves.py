"""A kernel's parameters as numbers and pointers, with its structs taken apart."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from optiml.core.signature import Lane, numpy_dtype
from optiml.core.workload import Number
from optiml.inputs.application.units import Kernel, LeftAlone
from optiml.inputs.kernel.handles import handle_in
from optiml.source.clang import Layout
from optiml.source.kernel.fresh_names import claim
from optiml.workers.capture.records import Launched

_SHORT_FLOATS = {"__half": "float16", "__nv_bfloat16": "bfloat16", "c10::Half": "float16", "c10::BFloat16": "bfloat16"}
_MEMBER = re.compile(r"(?:\.|->)\s*([A-Za-z_]\w*)")
_MOST_ITEMS = 16  # of an array in a struct that is taken apart


@dataclass(frozen=True)
class Leaf:
    path: str  # as the kernel would write it: "p.contact.cutoff"
    type: str  # as the source has it, where that is known
    layout: Layout
    argument: int
    offset: int  # in the argument
    name: str = ""  # as a parameter of its own
    is_sealed: bool = False  # its struct cannot be declared and then assigned to, member by member
    is_private: bool = False

    @property
    def expression(self) -> str:
        """How host code reads it."""
        if not self.is_private:
            return self.path
        whole = re.split(r"\W", self.path)[0]
        return (
            f"*reinterpret_cast<{spelled(self.layout)} const*>(reinterpret_cast<const char*>(&{whole}) + {self.offset})"
        )

    @property
    def is_pointer(self) -> bool:
        return self.layout.kind == "pointer"

    @property
    def is_integer(self) -> bool:
        return self.layout.kind == "number" and "int" in lanes(self.layout)[0].dtype

    @property
    def may_be_written(self) -> bool:
        return self.layout.element is not None and self.is_pointer and not self.layout.element.const

    @property
    def pointee(self) -> str:
        return self.layout.element.spelling if self.is_pointer and self.layout.element else ""

    @property
    def element_bytes(self) -> int:
        return (self.layout.element and self.layout.element.size) or 1

    def address(self, launch: Launched) -> int:
        return launch.address(self.argument, self.offset)

    def value(self, launch: Launched) -> Number | tuple[Number, ...]:
        data, numbers = launch.arguments[self.argument], list[Number]()
        for lane in lanes(self.layout):
            values = np.frombuffer(data, numpy_dtype(lane.dtype), lane.width, self.offset + lane.offset)
            numbers += [float(each) if lane.is_float else int(each) for each in values]
        return numbers[0] if len(numbers) == 1 else tuple(numbers)


def parameter_names(kernel: Kernel) -> list[str]:
    return [each.name or f"unnamed{at}" for at, each in enumerate(kernel.instance.parameters)]


def all_leaves(kernel: Kernel) -> list[Leaf]:
    parsed, taken = kernel.unit.parsed, {*parameter_names(kernel), *kernel.reach.words}
    plain_types = (each for each in parsed.declarations if each.kind == "type" and not each.template and not each.owner)
    scope = kernel.definition.qualified_name
    unseen = {e.name for e in parsed.declarations if not scope.startswith(e.qualified_name.removesuffix(e.name))}
    members = {
        each.qualified_name: {part.name: part.type for part in each.parts if unseen.isdisjoint(part.type.split())}
        for each in plain_types
    }
    written = [part.type for part in kernel.definition.parts]
    if len(written) != len(kernel.instance.parameters) or "..." in kernel.instance.template_arguments:
        raise LeftAlone("it takes a pack of parameters, or a template as an argument")
    constructors = [each for each in parsed.declarations if each.owner and each.name.partition("<")[0] == each.owner]
    constructed = {each.owner for each in constructors} - {each.owner for each in constructors if not each.parts}
    leaves = []
    for at, (name, field) in enumerate(zip(parameter_names(kernel), kernel.instance.parameters, strict=True)):
        whole = Leaf(name, written[at], field.layout, at, 0, is_sealed=not _is_assignable(field.layout, constructed))
        for leaf in _taken_apart(whole, members) if holds_pointers(field.layout) or not whole.is_sealed else [whole]:
            own = name if leaf.path == name else claim(re.sub(r"\W+", "_", leaf.path).rstrip("_"), taken)
            is_spelled = not re.search(r"[\[(]|type-parameter", leaf.type)
            leaves.append(replace(leaf, name=own, type=leaf.type if is_spelled else spelled(leaf.layout)))
    return leaves


def used_leaves(kernel: Kernel) -> list[Leaf]:
    """Without most of those that no code which it reaches ever names. An integer may still size the grid."""
    parsed = kernel.unit.parsed
    functions = [each for each in kernel.reach.declarations if each.body]
    macros = " ".join(parsed.text(each.place) for each in parsed.macros if each.name in kernel.reach.words)
    text = " ".join([macros, *(parsed.files[each.place.file][slice(*each.body)] for each in functions if each.body)])
    is_whole = all(any(each.name == name for each in functions) for name in _called(kernel))
    is_whole = is_whole and not re.search(r"##|\bauto\W*\[", text)  # these reach members without naming them
    words = set(re.findall(r"\w+", text))
    is_plain = not any(each.owner for each in functions) and not _MEMBER.search(macros)
    members = set(_MEMBER.findall(text)) if is_plain else words

    def is_idle(leaf: Leaf) -> bool:
        *outer, last = re.findall(r"[A-Za-z_]\w*", leaf.path)
        is_named = last in words and members.issuperset(outer[1:])
        is_member = "." in leaf.path
        return not is_named and (is_whole and not leaf.is_integer if is_member else leaf.is_pointer)

    leaves = [leaf for leaf in all_leaves(kernel) if not is_idle(leaf)]
    for leaf in leaves:
        _require_suppliable(leaf)
    return leaves


def _called(kernel: Kernel) -> set[str]:
    """The device functions that it reaches, of which another unit may define some."""
    return {each.name for each in kernel.reach.declarations if each.kind == "function" and not each.owner}


def _require_suppliable(leaf: Leaf) -> None:
    handle = handle_in(leaf.type)
    if handle and "cuRAND generator (`curandState" not in handle:
        raise LeftAlone(f"`{leaf.path}` is {handle}")
    inner = leaf.layout.element if leaf.is_pointer else leaf.layout
    if inner is None or inner.kind == "function":
        raise LeftAlone(f"`{leaf.path}` points to a function")
    if holds_pointers(inner):
        raise LeftAlone(f"`{leaf.path}` {'points to' if leaf.is_pointer else 'hides'} further device pointers")


def _taken_apart(whole: Leaf, members: dict[str, dict[str, str]]) -> Iterator[Leaf]:
    layout, element = whole.layout, whole.layout.element
    if layout.kind == "array" and element:
        for at in range(layout.size // element.size):
            path, offset = f"{whole.path}[{at}]", whole.offset + at * element.size
            yield from _taken_apart(
                replace(whole, path=path, type=spelled(element), layout=element, offset=offset), members
            )
    elif layout.kind == "record" and _has_parts(layout) and (holds_pointers(layout) or _is_open(layout)):
        for field in layout.fields:
            type = members.get(spelled(layout), {}).get(field.name, spelled(field.layout))
            member = replace(
                whole, path=f"{whole.path}.{field.name}", layout=field.layout, offset=whole.offset + field.offset
            )
            is_private = whole.is_private or not field.is_public
            yield from _taken_apart(replace(member, type=type, is_private=is_private), members)
    else:
        yield whole


def _has_parts(record: Layout) -> bool:
    """Few enough, and each with a name and bytes of its own."""

    def is_short(layout: Layout) -> bool:
        if layout.kind == "array" and layout.element:
            return layout.size <= _MOST_ITEMS * layout.element.size and is_short(layout.element)
        return layout.kind != "reference"

    return record.is_plain and all(each.name and is_short(each.layout) for each in record.fields)


def _is_open(record: Layout) -> bool:
    return all(each.is_public and not each.layout.const for each in record.fields)


def _is_assignable(layout: Layout, constructed: set[str]) -> bool:
    """`constructed` are the classes that have constructors, but none without parameters."""
    if layout.kind == "array" and layout.element:
        return not layout.element.const and _is_assignable(layout.element, constructed)
    if layout.kind != "record":
        return True
    is_declarable = layout.spelling.partition("<")[0].rpartition("::")[2] not in constructed
    inner = (each.layout for each in layout.fields if _is_open(layout) or holds_pointers(layout))
    return (
        is_declarable
        and (_is_open(layout) or not holds_pointers(layout))
        and all(_is_assignable(each, constructed) for each in inner)
    )


def holds_pointers(layout: Layout) -> bool:
    if layout.kind == "array" and layout.element:
        return holds_pointers(layout.element)
    return layout.kind in ("pointer", "reference") or any(holds_pointers(each.layout) for each in layout.fields)


def lanes(layout: Layout, offset: int = 0) -> list[Lane]:
    """The numbers in a type. Pointers and padding are not among them."""
    element = layout.element
    if layout.spelling in _SHORT_FLOATS:
        return [Lane(_SHORT_FLOATS[layout.spelling], offset)]
    if layout.kind in ("number", "enum"):
        is_unsigned = layout.spelling.startswith("unsigned")
        kind = "float" if layout.spelling in ("float", "double") else "uint" if is_unsigned else "int"
        return [Lane("bool" if layout.spelling == "bool" else f"{kind}{8 * min(layout.size, 8)}", offset)]
    if layout.kind == "array" and element and element.size:
        inner, count = lanes(element, offset), layout.size // element.size
        if len(inner) == 1 and inner[0].itemsize * inner[0].width == element.size:
            return [replace(inner[0], width=inner[0].width * count)]
        return [lane for at in range(count) for lane in lanes(element, offset + at * element.size)]
    fields = layout.fields if layout.kind == "record" and layout.is_plain else ()
    return [lane for field in fields for lane in lanes(field.layout, offset + field.offset)]


def spelled(layout: Layout) -> str:
    return layout.spelling.replace("(anonymous namespace)::", "")


def declared(type: str, name: str) -> str:
    """A parameter of this type, which may be a pointer to an array, without qualifiers of its own."""
    bare = (
        re.sub(r"(\s*\b(const|__restrict(__)?))+\s*(?=\)|$)", "", type) if "*" in type else type.removeprefix("const ")
    )
    return bare.replace("*)", f"*{name})", 1) if "*)" in bare else f"{bare.replace(' *', '*')} {name}"

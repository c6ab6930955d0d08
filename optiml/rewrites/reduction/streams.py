"""The elements that a loop touches once a trip, which can move between memory and registers apart from it."""

from dataclasses import dataclass, field

from optiml.rewrites.emit.alignment import open_multiples
from optiml.source.ctype import is_number, size_of
from optiml.source.kernel import ONE, ZERO, Access, Counted, Kernel, Poly, Scope, accesses, may_share_buffer
from optiml.source.kernel.accesses import always_happen
from optiml.source.kernel.calls import LOADS
from optiml.source.kernel.scope import outside
from optiml.source.syntax import Call, Expr, Index, Name, Type, Unary
from optiml.source.trees import declared_in, substitute


@dataclass(frozen=True)
class Stream:
    """`buffer[offset + stride * counter]`. Streams of two loops are equal if equal counters give one element."""

    buffer: str
    offset: Poly
    stride: Poly
    type: Type = field(compare=False)  # as written
    size: int = field(compare=False)  # of an element, in bytes
    counter: str = field(compare=False)
    element: Expr = field(compare=False)  # over the counter and variables from outside the loop
    uses: tuple[Access, ...] = field(compare=False)
    is_read: bool = field(compare=False)  # whether its value from before the trip matters

    @property
    def is_written(self) -> bool:
        return any(use.kind == "write" for use in self.uses)

    def at(self, counter: Expr) -> Expr:
        return substitute(self.element, {self.counter: counter})


def streams_of(loop: Counted, scope: Scope, kernel: Kernel) -> list[Stream]:
    """For a loop with independent trips. A stream may be loaded before its trip and stored after it."""
    found = accesses(scope, loop.body)
    keys = [(access.buffer, access.index) for access in found]
    entangled = set()
    for at, earlier in enumerate(found):
        for other, later in enumerate(found):
            follows = other > at or bool(earlier.loops and later.loops)
            differs = keys[at] != keys[other]
            if earlier.kind != "read" and follows and differs and may_share_buffer(earlier, later, kernel.facts):
                entangled |= {keys[at], keys[other]}
    groups = [[a for a in found if (a.buffer, a.index) == key] for key in dict.fromkeys(keys) if key not in entangled]
    return [stream for group in groups if (stream := _as_stream(group, loop, scope, kernel))]


def _as_stream(uses: list[Access], loop: Counted, scope: Scope, kernel: Kernel) -> Stream | None:
    first, local = uses[0], declared_in(loop.body)
    type = element_type(kernel, first.buffer)
    if type is None or first.index is None or not scope.is_stable(first.index) or first.index.names & local:
        return None
    standard, stride = scope.typer.standard(type), first.index.coefficient(loop.counter)
    if stride is None or stride == ZERO or not is_number(standard):
        return None
    if not all(use.type == standard and _is_plain(use) for use in uses) or not always_happen(uses, scope):
        return None
    element = outside(_element(first.node), local, scope)
    if element is None:
        return None
    leading = uses[: next((at for at, use in enumerate(uses) if use.kind == "read"), len(uses))]
    offset, size = first.index.without(loop.counter), size_of(standard) or 0
    is_read = not always_happen(leading, scope)
    return Stream(first.buffer, offset, stride, type, size, loop.counter, element, tuple(uses), is_read)


def element_type(kernel: Kernel, buffer: str) -> Type | None:
    """What a pointer parameter, or a pointer in a struct parameter, points to, as written."""
    name, _, member = buffer.partition(".")
    type = kernel.parameters.get(name)
    if type and member:
        type = kernel.source.member_types(kernel.typer.standard(type).name).get(member)
    return type.element if type and type.pointers == 1 else None


def _is_plain(use: Access) -> bool:
    return use.kind != "atomic" and (not isinstance(use.node, Call) or use.node.function in LOADS)


def _element(node: Expr) -> Expr:
    if not isinstance(node, Call):
        return node
    pointer = node.arguments[0]
    return pointer.operand if isinstance(pointer, Unary) and pointer.op == "&" else Unary("*", pointer)


def pointer_name(stream: Stream) -> str:
    match stream.uses[0].node:
        case Index(Name(name)):
            return name
    return stream.buffer.rpartition(".")[2]


def pack_width(streams: list[Stream]) -> int:
    """How many elements make 16 bytes of the widest contiguous stream."""
    return 16 // max((stream.size for stream in streams if stream.stride == ONE), default=16)


def packable(streams: list[Stream], width: int, scope: Scope, kernel: Kernel) -> dict[Stream, list[Poly]]:
    """The streams that can move in packs of whole words, each with the sizes that must be multiples of `width`."""
    whole = [stream for stream in streams if stream.stride == ONE and stream.size * width >= 4 and width > 1]
    return {stream: sizes for stream in whole if (sizes := multiples(stream.offset, width, scope, kernel)) is not None}


def multiples(form: Poly, width: int, scope: Scope, kernel: Kernel) -> list[Poly] | None:
    """Sizes that the host knows, such that the form is a multiple of `width` if they all are.

    None if there are no such sizes, or if they are not multiples in the timed workload.
    """
    return open_multiples(form.strides(scope.is_size).values(), width, kernel.facts)

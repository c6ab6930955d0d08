"""When neighbouring values of a flat index touch neighbouring elements, from an aligned address on."""

from dataclasses import dataclass
from itertools import takewhile

from optiml.rewrites.contraction.tile_axes import inputs
from optiml.rewrites.emit.alignment import alignment_tests, open_multiples
from optiml.rewrites.emit.digits import Digits
from optiml.source.ctype import is_number, size_of
from optiml.source.kernel import ONE, Access, Domain, Poly
from optiml.source.parser import parse_expression
from optiml.source.syntax import Binary, Call, Expr, Type, Unary


@dataclass(frozen=True)
class Vector:
    """An access that can move `width` elements at once, wherever the buffer is aligned and `sizes` are multiples."""

    access: Access
    type: Type
    width: int
    sizes: tuple[Poly, ...]
    origin: Poly | None = None  # the index at which the flat index is zero, if one run spans several digits and all

    @property
    def address(self) -> Expr:
        node = self.access.node
        if isinstance(node, Call):
            return node.arguments[0]
        return node.operand if isinstance(node, Unary) else Unary("&", node)

    def address_at(self, flat: Expr) -> Expr:
        """Without taking the flat index apart, where that only puts it together again."""
        if self.origin is None:
            return self.address
        return Binary("+", Binary("+", parse_expression(self.access.buffer), self.origin.expr()), flat)

    @property
    def bytes(self) -> int:
        return self.width * (size_of(self.type) or 0)


def contiguous_run(index: Poly, digits: Digits, domain: Domain, pitch: Poly = ONE) -> tuple[Poly, Poly, set[str]]:
    """How many values of the flat index in a row step by `pitch` elements, where such a run starts, and its digits."""
    run, used = ONE, set[str]()
    for digit in digits:
        stride, rest = index.coefficient(digit.name), index.without(digit.name)
        if stride is None or stride * digit.step != run * pitch or digit.name in inputs(domain.scope, rest):
            break
        run, index = run * digit.extent, rest + stride * digit.start
        used.add(digit.name)
    return run, index, used


def as_vector(access: Access, digits: Digits, width: int, domain: Domain) -> Vector | None:
    """None also if the timed sizes would not take the vector path."""
    kernel, type = domain.kernel, access.type
    is_plain = access.width == 1 and is_number(type) and access.space == "global"
    if access.index is None or type is None or not is_plain or access.buffer.partition(".")[0] not in kernel.parameters:
        return None
    if access.index.names & domain.scope.mutable:
        return None
    tested = inputs(domain.scope, access.conditions)  # one test must serve the whole vector
    run, start, used = contiguous_run(access.index, tuple(takewhile(lambda d: d.name not in tested, digits)), domain)
    if not used:
        return None
    sizes = open_multiples((run, *start.strides(domain.scope.is_size).values()), width, kernel.facts)
    if sizes is None:
        return None
    return Vector(access, type, width, tuple(sizes), start if 1 < len(used) == len(digits) else None)


def vector_tests(vectors: list[Vector]) -> list[Expr]:
    """The host's tests for all of them."""
    multiples = ((size.widened(), vector.width) for vector in vectors for size in vector.sizes)
    return alignment_tests(((vector.access.buffer, vector.bytes) for vector in vectors), multiples)

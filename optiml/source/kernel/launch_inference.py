"""The launch that a kernel without a launcher was written for."""

import contextlib
import math
import re
from dataclasses import dataclass

from optiml.core.records import Dim3, Terms
from optiml.source.ctype import is_integer, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import ZERO, Access, Kernel, Poly, Unit, accesses, ceil_div, counted
from optiml.source.kernel.calls import is_cooperative
from optiml.source.kernel.forms import THREAD_INDICES
from optiml.source.kernel.scope import Scope
from optiml.source.printer import show
from optiml.source.syntax import (
    BUILTINS,
    Binary,
    Call,
    Conditional,
    Declare,
    Expr,
    For,
    Index,
    Literal,
    Name,
    Type,
    number,
)
from optiml.source.trees import find, names, substitute
from optiml.toolchain.cards import card_named

_DEFAULT_BLOCKS = {0: (), 1: (256,), 2: (16, 16), 3: (8, 8, 4)}
_GROUPS = {"this_thread_block": {"threadIdx.x"}, "this_grid": {"threadIdx.x", "blockIdx.x"}}


def infer_launch(text: str, kernel: str, block: Dim3 | None = None) -> tuple[tuple[str, str, str], Dim3, str | None]:
    """The grid (as C over the kernel's scalar parameters), the block, and the bytes of dynamic shared memory, if known.

    Along an axis that nothing bounds, the grid is a new name such as `blocks_x`, for the launcher's caller to give.
    """
    view = Unit(text, "", Terms(card_named("H100"))).kernels.get(re.sub(r"<.*", "", kernel).rpartition("::")[2])
    if view is None:
        raise Declined(f"there is no single kernel named {kernel}")
    view.constants |= _template_values(view, kernel)
    used = _indices_used(view)
    x, y, z = block or _block(view, used)
    sizes = {"blockDim.x": number(x), "blockDim.y": number(y), "blockDim.z": number(z)}
    sized = _Sized(view, Scope(view.source, substitute(view.body, sizes), view.typer, view.constants), (x, y, z))
    wanted = [d for d in "xyz" if f"blockIdx.{d}" in used]
    grid = {d: size for d in wanted if (size := sized.bounded(d) or sized.digit(d))}
    grid |= sized.from_unused([d for d in wanted if d not in grid])
    grid |= {d: sized.bounded(d, by_literal=True) or Name(f"blocks_{d}") for d in wanted if d not in grid}
    gx, gy, gz = (show(grid.get(d, number(1))) for d in "xyz")
    return (gx, gy, gz), (x, y, z), show(shared) if (shared := sized.shared_bytes()) else None


def _indices_used(view: Kernel) -> set[str]:
    """By the kernel and all that it calls, by name or through a cooperative group."""
    reached = view.source.reachable(view.function)
    calls = {name.rpartition("::")[2] for each in reached for name in each.calls}
    used = {name for each in reached for name in names(view.source.body(each)) & BUILTINS}
    return used.union(*(indices for group, indices in _GROUPS.items() if group in calls))


def _template_values(view: Kernel, kernel: str) -> dict[str, Expr]:
    given = [Literal(part.strip()) for part in kernel.partition("<")[2].rstrip("> ").split(",") if part.strip()]
    values = view.source.template_values(view.function, tuple(given), [])
    return {name: v for name, v in values.items() if isinstance(v, Literal) and v.text[0].isdigit()}


def _block(kernel: Kernel, used: set[str]) -> Dim3:
    dimensions = [d for d in "xyz" if f"threadIdx.{d}" in used]
    sizes = {d: size for d in dimensions if (size := _implied_size(kernel, d))}
    head = kernel.source.text[kernel.function.span[0] : kernel.function.name_span[0]]
    most = 1024
    if bounds := re.search(r"__launch_bounds__\s*\(\s*([\w *]+)[,)]", head):
        most = kernel.scope.form(bounds[1]).constant or most
        sizes = sizes or ({dimensions[0]: most} if len(dimensions) == 1 else {})
    if len(dimensions) > 1 and any("shfl" in call.function for call in find(kernel.body, Call) if is_cooperative(call)):
        sizes.setdefault("x", 32)
    for d, default in zip(dimensions, _DEFAULT_BLOCKS[len(dimensions)], strict=True):
        sizes.setdefault(d, max(1, min(default, most // math.prod(sizes.values()))))
    if math.prod(sizes.values()) > 1024:
        raise Declined(f"its constants suggest a block of {math.prod(sizes.values())} threads, which is too many")
    return sizes.get("x", 1), sizes.get("y", 1), sizes.get("z", 1)


def _implied_size(kernel: Kernel, d: str) -> int | None:
    """The threads along `d` that the kernel's constants assume: a loop's stride, a tile's width, an array's length."""
    scope, thread = kernel.scope, Poly.of(f"threadIdx.{d}")
    loops = [loop for statement in find(kernel.body, For) if (loop := counted(statement, scope))]
    if steps := [step for loop in loops if scope.form(loop.start) == thread and (step := loop.step.constant)]:
        return max(steps)
    found = []
    for form in [scope.form(part) for part in find(kernel.body, Binary) if is_integer(scope.type_of(part))]:
        lane, tile = form.coefficient(f"threadIdx.{d}"), form.coefficient(f"blockIdx.{d}")
        if lane and tile and lane.constant and tile.constant and tile.constant % lane.constant == 0:
            found += [tile.constant // lane.constant] if tile.constant > lane.constant > 0 else []
    for access in [each for each in kernel.accesses if each.space == "shared" and not _picks_threads(each, scope)]:
        node, dims = (
            access.node,
            list(scope.declarations[access.buffer].dims if access.buffer in scope.declarations else ()),
        )
        while isinstance(node, Index) and dims:
            length = dims.pop()
            if length != Literal("") and scope.form(node.index) == thread and (size := scope.form(length).constant):
                found.append(size - (size % 8 == 1 and size > 1))  # less the padding against bank conflicts
            node = node.base
    return min(found, default=None)


def _picks_threads(access: Access, scope: Scope) -> bool:
    """Whether its guards choose among a block's threads, as `threadIdx.x < 32` does and a test of a row does not."""
    tests = [names(scope.resolve(test)) for test in find(access.conditions, Binary) if test.op not in ("&&", "||")]
    spaces = [{name.partition(".")[0] for name in test} for test in tests]
    return any("threadIdx" in each and "blockIdx" not in each for each in spaces)


@dataclass
class _Sized:
    """A kernel whose blockDim is known."""

    kernel: Kernel
    scope: Scope
    block: Dim3

    @property
    def stores(self) -> list[Access]:
        return [access for access in accesses(self.scope) if access.kind != "read" and access.space == "global"]

    def is_size(self, form: Poly) -> bool:
        return form.names <= {name for name in self.kernel.parameters if is_integer(self.scope.type_of(Name(name)))}

    def first_value(self, expr: Expr) -> Poly:
        """With each loop counter, and each variable that steps, at its first value."""
        for _ in range(4):
            moving = self.scope.form(expr).names & (self.scope.counters | self.scope.mutable)
            starts = {n: v for n in moving if (d := self.scope.declarations.get(n)) and (v := d.value)}
            expr = substitute(self.scope.resolve(expr), starts)
        return self.scope.form(expr)

    def bounded(self, d: str, *, by_literal: bool = False) -> Expr | None:
        """The blocks that reach a guard's bound, or a stride loop's. The guards of stores count first.

        A literal bound may mark a border as well as an end, so the furthest counts, if it takes several blocks.
        """
        guards = [t for access in self.stores for t in (*access.conditions, *(loop.test for loop in access.loops)) if t]
        literals = []
        for test in [*find(tuple(guards), Binary), *find(self.scope.body, Binary)]:
            if test.op in ("<", "<=", ">", ">=") and self.scope.are_integers(test.left, test.right):
                left, right = self.first_value(test.left), self.first_value(test.right)
                for index, bound, inclusive in ((left, right, test.op == "<="), (right, left, test.op == ">=")):
                    blocks = self.reaching(index, bound + inclusive, d) if self.is_size(bound) else None
                    if blocks and bound.atoms:
                        return blocks
                    literals += [self.scope.form(blocks).constant or 0] if blocks else []
        furthest = max(literals, default=0)
        return number(furthest) if by_literal and furthest > 1 else None

    def reaching(self, index: Poly, bound: Poly, d: str) -> Expr | None:
        block = f"blockIdx.{d}"
        quotient = index.atoms[0].expr if len(index.atoms) == 1 else None
        if isinstance(quotient, Binary) and quotient.op == "/" and index == Poly.of(quotient):
            return self.reaching(self.scope.form(quotient.left), bound * self.scope.form(quotient.right), d)
        stride = index.coefficient(block)
        others = {name for name in index.names if name.startswith(("blockIdx", "gridDim"))} - {block}
        if not stride or stride == ZERO or others or not self.is_size(stride) or (stride.constant or 1) < 0:
            return None
        if stride.constant:
            return ceil_div(bound, stride.constant)
        return Binary("/", (bound + stride - 1).expr(), stride.expr())

    def per_block(self, d: str) -> int:
        """How many rows, or elements, a block takes along `d`."""
        for declare in find(self.scope.body, Declare):
            if declare.value and is_integer(self.scope.type_of(Name(declare.name))):
                form = self.first_value(declare.value)
                stride = form.coefficient(f"blockIdx.{d}")
                if stride and stride.constant and any(name.startswith("threadIdx") for name in form.names):
                    return stride.constant
        strides = [store.index.coefficient(f"blockIdx.{d}") for store in self.stores if store.index]
        return next((s.constant for s in strides if s and s.constant == self.block["xyz".index(d)]), None) or 1

    def digit(self, d: str) -> Expr | None:
        """In `out[(b * H + h) * W + w]`, the strides say that h stays below H."""
        for index in [self.first_value(store.index.expr()) for store in self.stores if store.index]:
            stride = index.coefficient(f"blockIdx.{d}")
            unit = stride and stride != ZERO and stride.divided(self.per_block(d))
            if not unit:
                continue
            others = [index.coefficient(name) for name in sorted(index.names & THREAD_INDICES)]
            extents = [e for other in others if other and (e := other.divided(unit)) and e.atoms and self.is_size(e)]
            if extents:
                extent = min(extents, key=lambda e: len(e.terms[0][0]))
                return ceil_div(extent.divided(math.gcd(*(f for _, f in extent.terms))) or extent, self.per_block(d))
        return None

    def from_unused(self, dimensions: list[str]) -> dict[str, Expr]:
        """A size that the kernel never reads can only be there to size the grid."""
        unused = [
            name
            for name in self.kernel.parameters
            if self.is_size(Poly.of(name)) and name not in names(self.scope.body)
        ]
        if len(dimensions) != 1 or len(unused) != 1:
            return {}
        block, count = Name(f"blockIdx.{dimensions[0]}"), Poly.of(unused[0])
        quotients = [
            n for n in find(self.scope.body, Binary) if n.op == "/" and self.scope.form(n.left) == Poly.of(block)
        ]
        divisors = [form for node in quotients if self.is_size(form := self.scope.form(node.right))]
        count *= max(divisors, key=lambda form: len(form.atoms), default=1)
        return {dimensions[0]: ceil_div(count, self.per_block(dimensions[0]))}

    def shared_bytes(self) -> Expr | None:
        dynamic = [
            d
            for d in (*find(self.scope.body, Declare), *self.kernel.source.variables.values())
            if "extern" in d.type.qualifiers and d.is_shared
        ]
        if not dynamic:
            return number(0)
        ends: list[Poly] = []
        for access in accesses(self.scope):
            if access.buffer == dynamic[0].name and access.kind != "read":
                with contextlib.suppress(Declined):
                    ends.append(self.largest(access) + access.width)
        size = size_of(self.scope.typer.standard(Type(dynamic[0].type.name)))
        if not ends or not size:
            return None
        ends = [
            a for a in dict.fromkeys(ends) if not any(b != a and all(f > 0 for _, f in (b - a).terms) for b in ends)
        ]
        total = (ends[0] * size).expr()
        for end in ends[1:]:
            total = Conditional(Binary(">", total, (end * size).expr()), total, (end * size).expr())
        return total

    def largest(self, access: Access) -> Poly:
        index = access.index
        for loop in reversed([counted(loop, self.scope) for loop in access.loops]):
            index = index and (index.at({loop.counter: self.scope.form(loop.stop) - 1}) if loop else index)
        last = {f"threadIdx.{d}": size - 1 for d, size in zip("xyz", self.block, strict=True)}
        if index and index.at(last) is None:  # such as threadIdx.x / 32
            index = self.scope.form(substitute(index.expr(), {name: number(value) for name, value in last.items()}))
        index = index and index.at(last)
        if index is None or not self.is_size(index):
            raise Declined("the index has no known bound")
        return index

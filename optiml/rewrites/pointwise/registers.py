"""A window of a buffer as a local array, and the vector loads and stores that fill and empty it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from optiml.rewrites.emit.alignment import alignment_tests, open_multiples
from optiml.source.ctype import size_of
from optiml.source.kernel import ZERO, Access, Domain, Poly, Scope
from optiml.source.kernel.fresh_names import claim, fresh
from optiml.source.kernel.poly import appended
from optiml.source.kernel.statements import unrolled
from optiml.source.parser import parse_expression
from optiml.source.syntax import Assign, Call, Cast, Declare, Evaluate, Expr, Index, Name, Stmt, Type, Unary, number

Element = tuple[int, ...]
MOST_ELEMENTS, _LARGEST_BOX = 200, 1024  # of a window, and of the array around them
_CARRIERS = {16: "uint4", 8: "uint2", 4: "unsigned", 2: "unsigned short"}
_NATIVE_CARRIERS = {("float", 16): "float4", ("float", 8): "float2", ("double", 16): "double2", ("int", 16): "int4"}


@dataclass
class Plan:
    """How a thread's points lie, and what must hold at run time for the vector accesses that were chosen."""

    domain: Domain
    taken: set[str]
    places: Mapping[str, Poly]  # each tiled axis as its first value plus a multiple of a lane counter
    lanes: Mapping[str, range]  # the values of each lane counter
    multiples: dict[str, Poly]  # variables such as a tile's first value, as multiples of an unknown integer
    alignments: dict[str, int] = field(default_factory=dict)  # bytes, by buffer
    divisible: dict[Poly, int] = field(default_factory=dict)  # sizes, and what they must be multiples of
    unguarded: frozenset[object] = frozenset()  # the loads that need not wait for their guards

    @property
    def tests(self) -> list[Expr]:
        return alignment_tests(self.alignments.items(), self.divisible.items(), self.domain.spell)


@dataclass
class Use:
    access: Access
    subscripts: tuple[Poly, ...]  # over lane counters and the counters of unrolled loops
    elements: set[Element]


@dataclass
class Window:
    buffer: str
    type: Type
    base: Poly
    strides: tuple[Poly, ...]  # the last is 1
    uses: list[Use] = field(default_factory=list)


def is_size(form: Poly, scope: Scope, plan: Plan) -> bool:
    return scope.is_uniform(form) and form.names.isdisjoint({*plan.lanes, *plan.multiples})


@dataclass
class Registers:
    """A window as a local array. Dimensions in which it has one element are left out."""

    window: Window
    name: str
    first: Element
    shape: Element
    width: int  # the most elements that move at once
    start: Poly  # the index of the element `first`
    wide: bool
    plan: Plan
    base_name: str = ""

    @staticmethod
    def of(window: Window, uses: list[Use], valid: set[Element], scope: Scope, plan: Plan) -> "Registers | None":
        lows, highs = (tuple(map(pick, zip(*valid, strict=True))) for pick in (min, max))
        rows = [stride for stride, low, high in zip(window.strides[:-1], lows, highs, strict=False) if low or high]
        width, sizes = _vector_width(window, rows, valid, scope, plan)
        first = (*lows[:-1], lows[-1] // width * width)
        shape = tuple(high - low + 1 for low, high in zip(first, highs, strict=True))
        shape = (*shape[:-1], -(-shape[-1] // width) * width)
        per_lane = any(subscript.names & set(plan.lanes) for use in uses for subscript in use.subscripts)
        if math.prod(shape) > _LARGEST_BOX or not (per_lane or width > 1):
            return None  # the compiler itself merges loads that are the same for all lanes
        if width > 1:
            bytes_moved = width * (size_of(window.type) or 0)
            plan.alignments[window.buffer] = max(bytes_moved, plan.alignments.get(window.buffer, 0))
            plan.divisible |= {size: max(width, plan.divisible.get(size, 0)) for size in sizes}
        start = sum((stride * digit for stride, digit in zip(window.strides, first, strict=True)), window.base)
        wide = any(use.access.index and use.access.index.wide for use in uses)
        stem = window.buffer.rpartition(".")[2]
        name, base = (
            claim(f"{stem}_tile", plan.taken),
            claim(f"{stem}_first", plan.taken) if len(start.terms) > 1 else "",
        )
        return Registers(window, name, first, shape, width, start, wide, plan, base)

    @property
    def kept(self) -> list[int]:
        return [at for at, size in enumerate(self.shape) if size > 1] or [len(self.shape) - 1]

    def declarations(self) -> list[Stmt]:
        size = self.width * (size_of(self.window.type) or 0)
        written = self.plan.domain.kernel.parameters.get(self.window.buffer)
        name = written.name if written and written.pointers else self.window.type.name
        type = Type(name, 0, (f"alignas({size})",) if self.width > 1 else ())
        array = Declare(type, self.name, None, tuple(number(self.shape[at]) for at in self.kept))
        base = Declare(Type("auto", 0, ("const",)), self.base_name, self.start.expr(self.wide))
        return [base, array] if self.base_name else [array]

    def element(self, subscripts: tuple[Poly, ...], shifted: bool = False) -> Expr:
        element: Expr = Name(self.name)
        for at in self.kept:
            element = Index(element, (subscripts[at] - (0 if shifted else self.first[at])).expr())
        return element

    def transfers(self, elements: set[Element], store: bool) -> list[Stmt]:
        def move(subscripts: tuple[Poly, ...], count: int) -> Stmt:
            start = Poly.of(self.base_name) if self.base_name else self.start
            offset = sum((stride * at for stride, at in zip(self.window.strides, subscripts, strict=True)), ZERO)
            index = (start if self.base_name else start + offset).expr(self.wide)
            index = appended(index, offset.expr(self.wide)) if self.base_name and offset != ZERO else index
            memory, register = (
                Index(parse_expression(self.window.buffer), index),
                self.element(subscripts, shifted=True),
            )
            target, value = (memory, register) if store else (register, memory)
            if count > 1:
                size = count * (size_of(self.window.type) or 0)
                carrier = _NATIVE_CARRIERS.get((self.window.type.name, size), _CARRIERS[size])
                target, value = _punned(target, Type(carrier, 1)), _punned(value, Type(carrier, 1, ("const",)))
                if store and size_of(self.window.type) == 2 and isinstance(target, Unary):
                    # nvcc 13.0 splits a plain vector store of halves into words. This is the same store, kept whole.
                    return Evaluate(Call("__stwb", (target.operand, value)))
            return Evaluate(Assign("=", target, value))

        shifted = {tuple(a - b for a, b in zip(element, self.first, strict=True)) for element in elements}
        return _covering(shifted, (), self.width, move, self.plan.taken) if shifted else []


def _punned(element: Expr, pointer: Type) -> Expr:
    return Unary("*", Cast(pointer, Unary("&", element), style="reinterpret_cast"))


def _vector_width(
    window: Window, rows: list[Poly], valid: set[Element], scope: Scope, plan: Plan
) -> tuple[int, list[Poly]]:
    """The widest vector that is aligned at the timed sizes, and the sizes that must be multiples of it."""
    base = window.base.at(plan.multiples)
    if base is None:
        return 1, []
    steps = base.strides(lambda atom: is_size(atom, scope, plan))
    sizes = [*(steps[unknown] for unknown in sorted(steps, key=lambda unknown: (not unknown, unknown))), *rows]
    width = 16 // (size_of(window.type) or 16)
    width = width if width & (width - 1) == 0 and 16 % (size_of(window.type) or 3) == 0 else 1
    while width > 1:
        open_sizes = open_multiples(sizes, width, plan.domain.kernel.facts)
        if open_sizes is not None and any(
            e[-1] % width == 0 and all((*e[:-1], e[-1] + k) in valid for k in range(width)) for e in valid
        ):
            return width, open_sizes
        width //= 2
    return 1, []


def _covering(
    elements: set[Element],
    outer: tuple[Poly, ...],
    width: int,
    move: Callable[[tuple[Poly, ...], int], Stmt],
    taken: set[str],
) -> list[Stmt]:
    """Statements that move just these elements, with a loop for each run of equal rows or equal vectors."""
    rows: dict[int, set[Element]] = defaultdict(set)
    for element in sorted(elements):
        rows[element[0]].add(element[1:])
    is_last = len(next(iter(elements))) == 1
    pieces: list[tuple[int, int, set[Element]]] = []  # start, length, and what lies within
    for at in rows:
        if not pieces or at >= pieces[-1][0] + pieces[-1][1]:
            fits = (
                w
                for w in (16, 8, 4, 2)
                if is_last and w <= width and at % w == 0 and all(at + k in rows for k in range(w))
            )
            pieces.append((at, next(fits, 1), rows[at]))
    statements: list[Stmt] = []
    counter = fresh("e" if is_last else "r", taken)
    for _, group in itertools.groupby(enumerate(pieces), lambda p: (p[1][0] - p[0] * p[1][1], *p[1][1:])):
        run = [piece for _, piece in group]
        as_loop = len(run) > 1 + is_last
        for start, length, inner in run[:1] if as_loop else run:
            place = (*outer, Poly.of(counter if as_loop else start))
            body = (
                [move(place, length)]
                if is_last
                else _covering(inner, place, width, move, taken | {counter} if as_loop else taken)
            )
            statements += (
                [unrolled(counter, range(start, run[-1][0] + length, length), tuple(body))] if as_loop else body
            )
    return statements

"""What a block's threads leave in its shared arrays, as a function of the place in the array.

The stores are run for every thread. Whatever the spelling, each index in a stored value then turns out to be an affine
function of the coordinates of its slot, or the staging is not understood.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from optiml.rewrites.contraction.separation import is_zero
from optiml.rewrites.serial.block_threads import BlockThreads
from optiml.rewrites.serial.staging_stores import UNKNOWN, UNSET, Filling, SharedStore
from optiml.source.ctype import INT, is_floating, is_integer, is_unsigned, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import ZERO, Access, Kernel, Poly, Scope, accesses, counted, may_change
from optiml.source.kernel.phases import OWN_INDICES
from optiml.source.parser import parse_expression
from optiml.source.syntax import (
    Binary,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    Index,
    Literal,
    Name,
    Node,
    Unary,
    number,
)
from optiml.source.trees import (
    all_of,
    chain,
    children,
    find,
    has_loads,
    names,
    operands,
    rebuild,
    replace_where,
    substitute,
    transform,
)


def check_loads_stay_as_they_are(kernel: Kernel, body: Body) -> None:
    loads = [access for access in accesses(kernel.scope, body) if access.space == "global"]
    if may_change(kernel.accesses, loads, kernel.facts):
        raise Declined("it may change what it has staged", "dependence")


def forwarded(kernel: Kernel, arrays: set[str], filling: Body, reading: Body, is_refilled: bool) -> Body:
    """`reading`, with what `filling` leaves in each shared element in place of the element.

    If the arrays are refilled, the caller must show that no `UNSET` is left.
    """
    block, scope = BlockThreads(kernel), kernel.scope
    run = Filling(block, arrays, block.threads)
    run.body(filling)
    stores, found = [store for store in run.stores.values() if store.points], accesses(scope, reading)
    values = tuple(store.value for store in stores)
    if names(values) & (arrays | scope.mutable) or not scope.is_pure(values, loads=True):
        raise Declined(UNKNOWN)
    check_loads_stay_as_they_are(kernel, tuple(map(Evaluate, values)))
    new: dict[int, Expr] = {}
    for array in {access.buffer for access in found} & arrays:
        reads, own = [each for each in found if each.buffer == array], [each for each in stores if each.array == array]
        if not own or any(
            each.kind != "read" or each.index is None or not isinstance(each.node, Index) or each.width != 1
            for each in reads
        ):
            raise Declined(UNKNOWN)
        new |= _Array(block, own, is_refilled).values(reads)
    return replace_where(reading, lambda node: new.get(id(node)))


@dataclass
class _Array:
    block: BlockThreads
    stores: list[SharedStore]
    is_refilled: bool  # so a slot that is skipped keeps the value of an earlier tile

    def values(self, reads: list[Access]) -> dict[int, Expr]:
        """It is taken as one line, then as rows of each length that its indices suggest."""
        forms = [*(store.index for store in self.stores), *(each.index or ZERO for each in reads)]
        lengths = {factor for form in forms for atoms, factor in form.terms if atoms and factor > 1}
        for length in (0, *sorted(lengths, reverse=True)):
            places = [self.coordinates_read(each, length) for each in reads]
            if all(places) and (content := self.content(length)):
                return {id(each.node): _at(content, place) for each, place in zip(reads, places, strict=True)}
        raise Declined("it reads a shared element whose origin cannot be told")

    def coordinates_read(self, read: Access, length: int) -> tuple[Poly, ...]:
        """Empty if the read may run on from one row into the next."""
        index, (kernel, threads) = read.index or ZERO, (self.block.kernel, self.block.threads[-1])
        if not length:
            return (index,)
        ranges = {name: (0, int(threads[name])) for name in OWN_INDICES}
        for loop in filter(None, (counted(each, kernel.scope) for each in read.loops)):
            starts, stops, steps = (self.block.values(each) for each in (loop.start, loop.stop, loop.step.expr()))
            if None not in starts + stops and all(step and step > 0 for step in steps):
                ranges[loop.counter] = min(int(n or 0) for n in starts), max(int(n or 0) for n in stops) - 1
        across = Poly(tuple(term for term in index.terms if term[0] and term[1] % length))
        if any(len(atoms) > 1 or atoms[0] not in ranges for atoms, _ in across.terms):
            return ()
        low, high = (
            sum(pick(factor * end for end in ranges[atoms[0]]) for atoms, factor in across.terms) for pick in (min, max)
        )
        column = across + ((low + index.offset) % length - low)
        row = (index - column).divided(length)
        return (column, row) if row is not None and high + column.offset < length else ()

    def slots(self, store: SharedStore, length: int) -> np.ndarray:
        places = self.block.values(store.index, store.points)
        if None in places:
            raise Declined(UNKNOWN)
        flat = np.array(places, dtype=np.int64)
        return np.stack([flat % length, flat // length], axis=1) if length else flat[:, None]

    def content(self, length: int) -> Expr | None:
        """One expression of the coordinates, for all the stores."""
        slots = [self.slots(store, length) for store in self.stores]
        covered = np.unique(np.concatenate(slots), axis=0)
        has_holes = len(covered) < math.prod(covered.max(axis=0) - covered.min(axis=0) + 1)
        is_whole = not has_holes and not any(UNSET.name in names(store.value) for store in self.stores)
        if any(store.is_open for store in self.stores) and (length or has_holes or len(self.stores) > 1):
            return None
        lifted = [_lifted(store, own, self.block) for store, own in zip(self.stores, slots, strict=True)]
        if self.is_refilled and not is_whole:
            return lifted[0] if len(lifted) == 1 and not has_holes else None
        element = self.block.kernel.scope.declarations[self.stores[0].array].type.bare
        is_half = is_floating(standard := self.block.kernel.typer.standard(element)) and size_of(standard) == 2
        zero = Cast(element, Literal("0.0f")) if is_half else number(0)  # a half and an int have no common type
        zeroed = [substitute(each, {UNSET.name: zero}) for each in lifted if each]
        if len(self.stores) == 1 and not has_holes:
            return next(iter(zeroed), None)
        # Where the original may leave a slot unset, the load that stands for it must still be in bounds.
        candidates = [each for each in (*map(_with_lower_bounds, zeroed), *zeroed) if is_whole or _is_bounded(each)]
        pairs = list(zip(lifted, slots, strict=True))
        return next((each for each in candidates if all(self.agree(each, *pair) for pair in pairs)), None)

    def agree(self, content: Expr, stored: Expr | None, slots: np.ndarray) -> bool:
        """Whether it is proved to be what a store leaves, in every block and throughout the box around its slots."""
        box = {_coordinate(n).name: (int(min(each)), int(max(each))) for n, each in enumerate(slots.T)}
        known = [f"{low} <= {name} && {name} <= {high}" for name, (low, high) in box.items()]
        known += [f"0 <= blockIdx.{d} && blockIdx.{d} < gridDim.{d}" for d in "xyz"]
        scope = self.block.kernel.scope.within(tuple(Declare(INT, name) for name in box))
        if stored is None:
            return False
        goal = transform(_are_equal(scope.resolve(stored), scope.resolve(content), scope), _wrapped)
        goal = substitute(goal, {name: number(low) for name, (low, high) in box.items() if low == high})
        return self.block.kernel.facts.proves(goal, *map(parse_expression, known))


def _coordinate(at: int) -> Name:
    return Name(f"${at}")


def _are_equal(stored: Expr, content: Expr, scope: Scope) -> Expr:
    """A test of integers under which they are. Any value will do for a slot that is not set."""
    match stored, content:
        case _ if stored in (content, UNSET):
            return number(1)
        case _ if scope.are_integers(stored, content) and not has_loads((stored, content)):
            return Binary("==", stored, content)
        case Conditional(test, then, otherwise), _:
            sides = [(then, content), (otherwise, content)]
        case _, Conditional(test, then, otherwise):
            sides = [(stored, then), (stored, otherwise)]
        case _ if is_zero(stored) and is_zero(content):
            return number(1)
        case Cast(_, inner), _ if isinstance(inner, Conditional) or scope.type_of(inner) == scope.type_of(stored):
            return _are_equal(_cast_inside(stored, scope), content, scope)
        case _, Cast(_, inner) if isinstance(inner, Conditional) or scope.type_of(inner) == scope.type_of(content):
            return _are_equal(stored, _cast_inside(content, scope), scope)
        case _:
            is_alike = rebuild(stored, lambda _: UNSET) == rebuild(content, lambda _: UNSET)
            pairs = zip(children(stored), children(content), strict=True) if is_alike else ()
            return all_of(_are_equal(a, b, scope) for a, b in pairs) or number(0)  # type: ignore[arg-type]
    if_so, if_not = (_are_equal(a, b, scope) for a, b in sides)
    return Binary("||", Binary("&&", test, if_so), Binary("&&", Unary("!", test), if_not))


def _cast_inside(cast: Cast, scope: Scope) -> Expr:
    """Of a choice, or of a value that has the type already."""
    if isinstance(inner := cast.operand, Conditional):
        sides = (each if each == UNSET else scope.converted(each, cast.type) for each in (inner.then, inner.otherwise))
        return Conditional(inner.test, *sides)
    return inner


def _wrapped(node: Node) -> Expr | None:
    """Authors rely on an index to the left of the first being huge, if it is unsigned."""
    if isinstance(node, Cast) and is_unsigned(node.type) and names(node) & {"$0", "$1"}:
        index, turn = node.operand, number(256 ** (size_of(node.type) or 8))
        return Conditional(Binary("<", index, number(0)), Binary("+", index, turn), index)
    return None


def _lifted(store: SharedStore, slots: np.ndarray, block: BlockThreads) -> Expr | None:
    """The stored value over the coordinates of its slot, and not over the thread and the counters."""
    scope, own = block.kernel.scope, {name for name in store.points[0] if not name.startswith("blockDim")}
    shape = {name: number(int(size)) for name, size in store.points[0].items() if name not in own}

    def fitted(part: Poly) -> Poly | None:
        values = block.values(part.narrow_expr(), store.points)
        if None in values or (store.is_open and not set(part.atoms) <= own):
            return None
        moved, rises = slots - slots[0], np.array(values, dtype=np.int64) - int(values[0] or 0)
        slopes = np.rint(np.linalg.lstsq(moved, rises, rcond=None)[0]).astype(np.int64)
        line = (int(slope) * (Poly.of(_coordinate(n)) - int(slots[0, n])) for n, slope in enumerate(slopes))
        return sum(line, Poly.of(int(values[0] or 0))) if np.array_equal(moved @ slopes, rises) else None

    def change(node: Node) -> Node:
        if not names(node) & own:
            return node
        if (
            isinstance(node, Expr)
            and is_integer(type := scope.type_of(node))
            and (size_of(type) or 0) >= 4
            and not has_loads(node)
        ):
            form = scope.form(substitute(scope.resolve(node), shape))
            parts = form.strides(lambda atom: atom.names <= own).items()
            lines = [
                (Poly(((atoms, 1),)), part if part.constant is not None else fitted(part)) for atoms, part in parts
            ]
            if all(line is not None and not factor.names & own for factor, line in lines):
                lifted = sum((factor * (line or ZERO) for factor, line in lines), ZERO)
                return Cast(type or INT, lifted.expr(wide=size_of(type) == 8))
        return rebuild(node, change)

    value = change(store.value)
    return value if isinstance(value, Expr) and not names(value) & own else None


def _is_bounded(content: Expr) -> bool:
    """Whether each coordinate is tested from both sides."""
    tests = [test for choice in find(content, Conditional) for test in operands(choice.test, "&&")]
    sides = [names(tuple(test for test in tests if isinstance(test, Binary) and test.op[0] == op)) for op in "<>"]
    return all(name in side for side in sides for name in names(content) if name[1:].isdigit() and name[0] == "$")


def _with_lower_bounds(content: Expr) -> Expr:
    """`i < n` as `i >= 0 && i < n`, and `min(i, n)` as `max(min(i, n), 0)`, which a halo to the left needs."""

    def moves(index: Expr) -> bool:
        return any(name.startswith("$") for name in names(index))

    def change(node: Node) -> Expr | None:
        match node:
            case Conditional(test):
                tests = operands(test, "&&")
                indices = [each.left for each in tests if isinstance(each, Binary) and each.op[0] == "<"]
                lower = [Binary(">=", index, number(0)) for index in indices if moves(index)]
                return replace(node, test=chain("&&", dict.fromkeys([*lower, *tests])))
            case Call("min", (index, _)) if moves(index):
                return Call("max", (node, number(0)))
        return None

    return transform(content, change)


def _at(content: Expr, place: tuple[Poly, ...]) -> Expr:
    return substitute(content, {_coordinate(n).name: Cast(INT, each.narrow_expr()) for n, each in enumerate(place)})

"""The sums of hardware indices with which a kernel numbers its threads."""

from collections.abc import Callable
from dataclasses import dataclass

from optiml.source.ctype import INT, is_integer
from optiml.source.declined import Declined
from optiml.source.kernel.forms import THREAD_INDICES
from optiml.source.kernel.kernel import Kernel
from optiml.source.kernel.loops import MIRRORED, counted
from optiml.source.kernel.poly import ONE, ZERO, Poly
from optiml.source.kernel.scope import Scope
from optiml.source.syntax import Binary, Call, Declare, Expr, For, Name, Type
from optiml.source.trees import find, has_loads, names, walk

BY_SPEED = {name: at for at, name in enumerate(f"{kind}.{d}" for kind in ("threadIdx", "blockIdx") for d in "xyz")}


def extent_of(index: str) -> Poly:
    """blockDim.x for threadIdx.x, and so on."""
    return Poly.of(("blockDim" if index.startswith("thread") else "gridDim") + index[-2:])


@dataclass
class Numbering:
    """A sum of hardware indices that gives each combination of them its own number, from 0 to `count`."""

    indices: tuple[str, ...]
    form: Poly
    count: Poly
    name: str = ""
    type: Type = INT
    origin: Declare | None = None
    start: Poly = ZERO  # the variable is `form + start`
    lower: Poly = ZERO
    upper: Poly | None = None
    strided: bool = False


def numberings_of(
    kernel: Kernel, scope: Scope, single: dict[str, Expr], may_join: Callable[[tuple[str, ...]], bool]
) -> list[Numbering]:
    """Numberings that between them use each hardware index once, the largest that the body computes first."""
    candidates: dict[Poly, Numbering] = {}
    hardware, tried = set(THREAD_INDICES), set()
    for node in walk(scope.body):
        expr = Name(node.name) if isinstance(node, Declare) and names(node) & hardware else node
        is_direct = isinstance(expr, Binary | Name | Call) and (expr is not node or names(node) & hardware)
        if is_direct and isinstance(expr, Expr) and not has_loads(expr) and is_integer(scope.type_of(expr)):
            form = scope.form(expr)
            if (moving := form - form.without(*THREAD_INDICES)) not in tried:
                tried.add(moving)
                candidates |= {moving: numbering} if (numbering := _as_numbering(kernel, moving, single)) else {}
            if isinstance(node, Declare) and (moving in candidates or len(moving.names & THREAD_INDICES) == 1):
                hardware.add(node.name)
    tests = [node for node in find(scope.body, Binary) if node.op in MIRRORED]
    sides = [side for test in tests for side in (test.left, test.right) if is_integer(scope.type_of(side))]
    sides = [side for side in sides if names(side) & hardware]
    sides += [loop.start for statement in find(scope.body, For) if (loop := counted(statement, scope))]
    # A guard's own numbering goes first, unless it is a lone index that a larger numbering may take in.
    guarded = {form - form.without(*THREAD_INDICES) for form in map(scope.form, sides) if len(form.terms) > 1}
    chosen: list[Numbering] = []
    for numbering in sorted(candidates.values(), key=lambda n: (n.form not in guarded, -len(n.indices))):
        free = all(set(numbering.indices).isdisjoint(other.indices) for other in chosen)
        if free and may_join(numbering.indices):
            chosen.append(numbering)
    for index in BY_SPEED:
        if index not in single and not any(index in numbering.indices for numbering in chosen):
            raise Declined(f"{index} is not part of an index, so several threads do the same work", "thread_index")
    if not chosen:
        raise Declined("it runs as a single thread", "thread_index")
    return sorted(chosen, key=lambda numbering: BY_SPEED[numbering.indices[0]])


def _as_numbering(kernel: Kernel, form: Poly, single: dict[str, Expr]) -> Numbering | None:
    strides = {index: form.coefficient(index) for index in BY_SPEED if index in form.names}
    if None in strides.values() or any(stride and stride.names & THREAD_INDICES for stride in strides.values()):
        return None
    left = {index: stride for index, stride in strides.items() if index not in single and stride}
    order, count = [], ONE
    while left:
        index = next((index for index, stride in left.items() if kernel.facts.equal(stride, count)), None)
        if index is None:
            return None
        order.append(index)
        count *= extent_of(index)
        del left[index]
    return Numbering(tuple(order), form, count) if order else None

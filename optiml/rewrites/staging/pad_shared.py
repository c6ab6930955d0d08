"""Lengthen the rows of a shared array, so that the elements of a column lie in different banks."""

import math
from collections import Counter

from optiml.rewrites.emit.kernel_edits import noted
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.rewrites.serial.block_threads import BlockThreads
from optiml.source.ctype import size_of
from optiml.source.declined import Declined
from optiml.source.edits import Splice, splice
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Kernel, counted
from optiml.source.kernel.facts import STATIC_SHARED_BYTES
from optiml.source.printer import show
from optiml.source.syntax import Binary, Declare, Expr, Index, Name, Node, Opaque, Unary, number
from optiml.source.trees import conjuncts, find, names, replace_where

BANKS = LANES = 32


def _subscripts(node: Node, array: Declare) -> list[Expr] | None:
    """If the node is one element of the array."""
    found: list[Expr] = []
    while isinstance(node, Index):
        found.insert(0, node.index)
        node = node.base
    return found if node == Name(array.name) and len(found) == len(array.dims) else None


def _is_only_subscripted(kernel: Kernel, array: Declare) -> bool:
    """Code that takes an address or a row may rely on the layout."""
    addresses = tuple(node for node in find(kernel.written, Unary) if node.op == "&")
    rest = replace_where(kernel.written, lambda node: number(0) if _subscripts(node, array) else None)
    return array.name not in names(rest) | names(addresses) | names(tuple(find(kernel.written, Opaque)))


def _stays_in_its_rows(kernel: Kernel, array: Declare, length: int) -> bool:
    """Some code runs a subscript on into the next row, as in `tile[0][tid]`."""
    scope, block = kernel.scope, BlockThreads(kernel)
    for access in kernel.accesses:
        if not (subscripts := _subscripts(access.node, array)):
            continue
        last, threads = scope.resolve(subscripts[-1]), block.threads
        if isinstance(last, Binary) and last.op == "%" and 0 < (kernel.facts.constant(last.right) or 0) <= length:
            continue
        for loop in [loop for each in access.loops if (loop := counted(each, scope)) and loop.counter in names(last)]:
            ends = [block.values(end, threads) for end in (loop.start, loop.stop)]
            if loop.step.offset < 0 or any(None in end for end in ends):
                return False
            trips = [(t, a, b) for t, a, b in zip(threads, *ends, strict=True) if a < b]
            threads = [
                t | {loop.counter: at} for t, a, b in trips for at in range(int(a), int(b), loop.step.offset or 1)
            ]
        for test in conjuncts(access.conditions):
            threads = [t for t, holds in zip(threads, block.values(test, threads), strict=True) if holds != 0]
        if not all(at is not None and 0 <= at < length for at in block.values(last, threads)):
            return False
    return True


def _wavefronts(kernel: Kernel, array: Declare, dims: list[int], element_bytes: int) -> int:
    """What the first warp's accesses cost, with every unknown at zero and loops counted as 16 trips."""
    threads = BlockThreads(kernel).threads
    together = LANES * 4 // max(element_bytes, 4)  # wide accesses are served to a part of the warp at a time
    total = 0
    for access in kernel.accesses:
        subscripts = [kernel.scope.resolve(part) for part in _subscripts(access.node, array) or ()]
        words = set()
        for thread in threads[:together] if subscripts else ():
            values, index = dict.fromkeys(names(tuple(subscripts)), 0) | thread, 0
            for subscript, size in zip(subscripts, dims, strict=True):
                index = index * size + int(evaluate(subscript, values) or 0)
            words.add(index * element_bytes // 4)
        total += max(Counter(word % BANKS for word in words).values(), default=0) * 16 ** len(access.loops)
    return total


def check_padding_helps(kernel: Kernel) -> dict[Declare, int]:
    """The elements to add to the rows of each array."""
    arrays = [d for d in find(kernel.written, Declare) if d.is_shared and len(d.dims) > 1]
    if not arrays or kernel.block is None:
        raise Declined("it has no shared array with rows, or no fixed block shape")
    paddings: dict[Declare, int] = {}
    total, reason = 0, "its shared arrays have no bank conflicts that padding removes"
    for array in arrays:
        dims = [kernel.scope.form(dim).constant or 0 for dim in array.dims]
        element_bytes = size_of(kernel.typer.standard(array.type))
        if not all(dims) or not element_bytes or array.dims[-1].span is None:
            continue
        if not _is_only_subscripted(kernel, array):
            reason = f"it takes addresses within `{array.name}`, so it may rely on the layout"
            continue
        if not _stays_in_its_rows(kernel, array, dims[-1]):
            reason = f"a subscript of `{array.name}` may run on into the next row"
            continue
        has_vectors = any("align" in qualifier for qualifier in array.type.qualifiers)  # which its rows must keep
        extras = [n for n in (0, 1, 2, 4, 8) if not has_vectors or n * element_bytes % 16 == 0]
        costs = {n: _wavefronts(kernel, array, [*dims[:-1], dims[-1] + n], element_bytes) for n in extras}
        best = min(costs, key=costs.__getitem__)
        total += math.prod(dims[:-1]) * (dims[-1] + best) * element_bytes
        paddings |= {array: best} if best else {}
    if not paddings or total > STATIC_SHARED_BYTES:
        raise Declined("padded arrays would not fit" if paddings else reason, "resources")
    return paddings


def options(kernel: Kernel) -> list[Option]:
    check_padding_helps(kernel)
    return [Option(prior=0.7)]


def transform(kernel: Kernel, settings: Settings) -> str:
    edits = [noted(kernel.source, kernel.function.span[0], "Its shared rows are padded against bank conflicts.")]
    for array, count in check_padding_helps(kernel).items():
        assert array.dims[-1].span is not None
        edits.append(Splice(array.dims[-1].span, show(Binary("+", array.dims[-1], number(count)))))
    return splice(kernel.source.text, edits)


REWRITE = KernelRewrite(
    name="pad_shared",
    title="Pad shared arrays against bank conflicts",
    rationale="Lanes that touch different words of one bank are served one after the other.",
    size="patch",
    relieves=("bank_conflicts", "l1"),
    options=options,
    transform=transform,
)

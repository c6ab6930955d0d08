"""How a kernel's grid and shared memory follow its sizes. A stub tests that at every launch, so a guess is safe."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from optiml.core.errors import InputError
from optiml.core.formulas import evaluate
from optiml.core.records import Dim3
from optiml.core.workload import Number
from optiml.inputs.application.leaves import Leaf
from optiml.source.declined import Declined
from optiml.source.kernel.launch_inference import infer_launch
from optiml.workers.capture.records import Launched

BLOCK_SIZE = "blockDim_x"  # stands among the sizes for the threads of a block, where launches differ in them
_MOST_SIZES = 10  # that are tried in products
_ELEMENT_BYTES = (1, 2, 4, 8, 12, 16)


@dataclass(frozen=True)
class Geometry:
    grid: tuple[str | None, ...]  # formulas over the leaves; None where the launcher is to be given the number
    block: tuple[str, ...]  # numbers, or BLOCK_SIZE
    shared_bytes: str


def shared_formula(launches: Sequence[Launched], leaves: Sequence[Leaf]) -> str | None:
    """A constant, or else a multiple of one size."""
    observed = [launch.shared_bytes for launch in launches]
    if len(set(observed)) == 1:
        return str(observed[0])
    sizes = _sizes(launches, leaves)
    return _fitting((f"{nbytes} * {name}" for name in sizes[0] for nbytes in _ELEMENT_BYTES), sizes, observed)


def geometry_of(launches: Sequence[Launched], leaves: Sequence[Leaf], flat_source: str, name: str) -> Geometry:
    """The blocks differ in x at most. `flat_source` defines the kernel `name`, with the leaves as its parameters."""
    block, sizes = launches[0].block, _sizes(launches, leaves)
    guarded, shared = ("1", "1", "1"), None
    with contextlib.suppress(Declined, InputError):
        guarded, _, shared = infer_launch(flat_source, name, block)
    grid = []
    for axis, formula in enumerate(guarded):
        observed = [launch.grid[axis] for launch in launches]
        guesses = [formula, re.sub(r"^\((.*) \+ \d+\) (/ \d+)$", r"(\1) \2 + 1", formula), "1"]
        if BLOCK_SIZE in sizes[0]:
            by_size = re.sub(rf"\b{block[0]}\b", BLOCK_SIZE, formula)
            guesses.append(re.sub(rf"\b{block[0] - 1}\b", f"{BLOCK_SIZE} - 1", by_size))
        # One size that fits may do so by chance.
        others = _products(list(sizes[0]), block, axis) if len(set(observed)) > 1 else ()
        grid.append(_fitting(itertools.chain(guesses, others), sizes, observed))
    fitted = _fitting([shared or "0"], sizes, [launch.shared_bytes for launch in launches])
    threads = (BLOCK_SIZE if BLOCK_SIZE in sizes[0] else str(block[0]), *map(str, block[1:]))
    return Geometry(tuple(grid), threads, fitted or shared_formula(launches, leaves) or "0")


def _sizes(launches: Sequence[Launched], leaves: Sequence[Leaf]) -> list[dict[str, Number]]:
    is_swept, integers = len({each.block for each in launches}) > 1, [leaf for leaf in leaves if leaf.is_integer]
    return [
        {leaf.name: value for leaf in integers if isinstance(value := leaf.value(launch), int)}
        | ({BLOCK_SIZE: launch.block[0]} if is_swept else {})
        for launch in launches
    ]


def _products(names: list[str], block: Dim3, axis: int) -> Iterator[str]:
    """Of up to three sizes, shared out among blocks, threads or warps."""
    threads = math.prod(block)
    shares = dict.fromkeys([block[axis], 1, threads, max(threads // 32, 1), 2 * threads, 4 * threads, 8 * threads])
    for count in (1, 2, 3):
        for factors, share in itertools.product(itertools.combinations(names[:_MOST_SIZES], count), shares):
            product = " * ".join(factors)
            yield product if share == 1 else f"({product} + {share - 1}) / {share}"


def _fitting(formulas: Iterator[str] | list[str], sizes: list[dict[str, Number]], observed: list[int]) -> str | None:
    for formula in formulas:
        may_divide_by_zero = re.search(rf"[/%]\s*(?!{BLOCK_SIZE})[^\s\d]", formula)
        with contextlib.suppress(InputError):  # it names something that is no size
            if not may_divide_by_zero and all(evaluate(formula, s) == n for s, n in zip(sizes, observed, strict=True)):
                return formula
    return None

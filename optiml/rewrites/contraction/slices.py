"""Several blocks to a tile, each with a slice of the steps, where tiles are too few to fill the card.

The kernel is launched twice. First each block leaves its sums in a workspace; then they are added in a fixed order.
"""

from dataclasses import replace

from optiml.rewrites.contraction import tile_code
from optiml.rewrites.contraction.analysis import Contraction
from optiml.rewrites.contraction.panels import main_load
from optiml.rewrites.contraction.tile_code import Ending
from optiml.rewrites.emit import digits
from optiml.rewrites.emit.kernel_edits import Version
from optiml.rewrites.emit.pool import pool_keeper
from optiml.rewrites.emit.skeleton import skeleton
from optiml.source.ctype import is_integer
from optiml.source.kernel import without_unused
from optiml.source.syntax import Binary, Expr, Literal, number

BLOCKS = "blocks"  # a setting: how many the slices of all tiles should come to
_LAUNCH_NS, _ROUND_NS, _PART_NS = 8000, 600, 0.005  # of the second launch: its start, a thread's output, a partial sum
_SHORTEST_SLICE = 256


def timed_slices(contraction: Contraction, tiles: int, blocks: int) -> int:
    """1 where slices are illegal, or would be too short."""
    accumulator, *others = contraction.accumulators
    may_reorder = contraction.domain.kernel.terms.precision != "exact" or is_integer(accumulator.type)
    if others or accumulator.op != "+" or not may_reorder:
        return 1
    return max(1, min(blocks // tiles, contraction.timed(contraction.steps) // _SHORTEST_SLICE))


def joining_ns(tiles: int, count: int, outputs: int, threads: int) -> float:
    """Roughly what the workspace and the second launch take, for `count` slices of tiles with that many outputs."""
    return _LAUNCH_NS + _ROUND_NS * outputs / (threads * count) + _PART_NS * tiles * count * outputs


def from_zero(contraction: Contraction) -> Contraction:
    """With its one sum starting at zero, and the author's first value added at the end."""
    (accumulator,) = contraction.accumulators
    return replace(contraction, accumulators=(replace(accumulator, start=number(0), declaration=None),))


def sliced(contraction: Contraction) -> Contraction:
    return replace(from_zero(contraction), is_sliced=True, slacks=())


def heading(contraction: Contraction) -> str:
    """All of the second launch, and the steps of the first."""
    place = (*digits.declarations(contraction.rows, "$m"), *digits.declarations(contraction.columns, "$at"))
    return skeleton(
        "slices",
        type=contraction.accumulators[0].type,
        steps=digits.extent(contraction.steps),
        batches=digits.extent(contraction.batches) if contraction.batches else None,
        fallback=tile_code.fallback(contraction, lambda _: "$joined"),
        point=without_unused((*place, *tile_code.after_loop(contraction, lambda _: "$joined"))),
    )


def ending(result: str) -> Ending:
    return Ending(
        f"const int $v = 0;\n$own_parts[blockIdx.y * $outputs + (size_t)$m * $columns + $n] = {result};", 1, None
    )


def index_tests(contraction: Contraction) -> list[Expr]:
    """That its author's int indices fit. nvcc may step them in 64 bits in a loop from zero, and not in a slice."""
    every = (*contraction.batches, *contraction.rows, *contraction.columns, *contraction.steps)
    last = {digit.name: digit.start + digit.step * (digit.extent - 1) for digit in every}
    loads = [load for operand in contraction.operands if (load := main_load(contraction, operand))]
    ends = [load.index.at(last) for load in loads if load.index and not load.index.wide]
    sizes = dict.fromkeys(end for end in ends if end and end.atoms and contraction.scope.is_size(end))
    return [Binary("<=", size.expr(wide=True), Literal("0x7fffffff")) for size in sizes]


def with_workspace(contraction: Contraction, version: Version, blocks: int) -> Version:
    (tiles,), type = tile_code.grid(contraction), contraction.accumulators[0].type
    slices = f"max($BLOCKS / (int)({tiles}), 1)"
    outputs = digits.extent((*contraction.batches, *contraction.rows, *contraction.columns)).widened()
    constant = (
        f"constexpr int $BLOCKS = {blocks};  // where there are fewer tiles, several blocks share the steps of each"
    )
    keep_pool, definition = pool_keeper(contraction.domain.kernel.unit)
    words = {"type": type, "outputs": outputs, "slices": slices, "keep_pool": keep_pool}
    return replace(
        version,
        grid=(tiles, slices),
        extra={**version.extra, f"{type.name}* $parts": "$parts", "int $pass": "$pass"},
        preamble="\n\n".join([version.preamble, constant, definition]).rstrip(),
        around=skeleton("slices.launch", **words, launch=version.around),
    )

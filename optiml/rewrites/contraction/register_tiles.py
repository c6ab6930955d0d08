"""Compute a contraction in tiles: operands pass through shared memory, and a thread keeps many outputs in registers."""

import contextlib
import re
from dataclasses import asdict, dataclass, fields

from optiml.rewrites.arithmetic import intrinsics
from optiml.rewrites.contraction import slices, tile_code
from optiml.rewrites.contraction.analysis import Contraction, check_contraction
from optiml.rewrites.contraction.frame import FIXED, Frame, constant_sizes
from optiml.rewrites.contraction.modes import Mode, modes_given
from optiml.rewrites.contraction.panels import panel_of
from optiml.rewrites.contraction.tensor_cores import check_is_matrix_product
from optiml.rewrites.emit.kernel_edits import Version
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import size_of
from optiml.source.declined import Declined, unless_declined
from optiml.source.edits import above_comments
from optiml.source.kernel import Kernel
from optiml.source.kernel.facts import STATIC_SHARED_BYTES
from optiml.source.syntax import Binary, Call, Expr, Name
from optiml.source.trees import chain, find, rename

MOST_REGISTERS = 255
_ONE_INSTRUCTION = re.compile(r"(std::)?f?(abs|min|max|ma)f?|__\w+")
_APPROXIMATED = re.compile(r"\bfast_(power|sine|cosine)\(")
_APPROXIMATE = "intrinsics"  # a setting: their level. They come first, as they cannot reach the terms of a tile
_PRODUCTS_PER_NS = 180  # of one SM, in the best shape
_PRIORS = (0.9, 0.7, 0.6, 0.5, 0.4, 0.3)


@dataclass(frozen=True)
class Shape:
    tile_m: int
    tile_n: int
    tile_k: int
    thread_m: int
    thread_n: int

    @property
    def threads(self) -> int:
        return self.tile_m // self.thread_m * (self.tile_n // self.thread_n)


# Each with a guess at its rate on a full card, relative to the best. Larger tiles read less for each output.
_SHAPES = {
    Shape(128, 128, 8, 16, 8): 1.0,
    Shape(128, 128, 16, 8, 8): 0.99,
    Shape(128, 256, 8, 8, 16): 0.98,
    Shape(128, 128, 8, 8, 16): 0.97,
    Shape(128, 128, 8, 8, 8): 0.96,
    Shape(128, 64, 16, 8, 8): 0.95,
    Shape(64, 128, 16, 8, 8): 0.94,
    Shape(256, 64, 8, 8, 8): 0.93,
    Shape(128, 64, 16, 8, 4): 0.82,
    Shape(64, 64, 16, 8, 4): 0.8,
    Shape(128, 32, 16, 8, 4): 0.72,
    Shape(32, 128, 16, 8, 4): 0.72,
    Shape(64, 64, 16, 4, 4): 0.65,
    Shape(64, 64, 8, 4, 4): 0.6,
    Shape(32, 64, 32, 4, 4): 0.55,
    Shape(16, 128, 32, 4, 4): 0.5,
    Shape(32, 32, 32, 4, 4): 0.45,
    Shape(16, 64, 32, 4, 4): 0.42,
    Shape(32, 32, 8, 4, 4): 0.3,
}


def _width(contraction: Contraction) -> int:
    """The elements in one access to shared memory."""
    return min(4, *(16 // (size_of(operand.type) or 4) for operand in contraction.operands))


def _long_calls(value: Expr) -> list[Call]:
    return [call for call in find(value, Call) if not _ONE_INSTRUCTION.fullmatch(call.function)]


def _is_heavy(modes: list[Mode]) -> bool:
    """Whether a term is a long routine, of which a copy for each output and each step would not fit in the cache."""
    terms = tuple(term for mode in modes for _, term in mode.terms)
    return any(map(_long_calls, terms)) or any(node.op in ("/", "%") for node in find(terms, Binary))


def _registers(contraction: Contraction, shape: Shape) -> int:
    """Accumulators, two steps' operands, the values on their way to shared memory, and addresses."""
    count = 16 + shape.thread_m * shape.thread_n * sum((size_of(a.type) or 4) // 4 for a in contraction.accumulators)
    for operand in contraction.operands:
        own, tile = (shape.thread_m, shape.tile_m) if operand.side == "row" else (shape.thread_n, shape.tile_n)
        staged = -(-tile * shape.tile_k // shape.threads)
        is_gathered = panel_of(contraction, operand, _width(contraction)).vector is None
        count += (2 * own + staged) * max((size_of(operand.type) or 4) // 4, 1) + 2 * staged * is_gathered
    return count


def _shared_bytes(contraction: Contraction, shape: Shape) -> int:
    sizes = {"row": shape.tile_m, "column": shape.tile_n}
    return sum(2 * shape.tile_k * (sizes[o.side] + 4) * (size_of(o.type) or 4) for o in contraction.operands)


def _blocks_per_sm(contraction: Contraction, shape: Shape) -> int:
    card = contraction.domain.kernel.terms.card
    by_registers = card.registers_per_sm // (shape.threads * max(_registers(contraction, shape), 96))
    return max(1, min(by_registers, card.shared_bytes_per_sm // (_shared_bytes(contraction, shape) + 1024)))


def _plans(contraction: Contraction, shape: Shape) -> list[tuple[float, dict]]:
    """Settings, each with the work of the busiest SM, which runs below its rate with fewer than eight warps."""
    tiles, resident = contraction.timed_blocks(shape.tile_m, shape.tile_n), _blocks_per_sm(contraction, shape)
    sm_count, found = contraction.domain.kernel.terms.card.sm_count, []
    gathers = not all(panel_of(contraction, operand, _width(contraction)).vector for operand in contraction.operands)
    for count in sorted({1, slices.timed_slices(contraction, tiles, resident * sm_count)}):
        per_sm = -(-tiles * count // sm_count)
        warps = min(per_sm, resident) * shape.threads / 32
        steps = contraction.timed(contraction.steps) / count + 256 / warps  # more warps hide more of start and end
        work = per_sm * shape.tile_m * shape.tile_n * steps / _SHAPES[shape] / min(1.0, warps / 8) ** 0.5
        work /= min(1.0, warps / 16) ** 0.3 if gathers else 1  # whose loads take longer to hide
        joining = slices.joining_ns(tiles, count, shape.tile_m * shape.tile_n, shape.threads)
        sliced = (work + joining * _PRODUCTS_PER_NS, asdict(shape) | {slices.BLOCKS: tiles * count})
        found.append(sliced if count > 1 else (work, asdict(shape)))
    return found


def check_tiles_fit(contraction: Contraction) -> list[Shape]:
    shapes = [
        shape
        for shape in _SHAPES
        if _shared_bytes(contraction, shape) <= STATIC_SHARED_BYTES and _registers(contraction, shape) <= MOST_REGISTERS
    ]
    if not shapes:
        raise Declined("it has too many operands for a tile", "resources")
    return shapes


def options(kernel: Kernel) -> list[Option]:
    contraction = check_contraction(kernel)
    constants = constant_sizes(contraction)
    is_heavy = _is_heavy(modes_given(contraction, constants))
    shapes = [each for each in check_tiles_fit(contraction) if not is_heavy or each.thread_m * each.thread_n <= 16]
    plans = [plan for shape in shapes for plan in _plans(contraction, shape)]
    ranked = [settings | ({FIXED: 1} if constants else {}) for _, settings in sorted(plans, key=lambda plan: plan[0])]
    saves_routines = any(_long_calls(operand.value) for operand in contraction.operands)
    groups = (contraction.rows, contraction.columns, *(() if saves_routines else (contraction.steps,)))
    least = min(map(contraction.timed, groups))
    is_tiny = max(map(contraction.timed, groups[:2])) <= 16  # most of any tile would be idle
    promise = 0.3 if least < 8 or is_tiny else 0.5 if unless_declined(check_is_matrix_product, contraction) else 1.0
    promise *= 0.2 if _APPROXIMATED.search(_with_comments(kernel)) else 1  # its fallback would hold untested code
    found = [Option(settings, prior * promise) for settings, prior in zip(ranked, _PRIORS, strict=False)]
    if constants and is_heavy == _is_heavy(modes_given(contraction, {})):
        found.append(Option(ranked[0] | {FIXED: 0}, 0.4 * promise))
    if is_heavy and kernel is kernel.unit.kernels[kernel.name]:
        with contextlib.suppress(Declined):
            if intrinsics.check_functions_to_approximate(kernel, "exp"):
                found += [Option({**each.settings, _APPROXIMATE: "exp"}, each.prior + 0.05) for each in found[:2]]
    return found


def transform(kernel: Kernel, settings: Settings) -> str:
    """The kernel that stays as a fallback keeps its exact arithmetic, since no test may be able to reach it."""
    if not (level := settings.get(_APPROXIMATE)):
        return _tiled(kernel, settings)
    approximate = kernel.unit.with_text(intrinsics.transform_text(kernel, {"level": level})).kernels[kernel.name]
    return _tiled(approximate, settings).replace(_with_comments(approximate), _with_comments(kernel), 1)


def _with_comments(kernel: Kernel) -> str:
    (start, end), text = kernel.function.span, kernel.source.text
    return text[above_comments(text, start) : end]


def _tiled(kernel: Kernel, settings: Settings) -> str:
    frame = Frame.of(check_contraction(kernel), settings)
    contraction, shape = frame.contraction, Shape(*(settings[field.name] for field in fields(Shape)))
    width, possible = _width(contraction), modes_given(contraction, frame.constants)
    panels = [panel_of(contraction, operand, width) for operand in contraction.operands]
    tiles = [(accumulator, f"${accumulator.variable}_all") for accumulator in contraction.accumulators]
    values = {panel.name: f"{panel.name}_value" for panel in panels}
    modes = [
        (
            mode.tests and chain("&&", mode.tests),
            tuple(tile_code.folded(a, Name(f"${a.variable}_all[$y][$x]"), rename(t, values)) for a, t in mode.terms),
        )
        for mode in possible
    ]
    ending = frame.ending(lambda a: f"${a.variable}_all[$y][$x + $v]", width)
    redo = frame.redo(
        lambda a: f"${a.variable}_all[$e / $THREAD_N][$e % $THREAD_N]",
        count="$THREAD_M * $THREAD_N",
        row=f"$m0 + ($tile_y + $e / $THREAD_N / {width} * $down) * {width} + $e / $THREAD_N % {width}",
        column=f"$n0 + ($tile_x + $e % $THREAD_N / {width} * $across) * {width} + $e % {width}",
    )
    body = skeleton(
        "register_tiles",
        frame=frame,
        comments=tile_code.loop_comments(contraction),
        width=width,
        panels=panels,
        tiles=tiles,
        modes=modes,
        is_heavy=_is_heavy(possible),
        ending=ending,
        redo=redo,
    )
    blocks = _blocks_per_sm(contraction, shape)
    constants = skeleton(
        "register_tiles.constants", kernel=kernel.name, shape=shape, blocks=blocks, width=width, pack=skeleton("pack")
    )
    version = Version(
        body,
        "A block computes a tile of outputs from operands in shared memory, and each thread several in registers.",
        block=("$THREADS",),
        suffix="tiled",
        launch_bounds="$THREADS, $BLOCKS_PER_SM",
        preamble=constants,
    )
    return frame.install(version, panels, ending)


REWRITE = KernelRewrite(
    name="register_tiles",
    title="Tile the contraction in shared memory and registers",
    rationale="Each value that is loaded then serves a whole row or column of a tile, instead of one output.",
    size="algorithm",
    relieves=("l1", "l2", "dram", "uncoalesced", "latency", "barriers", "bank_conflicts", "compute"),
    options=options,
    transform=transform,
)

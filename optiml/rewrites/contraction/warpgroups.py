"""Multiply half-precision matrices with Hopper's copy engine (TMA) and warpgroup instructions (wgmma)."""

from dataclasses import asdict, dataclass, replace

from optiml.rewrites.contraction import tile_code
from optiml.rewrites.contraction.analysis import Contraction, check_contraction
from optiml.rewrites.contraction.frame import Frame
from optiml.rewrites.contraction.panels import Panel
from optiml.rewrites.contraction.tensor_cores import (
    Product,
    check_is_matrix_product,
    fragment_helpers,
    with_sum_from_zero,
)
from optiml.rewrites.contraction.vectors import contiguous_run
from optiml.rewrites.emit import digits
from optiml.rewrites.emit.digits import Digits
from optiml.rewrites.emit.kernel_edits import Version
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.declined import Declined, unless_declined
from optiml.source.kernel import ONE, ZERO, Kernel, Poly

_PRIORS = (0.98, 0.75, 0.5)
_ENTRY_POINT_BY_VERSION = (12, 5)  # the first toolkit with cudaGetDriverEntryPointByVersion


@dataclass(frozen=True)
class Shape:
    tile_m: int
    tile_n: int
    stages: int


# Each with a guess at its rate on a full card, relative to the best.
_SHAPES = {
    Shape(128, 256, 4): 1.0,
    Shape(128, 128, 6): 0.85,
    Shape(128, 64, 8): 0.55,
    Shape(64, 128, 8): 0.5,
    Shape(64, 64, 8): 0.35,
}


@dataclass(frozen=True)
class Matrices:
    """An operand as the copy engine sees it: for each batch, `lines` runs of `length` elements."""

    panel: Panel
    buffer: str
    origin: Poly
    length: Poly
    lines: Poly
    pitch: Poly
    batches: Poly
    batch_pitch: Poly


def _pitch(index: Poly, group: Digits, contraction: Contraction) -> tuple[Poly, Poly]:
    """How far the index moves with the group's flat index, and the index where that is zero."""
    factor = index.coefficient(group[0].name)
    if factor and contraction.scope.is_size(pitch := factor * group[0].step):
        _, start, used = contiguous_run(index, group, contraction.domain, pitch)
        if len(used) == len(group):
            return pitch, start
    raise Declined("an operand is not a stack of matrices with even pitches")


def _as_matrices(panel: Panel, contraction: Contraction) -> Matrices:
    if panel.guard or panel.vector is None or (index := panel.vector.access.index) is None:
        raise Declined("an operand is not a plain copy of aligned, contiguous runs of memory")
    side = contraction.rows if panel.is_row else contraction.columns
    inner, outer = (contraction.steps, side) if panel.along_steps else (side, contraction.steps)
    _, index = _pitch(index, inner, contraction)
    pitch, index = _pitch(index, outer, contraction)
    batches, batch_pitch = ONE, pitch
    if not contraction.scope.is_size(index) and contraction.batches:
        batches, (batch_pitch, index) = (
            digits.extent(contraction.batches),
            _pitch(index, contraction.batches, contraction),
        )
    if not contraction.scope.is_size(index) or pitch == ZERO:
        raise Declined("the host cannot tell where an operand starts")
    buffer = panel.vector.access.buffer
    return Matrices(
        panel,
        buffer,
        index,
        digits.extent(inner),
        digits.extent(outer),
        pitch.widened(),
        batches,
        batch_pitch.widened(),
    )


def check_operands_are_matrices(kernel: Kernel) -> tuple[Contraction, Product, list[Matrices]]:
    """Where a side's axes do not make one even pitch, all but the fastest become batches."""
    if kernel.terms.card.capability != (9, 0):
        raise Declined("only compute capability 9.0 has wgmma", "card")
    if kernel.terms.arch != "90a":
        raise Declined("wgmma needs sm_90a, which the program's own build is not for", "card")
    whole = check_contraction(kernel)
    if check_is_matrix_product(whole).kind not in ("f16", "bf16"):
        raise Declined("its operands are not half or bfloat16")

    def read(contraction: Contraction) -> tuple[Contraction, Product, list[Matrices]]:
        product = check_is_matrix_product(contraction)
        return with_sum_from_zero(contraction), product, [_as_matrices(panel, contraction) for panel in product.panels]

    batches = (*whole.rows[1:], *whole.columns[1:], *whole.batches)
    batched = replace(whole, rows=whole.rows[:1], columns=whole.columns[:1], batches=batches)
    return unless_declined(read, whole) or read(batched)


def _cost(contraction: Contraction, shape: Shape) -> float:
    rounds = -(-contraction.timed_blocks(shape.tile_m, shape.tile_n) // contraction.domain.kernel.terms.card.sm_count)
    return rounds * shape.tile_m * shape.tile_n / _SHAPES[shape]


def options(kernel: Kernel) -> list[Option]:
    contraction, _, _ = check_operands_are_matrices(kernel)
    shapes = sorted(_SHAPES, key=lambda shape: _cost(contraction, shape))
    fills_card = contraction.timed_blocks(64, 64) >= kernel.terms.card.sm_count // 4  # else slices of the steps do
    return [
        Option(asdict(shape), prior if fills_card else prior / 2) for shape, prior in zip(shapes, _PRIORS, strict=False)
    ]


def transform(kernel: Kernel, settings: Settings) -> str:
    contraction, product, operands = check_operands_are_matrices(kernel)
    frame, shape = Frame.of(contraction, {}), Shape(**settings)
    ending = frame.ending(lambda _: "$results[$part + $v]", 4)
    redo = frame.redo(
        lambda _: "$sums[$e / 4][$e % 4]",
        count="$TILE_N / 2",
        row="$m0 + $warp * 16 + $e % 4 / 2 * 8 + $lane / 4",
        column="$n0 + $e / 4 * 8 + $lane % 4 * 2 + $e % 2",
        leave="continue",
    )
    body = skeleton(
        "warpgroups",
        prelude=contraction.domain.prelude,
        sizes=[digits.extent(group) for group in (contraction.rows, contraction.columns, contraction.steps)],
        batches=digits.extent(contraction.batches) if contraction.batches else None,
        batch=digits.declarations(contraction.batches, "$batch"),
        operands=operands,
        comments=tile_code.loop_comments(contraction),
        ending=ending,
        redo=redo,
    )
    constants = skeleton(
        "warpgroups.constants",
        kernel=kernel.name,
        shape=shape,
        blocks=kernel.terms.card.sm_count,
        product=product,
        pack=skeleton("pack") if ending.vector else "",
        fragment_helpers=fragment_helpers(product),
        by_version=(kernel.terms.cuda or _ENTRY_POINT_BY_VERSION) >= _ENTRY_POINT_BY_VERSION,
    )
    version = Version(
        body,
        "One warp has the copy engine fetch tiles, and the others multiply them on tensor cores.",
        grid=("$BLOCKS",),
        block=("$THREADS",),
        shared_bytes="$SHARED_BYTES",
        suffix="wgmma",
        launch_bounds="$THREADS, 1",
        extra={
            f"const __grid_constant__ CUtensorMap {panel.name}_map": f"{panel.name}_map" for panel in product.panels
        },
        preamble=constants,
        around=skeleton("warpgroups.launch", operands=operands),
    )
    return frame.install(version, [], ending)


REWRITE = KernelRewrite(
    name="warpgroups",
    title="Multiply with wgmma, from tiles that TMA fetches",
    rationale="Hopper's tensor cores reach their full rate only when they read shared memory themselves.",
    size="algorithm",
    relieves=("compute", "l1", "l2", "dram", "uncoalesced", "latency", "barriers", "bank_conflicts"),
    options=options,
    transform=transform,
)

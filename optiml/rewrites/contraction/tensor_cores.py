"""Multiply half-precision operands (or, where TF32 will do, floats) on tensor cores."""

from dataclasses import asdict, dataclass, replace

from optiml.rewrites.contraction import tile_code
from optiml.rewrites.contraction.analysis import Contraction, check_contraction
from optiml.rewrites.contraction.panels import WIDENINGS, Panel, main_load, panel_of
from optiml.rewrites.contraction.separation import is_zero
from optiml.rewrites.contraction.tile_code import skeleton
from optiml.rewrites.emit.kernel_edits import Version
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import FLOAT
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel
from optiml.source.syntax import Binary, Call, Cast, Expr, Name, number

_KINDS = {"half": "f16", "__nv_bfloat16": "bf16", "float": "tf32"}
_PRIORS = (0.95, 0.85, 0.7, 0.6, 0.45)


@dataclass(frozen=True)
class Shape:
    tile_m: int
    tile_n: int
    warp_m: int
    warp_n: int
    stages: int

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.tile_m + self.tile_n) * 128

    @property
    def warps(self) -> int:
        return self.tile_m // self.warp_m * (self.tile_n // self.warp_n)


# Each with a guess at its rate on a full card, relative to the best.
_SHAPES = {
    Shape(128, 256, 64, 64, 3): 1.0,
    Shape(128, 128, 64, 64, 3): 0.99,
    Shape(256, 128, 64, 64, 4): 0.98,
    Shape(128, 256, 64, 64, 4): 0.97,
    Shape(128, 128, 64, 32, 3): 0.85,
    Shape(128, 64, 64, 32, 3): 0.75,
    Shape(64, 128, 32, 64, 3): 0.75,
    Shape(64, 64, 32, 32, 4): 0.55,
    Shape(64, 64, 32, 16, 3): 0.4,
}


def _is_product(term: Expr) -> bool:
    """One that the author rounds to half precision counts too: tensor cores keep it whole."""
    match term:
        case Call(function, (inner,)) if function in WIDENINGS:
            return _is_product(inner)
        case Cast(type, inner) if type == FLOAT:
            return _is_product(inner)
        case Binary("*", left, right) | Call("__hmul", (left, right)):
            return {left, right} == {Name("$a"), Name("$b")}
    return False


def check_is_matrix_product(contraction: Contraction) -> tuple[str, list[Panel]]:
    """The PTX type of the operands, and their panels: the rows' and the columns'."""
    terms = contraction.domain.kernel.terms
    if terms.card.capability < (8, 0):
        raise Declined("asynchronous copies and these matrix shapes need compute capability 8.0", "card")
    if terms.precision == "exact":
        raise Declined("tensor cores round differently", "precision")
    accumulator, *others = contraction.accumulators
    if others or accumulator.op != "+" or len(accumulator.terms) > 1 or not _is_product(accumulator.terms[0]):
        raise Declined("it is not one sum of products")
    loads = [main_load(contraction, operand) for operand in contraction.operands]
    kinds = {_KINDS.get(load.type.name) if load and load.type else None for load in loads}
    if accumulator.type != FLOAT or len(kinds) > 1 or (kind := kinds.pop()) is None:
        raise Declined("it does not sum two operands of one type (half, bfloat16 or float) in a float")
    if kind == "tf32" and terms.precision != "fast":
        raise Declined('tensor cores round floats to TF32, which needs precision="fast"', "precision")
    panels = [panel_of(contraction, operand, 4 if kind == "tf32" else 8) for operand in contraction.operands]
    for panel in panels:
        index = panel.vector.access.index if panel.vector else None
        if not panel.is_copy or index is None or index.has_loads:
            raise Declined("an operand is not a plain copy of aligned, contiguous runs of memory")
    return kind, sorted(panels, key=lambda panel: not panel.is_row)


def _cost(contraction: Contraction, shape: Shape) -> float:
    """The work of the busiest SM. Only a second block on it hides the start and the end of a short loop."""
    card = contraction.domain.kernel.terms.card
    blocks = contraction.timed_blocks(shape.tile_m, shape.tile_n)
    per_sm = -(-blocks // card.sm_count)
    resident = min(per_sm, card.shared_bytes_per_sm // (shape.shared_bytes + 1024))
    steps = contraction.timed(contraction.steps) + 128 / max(resident, 1)
    return per_sm * shape.tile_m * shape.tile_n * steps / _SHAPES[shape] / min(1, resident * shape.warps / 8) ** 0.3


def options(kernel: Kernel) -> list[Option]:
    contraction = check_contraction(kernel)
    check_is_matrix_product(contraction)
    shapes = [shape for shape in _SHAPES if shape.shared_bytes <= kernel.terms.card.shared_bytes_per_block]
    shapes.sort(key=lambda shape: _cost(contraction, shape))
    return [Option(asdict(shape), prior) for shape, prior in zip(shapes, _PRIORS, strict=False)]


def transform(kernel: Kernel, settings: Settings) -> str:
    contraction, shape = check_contraction(kernel), Shape(**settings)
    kind, panels = check_is_matrix_product(contraction)
    (accumulator,) = contraction.accumulators
    if not is_zero(accumulator.start):  # the sums start at zero, so the author's first value is added to them
        contraction = replace(contraction, accumulators=(replace(accumulator, start=number(0), declaration=None),))
    ending = tile_code.ending(contraction, tile_code.after_loop(contraction, lambda _: "$result.at[$v]"), 8)
    body = skeleton(
        "tensor_cores",
        heading=tile_code.heading(contraction, contraction.steps),
        comments=tile_code.loop_comments(contraction),
        kind=kind,
        width=panels[0].width,
        panels=panels,
        ending=ending,
        fallback=tile_code.fallback(contraction, lambda _: "$sums[$y][$x][$q]"),
    )
    loaders = [(name, how) for name, how in (("$load_fragment", ""), ("$load_transposed", ".trans")) if name in body]
    constants = skeleton(
        "tensor_cores.constants", kernel=kernel.name, shape=shape, kind=kind, loaders=loaders, pack=skeleton("pack")
    )
    blocks = 2 if shape.warps == 8 and shape.warp_m * shape.warp_n <= 2048 else 1
    version = Version(
        body,
        f"Multiplies tiles on tensor cores{' in TF32' if kind == 'tf32' else ''}, while later tiles are on their way.",
        grid=tile_code.grid(contraction),
        block=("$THREADS",),
        shared_bytes="$SHARED_BYTES",
        when=tile_code.condition(contraction, contraction.steps, [*(panel.vector for panel in panels), ending.vector]),
        suffix="tensor",
        launch_bounds=f"$THREADS, {blocks}",
        preamble=constants,
        around="cudaFuncSetAttribute(KERNEL, cudaFuncAttributeMaxDynamicSharedMemorySize, $SHARED_BYTES); LAUNCH();",
    )
    return tile_code.install_named(contraction.domain, version)


REWRITE = KernelRewrite(
    name="tensor_cores",
    title="Multiply on tensor cores",
    rationale="Tensor cores multiply and add small matrices many times faster than the ordinary units.",
    size="algorithm",
    relieves=("compute", "l1", "l2", "dram", "uncoalesced", "latency", "barriers", "bank_conflicts"),
    options=options,
    transform=transform,
)

"""Multiply half-precision operands or bytes (or, where TF32 will do, floats) on tensor cores."""

from dataclasses import asdict, dataclass, fields, replace

from optiml.rewrites.contraction import slices, tile_code
from optiml.rewrites.contraction.analysis import Contraction, check_contraction
from optiml.rewrites.contraction.frame import FIXED, Frame, constant_sizes
from optiml.rewrites.contraction.panels import WIDENINGS, Panel, main_load, panel_of
from optiml.rewrites.contraction.separation import Operand, is_zero
from optiml.rewrites.emit.kernel_edits import Version
from optiml.rewrites.emit.launch_edits import gets_shared_memory
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import FLOAT, INT, is_integer, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import ZERO, Kernel
from optiml.source.kernel.calls import with_helpers
from optiml.source.syntax import Binary, Call, Cast, Expr, Name, Type, number
from optiml.source.trees import types_in

_KINDS = {"half": "f16", "__nv_bfloat16": "bf16", "float": "tf32", "char": "s8", "unsigned char": "u8"}
_PRODUCTS_PER_NS = 1800  # of one SM, in the best shape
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

    def blocks_by_registers(self, product: "Product") -> int:
        """The addresses of gathered values, or the sums for zero points, leave no room for sixteen warps."""
        is_lean = self.warp_m * self.warp_n <= 2048 and not product.gathers and not product.zero_points
        return (16 if is_lean else 8) // self.warps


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


@dataclass(frozen=True)
class Product:
    kind: str  # of the operands, in PTX
    type: Type
    sum_type: Type
    panels: list[Panel]  # the rows' and the columns'
    zero_points: tuple[Expr, ...]  # that are subtracted from their bytes, if either has one

    @property
    def gathers(self) -> bool:
        return not all(panel.vector for panel in self.panels)


def check_is_matrix_product(contraction: Contraction) -> Product:
    terms = contraction.domain.kernel.terms
    if terms.card.capability < (8, 0):
        raise Declined("asynchronous copies and these matrix shapes need compute capability 8.0", "card")
    if terms.precision == "exact":
        raise Declined("tensor cores round differently", "precision")
    accumulator, *others = contraction.accumulators
    if others or accumulator.op != "+" or len(accumulator.terms) > 1 or not _is_product(accumulator.terms[0]):
        raise Declined("it is not one sum of products")
    types = {load.type if (load := main_load(contraction, operand)) else None for operand in contraction.operands}
    type = types.pop()
    kind = _KINDS.get(type.name) if type and not types else None
    if type is None or kind is None or accumulator.type != (INT if is_integer(type) else FLOAT):
        raise Declined("it sums neither two halves, bfloat16s or floats in a float, nor two bytes in an int")
    if kind == "tf32" and terms.precision != "fast":
        raise Declined('tensor cores round floats to TF32, which needs precision="fast"', "precision")
    sides = [
        _with_zero_point(each, contraction) for each in sorted(contraction.operands, key=lambda o: o.side != "row")
    ]
    panels = [panel_of(contraction, operand, 16 // (size_of(type) or 1)) for operand, _ in sides]
    zero_points = tuple(zero or number(0) for _, zero in sides) if any(zero for _, zero in sides) else ()
    if not all(panel.is_copy and not (zero_points and panel.guard) for panel in panels):
        raise Declined("an operand is computed, and not just loaded")
    if is_integer(type) and any(operand.type != INT for operand in contraction.operands):
        raise Declined("its bytes are not multiplied as ints")
    if any(panel.vector and (panel.vector.access.index or ZERO).has_loads for panel in panels):
        raise Declined("an operand's address is itself loaded")
    return Product(kind, type, accumulator.type, panels, zero_points)


def _with_zero_point(operand: Operand, contraction: Contraction) -> tuple[Operand, Expr | None]:
    match operand.value:
        case Binary("-", byte, zero) if operand.type == INT and contraction.scope.is_uniform(zero):
            return replace(operand, value=byte), contraction.scope.inline(zero)
    return operand, None


def with_sum_from_zero(contraction: Contraction) -> Contraction:
    return contraction if is_zero(contraction.accumulators[0].start) else slices.from_zero(contraction)


def fragment_helpers(product: Product) -> str:
    """The device functions that load its fragments and multiply them."""
    directions = {panel.along_steps for panel in product.panels}
    loaders = [("$load_fragment", "")] if True in directions else []
    loaders += [("$load_transposed", ".trans")] if False in directions and size_of(product.type) == 2 else []
    return skeleton("fragments", product=product, loaders=loaders)


def _plans(contraction: Contraction, shape: Shape, product: Product) -> list[tuple[float, dict]]:
    """Settings, each with the work of the busiest SM. Only a second block on it hides a short loop's start and end."""
    card, tiles = contraction.domain.kernel.terms.card, contraction.timed_blocks(shape.tile_m, shape.tile_n)
    room, found = min(card.shared_bytes_per_sm // (shape.shared_bytes + 1024), shape.blocks_by_registers(product)), []
    for count in sorted({1, slices.timed_slices(contraction, tiles, room * card.sm_count)}):
        per_sm = -(-tiles * count // card.sm_count)
        resident = min(per_sm, room)
        steps = contraction.timed(contraction.steps) / count + 128 / resident
        busy = min(1, resident * shape.warps / 8) ** 0.3
        work = per_sm * shape.tile_m * shape.tile_n * steps / _SHAPES[shape] / busy
        joining = slices.joining_ns(tiles, count, shape.tile_m * shape.tile_n, 32 * shape.warps)
        sliced = (work + joining * _PRODUCTS_PER_NS, asdict(shape) | {slices.BLOCKS: tiles * count})
        found.append(sliced if count > 1 else (work, asdict(shape)))
    return found


def options(kernel: Kernel) -> list[Option]:
    contraction = check_contraction(kernel)
    product = check_is_matrix_product(contraction)
    shapes = [shape for shape in _SHAPES if shape.shared_bytes <= kernel.terms.card.shared_bytes_per_block]
    shapes = [shape for shape in shapes if not product.zero_points or shape.warp_m * shape.warp_n <= 2048]
    plans = sorted((plan for shape in shapes for plan in _plans(contraction, shape, product)), key=lambda plan: plan[0])
    fixed = {FIXED: 1} if constant_sizes(contraction) else {}
    return [Option(settings | fixed, prior) for (_, settings), prior in zip(plans, _PRIORS, strict=False)]


def _names_plain_char(kernel: Kernel) -> bool:
    """It is unsigned beside an Arm host. The launch's guards test the sign of an alias or a template argument."""
    source, given = kernel.source, kernel.parameters.values()
    members = (member for type in given for member in source.member_types(kernel.typer.standard(type).name).values())
    written = types_in(with_helpers(kernel.written, source))
    return any(type.name == "char" for type in (*given, *members, *written))


def transform(kernel: Kernel, settings: Settings) -> str:
    frame = Frame.of(with_sum_from_zero(check_contraction(kernel)), settings)
    product, shape = check_is_matrix_product(frame.contraction), Shape(*(settings[f.name] for f in fields(Shape)))
    kind, ending = product.kind, frame.ending(lambda _: "$result.at[$v]", 8)
    redo = frame.redo(
        lambda _: "$sums[$e / ($WARP_N / 2)][$e / 4 % ($WARP_N / 8)][$e % 4]",
        count="$WARP_M * $WARP_N / 32",
        row="$m0 + $warp_m + $e / ($WARP_N / 2) * 16 + $e % 4 / 2 * 8 + $lane / 4",
        column="$n0 + $warp_n + $e / 4 % ($WARP_N / 8) * 8 + $lane % 4 * 2 + $e % 2",
    )
    body = skeleton(
        "tensor_cores",
        frame=frame,
        comments=tile_code.loop_comments(frame.contraction),
        kind=kind,
        product=product,
        width=16 // (size_of(product.type) or 1),
        panels=product.panels,
        ending=ending,
        redo=redo,
    )
    constants = skeleton(
        "tensor_cores.constants",
        kernel=kernel.name,
        shape=shape,
        most_shared_bytes=kernel.terms.card.shared_bytes_per_block,
        has_plain_char=kind == "s8" and _names_plain_char(kernel),
        pack=skeleton("pack"),
        copies=any(panel.vector for panel in product.panels),
        fragment_helpers=fragment_helpers(product),
    )
    version = Version(
        body,
        f"Multiplies tiles on tensor cores{' in TF32' if kind == 'tf32' else ''}, while later tiles are on their way.",
        block=("$THREADS",),
        shared_bytes="$SHARED_BYTES",
        suffix="tensor",
        launch_bounds=f"$THREADS, {min(shape.blocks_by_registers(product), 2)}",
        preamble=constants,
        around=f"if {gets_shared_memory('KERNEL', '$SHARED_BYTES')} LAUNCH(); else ORIGINAL();",
    )
    return frame.install(version, product.panels, ending)


REWRITE = KernelRewrite(
    name="tensor_cores",
    title="Multiply on tensor cores",
    rationale="Tensor cores multiply and add small matrices many times faster than the ordinary units.",
    size="algorithm",
    relieves=("compute", "l1", "l2", "dram", "uncoalesced", "latency", "barriers", "bank_conflicts"),
    options=options,
    transform=transform,
)

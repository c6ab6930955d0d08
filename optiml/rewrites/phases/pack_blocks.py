"""Blocks of a warp or less, side by side in a larger one. Their barriers become those of their lanes."""

import math
from dataclasses import replace

from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import UNSIGNED, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel, Scope, ceil_div
from optiml.source.kernel.calls import is_cooperative, with_helpers
from optiml.source.kernel.facts import STATIC_SHARED_BYTES
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.phases import cooperation_of
from optiml.source.kernel.statements import BARRIER, THREAD, constant, power_of_two_above
from optiml.source.kernel.variants import with_timed_block
from optiml.source.parser import parse_expression
from optiml.source.syntax import Binary, Call, Cast, Declare, Expr, If, Index, Jump, Literal, Name, Node, Stmt, number
from optiml.source.trees import find, names, substitute, transform

WARP, _WIDEST_ACCESS = 32, 16
_PRIORS = {128: 1.0, 256: 0.4, 32: 0.2}  # by the threads of a new block


def check_blocks_are_small(kernel: Kernel) -> tuple[Kernel, Scope, tuple[int, int, int]]:
    if not kernel.scope.obstacle:
        raise Declined("its threads do not cooperate, so other rewrites can regroup them more freely", "no_gain")
    kernel = kernel.analysed(with_timed_block)
    if kernel.block is None or math.prod(kernel.block) > WARP:
        raise Declined("its blocks are not known to fit in a warp", "geometry")
    if (kernel.facts.timed("gridDim.x") or math.inf) < 4 * kernel.terms.card.sm_count:
        raise Declined("it has too few blocks to share out in groups", "no_gain")
    scope = cooperation_of(kernel)
    calls = find(with_helpers(scope.body, kernel.source), Call)
    if math.prod(kernel.block) < WARP and any(is_cooperative(call) and call != BARRIER.expr for call in calls):
        raise Declined("its masks of lanes assume that it has its warp to itself", "cooperation")
    return kernel, scope, kernel.block


def _shared_bytes(scope: Scope) -> int:
    """Of one block. Each variable becomes a row of an array, and must keep the alignment that a cast may rely on."""
    outer = [scope.source.variables[name] for name in names(scope.body) & scope.source.variables.keys()]
    is_cast, total = any(cast.type.pointers for cast in find(scope.body, Cast)), 0
    for declare in [each for each in (*outer, *find(scope.body, Declare)) if each.is_shared]:
        sizes = [size_of(scope.typer.standard(declare.type)), *(scope.form(size).constant for size in declare.dims)]
        size = math.prod(each or 0 for each in sizes)
        if not size or declare in outer or (is_cast and declare.dims and size % _WIDEST_ACCESS):
            raise Declined(f"`{declare.name}` cannot be kept for several blocks")
        total += size
    return total


def options(kernel: Kernel) -> list[Option]:
    kernel, scope, block = check_blocks_are_small(kernel)
    lanes, size = power_of_two_above(math.prod(block)), _shared_bytes(scope)
    scale = 0.55 if lanes == WARP else 0.95  # whole warps gain only residency, and smaller blocks their idle lanes
    counts = {threads // lanes: prior for threads, prior in _PRIORS.items() if threads > lanes}
    return [Option({"blocks": n}, scale * prior) for n, prior in counts.items() if n * size <= STATIC_SHARED_BYTES]


def transform_text(kernel: Kernel, settings: Settings) -> str:
    (kernel, scope, block), count = check_blocks_are_small(kernel), settings["blocks"]
    threads, taken = math.prod(block), kernel.taken | set(scope.declarations)
    lanes = power_of_two_above(threads)
    lane, slot, own, mask = (Name(claim(hint, taken)) for hint in ("lane", "slot", "block", "own_lanes"))
    blocks = Name(kernel.imply(Name("gridDim.x"), "block_count"))
    first_lane = f"threadIdx.x % {WARP} - {lane.name}"
    is_idle = [Binary(">=", lane, number(threads))] if threads < lanes else []
    is_past = Binary(">=", own, blocks)
    head: list[Stmt] = [
        constant(UNSIGNED, lane.name, Binary("%", THREAD, number(lanes))),
        constant(UNSIGNED, slot.name, Binary("/", THREAD, number(lanes))),
        constant(UNSIGNED, own.name, parse_expression(f"blockIdx.x * {count} + {slot.name}")),
        If(Binary("||", is_past, *is_idle) if is_idle else is_past, (Jump("return"),)),
    ]
    if threads < WARP and BARRIER.expr in find(scope.body, Call):
        head.append(constant(UNSIGNED, mask.name, parse_expression(f"{2**threads - 1:#x}u << ({first_lane})")))
    shared = {d.name for d in find(scope.body, Declare) if d.is_shared}

    def change(node: Node) -> Node | None:
        if isinstance(node, Declare) and node.name in shared:
            return replace(node, dims=(number(count), *node.dims))
        if isinstance(node, Name) and node.name in shared:
            return Index(node, slot)
        return Call("__syncwarp", (mask,) if threads < WARP else ()) if node == BARRIER.expr else None

    hardware = _thread_indices(lane, block) | {"blockIdx.x": own, "gridDim.x": Cast(UNSIGNED, blocks)}
    body = (*head, *substitute(transform(scope.body, change), hardware))
    grid = (ceil_div(Cast(UNSIGNED, Name("gridDim.x")), count), "gridDim.y", "gridDim.z")
    note = f"Each block holds {count} of the original's, which wait only for their own lanes."
    return install(kernel, Version(body, note, grid, (count * lanes,)))


def _thread_indices(lane: Expr, block: tuple[int, int, int]) -> dict[str, Expr]:
    found: dict[str, Expr] = {}
    for at, d in enumerate("xyz"):
        faster, slower = math.prod(block[:at]), math.prod(block[at + 1 :])
        index = Binary("/", lane, number(faster)) if faster > 1 else lane
        index = Binary("%", index, number(block[at])) if slower > 1 else index
        found |= {
            f"threadIdx.{d}": index if block[at] > 1 else Literal("0u"),
            f"blockDim.{d}": Literal(f"{block[at]}u"),
        }
    return found


REWRITE = KernelRewrite(
    name="pack_blocks",
    title="Run several small blocks in one",
    rationale="An SM holds only so many blocks, and a block of less than a warp leaves the other lanes idle.",
    size="algorithm",
    relieves=("occupancy", "latency", "barriers", "compute"),
    options=options,
    transform=transform_text,
)

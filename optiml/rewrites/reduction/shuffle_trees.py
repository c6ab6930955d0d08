"""Replace a barrier tree in shared memory by shuffles."""

from optiml.rewrites.atomics.float_extrema import restored
from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.rewrites.serial.block_reductions import needs_barriers, with_marks
from optiml.rewrites.serial.marks import as_reduced, scope_of
from optiml.rewrites.serial.simplify import simplified
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel, accesses
from optiml.source.kernel.statements import BARRIER, assign
from optiml.source.kernel.variants import normalised
from optiml.source.syntax import Body, Call, Declare, Name, Node, number
from optiml.source.trees import find, replace_where


def check_block_is_whole_warps(kernel: Kernel) -> tuple[Kernel, Body, int]:
    kernel = simplified(kernel)
    body, (size, *others) = with_marks(kernel), kernel.block or (0,)
    if others != [1, 1] or size & (size - 1):
        raise Declined("its blocks are not a power of two of threads along x", "geometry")
    if any(call.function.startswith("__shfl") for call in find(kernel.body, Call)):
        raise Declined("it shuffles already", "no_gain")
    kernel.check_launches_are_known()
    return kernel, body, size


def options(kernel: Kernel) -> list[Option]:
    check_block_is_whole_warps(kernel)
    return [Option(prior=0.55)]


def transform(kernel: Kernel, settings: Settings) -> str:
    kernel, body, size = check_block_is_whole_warps(kernel)
    helpers, shares = Helpers(kernel), any(declare.is_shared for declare in find(body, Declare))
    waits = shares or needs_barriers(kernel, accesses(scope_of(kernel, body)))

    def change(node: Node) -> Body | None:
        if mark := as_reduced(node):
            total = Call(helpers.function("group_reduce", mark[1]), (Name(mark[0]),), (number(size),))
            return (assign(Name(mark[0]), total),)
        return () if node == BARRIER and not waits else None

    body = normalised(kernel, replace_where(body, change)).body
    note = "The block's reductions go through shuffles, and only each warp's result through shared memory."
    return restored(install(kernel, Version(body, note, preamble=helpers.preamble(""))))


REWRITE = KernelRewrite(
    name="shuffle_trees",
    title="Reduce with shuffles",
    rationale="A tree in shared memory takes a barrier for every halving. Shuffles take three in all.",
    size="patch",
    relieves=("barriers", "bank_conflicts", "latency", "l1", "compute"),
    options=options,
    transform=transform,
)

"""Replace a barrier tree in shared memory by shuffles."""

from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.reduction.barrier_trees import Tree, check_trees, tree_at
from optiml.rewrites.reduction.blocks import Block
from optiml.rewrites.reduction.extrema import restored
from optiml.rewrites.reduction.helpers import Helpers
from optiml.rewrites.reduction.simplify import simplified
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel
from optiml.source.kernel.operators import WORDS, exchanged, widened
from optiml.source.kernel.statements import BARRIER, THREAD, assign, constant, plus, under
from optiml.source.syntax import Binary, Body, Call, If, Index, Name, Node, Stmt, number
from optiml.source.trees import replace_where


def check_block_is_whole_warps(kernel: Kernel) -> tuple[Block, list[Tree]]:
    block, trees = check_trees(simplified(kernel))
    size = len(block)
    if block.kernel.block != (size, 1, 1) or size & (size - 1):
        raise Declined("its blocks are not a power of two of threads along x", "geometry")
    for tree in trees:
        for (buffer, _), (_, type) in tree.arrays.items():
            if (pointer := block.kernel.scope.type_of(Name(buffer))) is None or pointer.element != type:
                raise Declined(f"its tree reaches `{buffer}` through another type")
    kernel.check_launches_are_known()
    return block, trees


def options(kernel: Kernel) -> list[Option]:
    check_block_is_whole_warps(kernel)
    return [Option(prior=0.55)]


def transform(kernel: Kernel, settings: Settings) -> str:
    block, trees = check_block_is_whole_warps(kernel)
    helpers = Helpers(block.kernel)

    def shuffles(tree: Tree) -> Body:
        totals, stores = [], []
        for (buffer, base), (op, type) in tree.arrays.items():
            name = helpers.owned(f"block_{WORDS[op]}", tree, buffer, base)
            own = widened(Index(Name(buffer), plus(number(base), THREAD)), type)
            total = Call(helpers.function("group_reduce", op), (own,), (number(len(block)),))
            totals.append(constant(exchanged(type), name, total))
            stores.append(assign(Index(Name(buffer), number(base)), Name(name)))
        first = If(Binary("==", THREAD, number(0)), tuple(stores))
        return under(tree.statements[0].comments, (*totals, first, BARRIER))

    def change(node: Node) -> Body | None:
        tree = tree_at(node, trees) if isinstance(node, Stmt) else None
        return None if tree is None else shuffles(tree) if node is tree.statements[0] else ()

    body = replace_where(block.kernel.body, change)
    note = "The block's reductions go through shuffles, and only each warp's result through shared memory."
    return restored(install(block.kernel, Version(body, note, preamble=helpers.preamble(""))))


REWRITE = KernelRewrite(
    name="shuffle_trees",
    title="Reduce with shuffles",
    rationale="A tree in shared memory takes a barrier for every halving. Shuffles take three in all.",
    size="patch",
    relieves=("barriers", "bank_conflicts", "latency", "l1", "compute"),
    options=options,
    transform=transform,
)

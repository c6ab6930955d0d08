"""Tell the compiler the block's size and how many blocks should fit, which sets its budget of registers."""

import math
import re

from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.declined import Declined
from optiml.source.edits import Splice, splice
from optiml.source.kernel import Kernel
from optiml.source.kernel.scope import function_scope
from optiml.source.printer import show
from optiml.source.syntax import Call, Declare, For, Name
from optiml.source.trees import chain, find, names

_BOUNDS = re.compile(r"__launch_bounds__\s*\(((?:[^(),]|\([^()]*\))*)(?:,((?:[^()]|\([^()]*\))*))?\)")


def check_one_block_size(kernel: Kernel) -> int:
    kernel.check_launches_are_known()
    if kernel.block is None:
        raise Declined("its launches do not share one constant block size", "geometry")
    return math.prod(kernel.block)


def _spelled(kernel: Kernel, threads: int) -> str:
    """By the user's constants, if they set the block: a bound that stayed behind would make the launch fail."""
    source, spellings = kernel.source, set()
    for site in kernel.launches:
        scope = function_scope(source, site.host)
        block = site.statement.config[1]
        while isinstance(block, Name) and block.name in scope.definitions:
            block = scope.definitions[block.name]
        sizes = block.arguments if isinstance(block, Call) and block.function == "dim3" else (block,)
        if scope.depends_on(block).isdisjoint(scope.constants):
            spellings.add(str(threads))
        else:
            spellings.add(show(chain("*", sizes)) if names(sizes) <= scope.constants.keys() else "")
    if len(spellings) > 1 or "" in spellings:
        raise Declined("its block's size cannot be written where the kernel is defined", "geometry")
    return spellings.pop()


def _present(kernel: Kernel) -> re.Match[str] | None:
    return _BOUNDS.search(kernel.source.text, kernel.function.span[0], kernel.function.name_span[0])


def options(kernel: Kernel) -> list[Option]:
    threads, card = check_one_block_size(kernel), kernel.terms.card
    if not find(kernel.written, For) or not any(d.dims and not d.is_shared for d in find(kernel.written, Declare)):
        raise Declined("it keeps too little in registers for their budget to matter", "no_gain")
    if not _present(kernel):
        _spelled(kernel, threads)
    present = (found := _present(kernel)) and found[2] and kernel.facts.constant(found[2])
    counts = {card.registers_per_sm // (threads * registers): None for registers in (128, 80, 255)}
    fitting = [n for n in counts if 1 <= n <= min(card.blocks_per_sm, card.threads_per_sm // threads) and n != present]
    return [Option({"blocks": count}, prior) for count, prior in zip(fitting, (0.2, 0.12), strict=False)]


def transform(kernel: Kernel, settings: Settings) -> str:
    threads, start = check_one_block_size(kernel), kernel.function.name_span[0]
    if found := _present(kernel):
        edit = Splice(found.span(), f"__launch_bounds__({found[1]}, {settings['blocks']})")
    else:
        edit = Splice((start, start), f"__launch_bounds__({_spelled(kernel, threads)}, {settings['blocks']}) ")
    return splice(kernel.source.text, [edit])


REWRITE = KernelRewrite(
    name="launch_bounds",
    title="Set the launch bounds",
    rationale="The compiler then trades registers against resident blocks for this block size.",
    size="constants",
    relieves=("occupancy", "latency"),
    options=options,
    transform=transform,
)

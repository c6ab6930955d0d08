"""A float sum of double terms stays in double until its loop ends. The terms are computed as they were."""

from collections import Counter

from optiml.rewrites.arithmetic.expression_edits import check_bits_may_change, exact_values
from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import DOUBLE, FLOAT
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.statements import assign
from optiml.source.syntax import Assign, Body, Declare, Evaluate, For, Name, Node, Opaque, Unary
from optiml.source.trees import declared_in, find, names, rename, replace_where


def _sums(loop: For, kernel: Kernel) -> list[str]:
    """The thread's own floats that the loop does nothing with but add doubles to, and that reach no step."""
    scope, mentions = kernel.scope, Counter(each.name for each in find(loop, Name))
    updates = (each.expr for each in find(loop, Evaluate) if isinstance(each.expr, Assign))
    terms = [each for each in updates if each.op in ("+=", "-=") and scope.type_of(each.value) == DOUBLE]
    counts = Counter(each.target.name for each in terms if isinstance(each.target, Name))
    exact = tuple(kernel.analysed(exact_values)[kernel.function])
    addresses = tuple(each for each in find(kernel.body, Unary) if each.op == "&")
    own = {name for name, each in scope.declarations.items() if not each.type.qualifiers}
    own -= declared_in(loop) | names((*exact, *addresses))
    return [n for n in counts if n in own and counts[n] == mentions[n] and scope.type_of(Name(n)) == FLOAT]


def _widened(body: Body, kernel: Kernel, taken: set[str]) -> Body:
    def widened(node: Node) -> Body | None:
        wide = {name: claim(f"{name}_wide", taken) for name in _sums(node, kernel)} if isinstance(node, For) else {}
        if not isinstance(node, For) or not wide:
            return None
        starts = (Declare(DOUBLE, new, Name(old)) for old, new in wide.items())
        return (*starts, rename(node, wide), *(assign(Name(old), Name(new)) for old, new in wide.items()))

    return replace_where(body, widened)


def check_sums_are_converted(kernel: Kernel) -> Body:
    check_bits_may_change(kernel)
    declarations = kernel.scope.declarations.values()
    is_plain = not find(kernel.body, Opaque) and not any(each.type.is_reference for each in declarations)
    if not is_plain or (body := _widened(kernel.body, kernel, kernel.taken | declared_in(kernel.body))) == kernel.body:
        raise Declined("no loop only adds doubles to a float")
    kernel.check_launches_are_known()
    return body


def options(kernel: Kernel) -> list[Option]:
    kernel.analysed(check_sums_are_converted)
    return [Option(prior=0.6)]


def transform(kernel: Kernel, settings: Settings) -> str:
    note = "A sum of doubles is rounded to float once, after its loop."
    return install(kernel, Version(kernel.analysed(check_sums_are_converted), note))


REWRITE = KernelRewrite(
    name="wide_sums",
    title="Round a sum of doubles to float only once",
    rationale="A conversion between float and double takes eight times as long as a float sum, and each trip has two.",
    size="patch",
    relieves=("compute", "fp64"),
    options=options,
    transform=transform,
)

"""A copy of a kernel for the sizes that it is timed at, behind a guard, with the general kernel kept."""

from optiml.rewrites.declined import Declined
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.rewrites.view import Kernel, Version, counted, install
from optiml.source.ctype import is_integer
from optiml.source.evaluate import evaluate
from optiml.source.syntax import Binary, Expr, For, Name, Node, number
from optiml.source.trees import chain, find, names

_SMALL = 32  # windows, strides, paddings and channel counts


def steady_sizes(kernel: Kernel) -> dict[str, int]:
    """The integer parameters that the kernel never changes, and that have one value in all timed launches."""
    found = {}
    for name in [
        name for name in kernel.facts.scalars if name in kernel.parameters and name not in kernel.scope.mutable
    ]:
        values = {evaluate(site.arguments[name], given) for site, given in kernel.facts.timed_launches}
        if len(values) == 1 and isinstance(value := values.pop(), int) and abs(value) < 2**31:
            found[name] = value
    return found


def _mentioned(kernel: Kernel, trees: list[Node]) -> set[str]:
    return {name for tree in trees if isinstance(tree, Expr) for name in names(kernel.scope.resolve(tree))}


def small_sizes(kernel: Kernel) -> dict[str, int]:
    """Those that shape a window: the bounds of short loops, and the small factors and offsets that go with them."""
    small = {name: value for name, value in steady_sizes(kernel).items() if abs(value) <= _SMALL}
    loops = [loop for statement in find(kernel.body, For) if (loop := counted(statement, kernel.scope))]
    bounds = _mentioned(kernel, [bound for loop in loops for bound in (loop.start, loop.stop)])
    indices = {name for access in kernel.accesses if access.index for name in access.index.names}
    if not bounds & set(small):
        return {name: value for name, value in small.items() if name in indices and abs(value) <= 4}
    return {name: value for name, value in small.items() if name in bounds or (name in indices and abs(value) <= 4)}


def _costly_sizes(kernel: Kernel) -> dict[str, int]:
    """Divisors, and the bounds of all loops."""
    divisors: list[Node] = [
        node.right
        for node in find(kernel.body, Binary)
        if node.op in ("/", "%") and is_integer(kernel.scope.type_of(node))
    ]
    tests: list[Node] = [loop.test for loop in find(kernel.body, For) if loop.test]
    wanted = _mentioned(kernel, divisors + tests)
    return {name: value for name, value in steady_sizes(kernel).items() if name in wanted}


def specialised(kernel: Kernel, sizes: dict[str, int]) -> tuple[str, str]:
    """The new text, and the name of the kernel in it that has the sizes as constants."""
    open_sizes = {name: value for name, value in sizes.items() if kernel.facts.constant(name) != value}
    when = chain("&&", [Binary("==", Name(n), number(v)) for n, v in open_sizes.items()]) if open_sizes else None
    listed = ", ".join(f"{name} = {value}" for name, value in sizes.items())
    version = Version(None, f"Compiled for {listed}.", when=when, suffix="fixed", fixed=sizes)
    return install(kernel, version), kernel.unit.fresh(f"{kernel.name}_fixed") if when else kernel.name


def check_sizes_to_fix(kernel: Kernel) -> list[tuple[dict[str, int], float]]:
    kernel.check_launches_are_known()
    small, costly = small_sizes(kernel), _costly_sizes(kernel)
    if not small and not costly:
        raise Declined("no divisor, loop bound or small factor is a parameter with one timed value")
    return [(small, 0.5)] * bool(small) + [(small | costly, 0.3)] * bool(costly.keys() - small.keys())


def options(kernel: Kernel) -> list[Option]:
    return [Option(dict(sizes), prior) for sizes, prior in check_sizes_to_fix(kernel)]


def transform(kernel: Kernel, settings: Settings) -> str:
    if unknown := sorted(set(settings) - set(steady_sizes(kernel))):
        raise Declined(f"`{unknown[0]}` is not a size that stays the same")
    return specialised(kernel, dict(settings))[0]


REWRITE = KernelRewrite(
    name="specialise",
    title="Compile for the timed sizes, behind a guard",
    rationale="With constant bounds and divisors, loops unroll and divisions become multiplications.",
    size="patch",
    relieves=("compute", "latency", "l1"),
    options=options,
    transform=transform,
)

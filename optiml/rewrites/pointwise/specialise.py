"""A copy of a kernel for the sizes that it is timed at, behind a guard, with the general kernel kept."""

from collections.abc import Mapping
from dataclasses import replace

from optiml.rewrites.emit.kernel_edits import Version, install, name_of
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import DOUBLE, FLOAT, is_integer
from optiml.source.declined import Declined
from optiml.source.evaluate import evaluate
from optiml.source.kernel import Kernel, counted
from optiml.source.kernel.phases import waits
from optiml.source.parser import parse_expression
from optiml.source.syntax import Binary, Conditional, Expr, For, If, Literal, Node, number
from optiml.source.trees import all_of, dotted, find, outermost, substitute, walk

_SMALL = 32  # windows, strides, paddings and channel counts
_SHORT = 64  # trips of a loop that gains from being unrolled in full


def steady_scalars(kernel: Kernel) -> dict[str, float]:
    """The parameters and their members that the kernel never changes, and that have one value in all timed launches."""
    found = {}
    for name in kernel.launches[0].arguments if kernel.launches else ():
        is_float = kernel.typer.of(parse_expression(name)) in (FLOAT, DOUBLE)
        if (is_float or name in kernel.facts.scalars) and name.partition(".")[0] not in kernel.written_scope.mutable:
            values = {evaluate(site.arguments[name], given) for site, given in kernel.facts.timed_launches}
            if len(values) == 1 and (value := values.pop()) is not None and abs(value) < 2**31:
                found[name] = float(value) if is_float else value
    return found


def steady_sizes(kernel: Kernel) -> dict[str, int]:
    return {name: value for name, value in steady_scalars(kernel).items() if isinstance(value, int)}


def _variables(value: Expr) -> set[str]:
    """With members by their whole paths."""
    return set(outermost(value, dotted))


def _mentioned(kernel: Kernel, trees: list[Node]) -> set[str]:
    return {name for tree in trees if isinstance(tree, Expr) for name in _variables(kernel.scope.resolve(tree))}


def small_sizes(kernel: Kernel) -> dict[str, int]:
    """Those that shape a window: the bounds of short loops, and the small factors and offsets that go with them."""
    small = {name: value for name, value in steady_sizes(kernel).items() if abs(value) <= _SMALL}
    loops = [loop for statement in find(kernel.body, For) if (loop := counted(statement, kernel.scope))]
    bounds = _mentioned(kernel, [bound for loop in loops for bound in (loop.start, loop.stop)])
    indices = {name for access in kernel.accesses if access.index for name in _variables(access.index.expr())}
    if not bounds & set(small):
        return {name: value for name, value in small.items() if name in indices and abs(value) <= 4}
    return {name: value for name, value in small.items() if name in bounds or (name in indices and abs(value) <= 4)}


def divisor_sizes(kernel: Kernel) -> dict[str, int]:
    divisors: list[Node] = [
        node.right
        for node in find(kernel.body, Binary)
        if node.op in ("/", "%") and is_integer(kernel.scope.type_of(node))
    ]
    wanted = _mentioned(kernel, divisors)
    return {name: value for name, value in steady_sizes(kernel).items() if name in wanted and value > 0}


def _short_bounds(kernel: Kernel) -> dict[str, int]:
    wanted = _mentioned(kernel, [loop.test for loop in find(kernel.body, For) if loop.test])
    return {name: value for name, value in steady_sizes(kernel).items() if name in wanted and abs(value) <= _SHORT}


def _modes(kernel: Kernel, steady: Mapping[str, float]) -> dict[str, float]:
    """The parameters that alone decide a branch inside a loop."""
    branches = [
        node for loop in find(kernel.body, For) for node in walk(loop.body) if isinstance(node, If | Conditional)
    ]
    tested = [_variables(kernel.scope.inline(branch.test)) - kernel.constants.keys() for branch in branches]
    small = {name: value for name, value in steady.items() if abs(value) <= _SMALL and value * 16 % 1 == 0}
    return {name: small[name] for each in tested if each <= small.keys() for name in sorted(each)}


def with_sizes(kernel: Kernel, version: Version, sizes: Mapping[str, float], *conditions: Expr) -> Version:
    """The version with the sizes as constants, for the launches that have them and meet the conditions."""
    values = {name: number(value) if isinstance(value, int) else Literal(f"{value}f") for name, value in sizes.items()}
    doubtful = [name for name in sizes if kernel.facts.constant(name) != sizes[name]]
    tests: list[Expr] = [Binary("==", parse_expression(name), values[name]) for name in doubtful]
    members = {name: parse_expression(name) for name in sizes if name not in kernel.parameters}
    if members and not isinstance(version.body, str):  # no constant can take a member's name
        typed = {name: kernel.scope.converted(values[name], kernel.typer.of(each)) for name, each in members.items()}
        version = replace(version, body=substitute(version.body or kernel.body, typed))
    tests += conditions
    own = {name: value for name, value in sizes.items() if name not in members}
    listed = ", ".join(f"{name} = {value}" for name, value in sizes.items())
    note = f"Compiled for {listed}. {version.note}".strip()
    return replace(version, note=note, when=all_of(tests), suffix="fixed", fixed=own)


def specialised(kernel: Kernel, sizes: Mapping[str, float]) -> Kernel:
    """The kernel that has the sizes as constants, in the new text."""
    is_unstaged = any(map(waits, kernel.written)) and not any(map(waits, kernel.body))
    version = with_sizes(kernel, Version(kernel.body if is_unstaged else None, ""), sizes)
    unit = kernel.unit.with_text(install(kernel, version))
    return unit.kernels.get(name_of(kernel, version)) or unit.kernels[kernel.name]


def check_sizes_to_fix(kernel: Kernel) -> list[tuple[Mapping[str, float], float]]:
    kernel.check_launches_are_known()
    modes = _modes(kernel, steady_scalars(kernel))
    small, costly = {**small_sizes(kernel), **modes}, divisor_sizes(kernel) | _short_bounds(kernel)
    if not small and not costly:
        raise Declined("no divisor, mode, short loop's bound or small factor is a parameter with one timed value")
    found: list[tuple[Mapping[str, float], float]] = [(small, 0.7 if modes else 0.5)] if small else []
    return [*found, ({**small, **costly}, 0.3)] if costly.keys() - small.keys() else found


def options(kernel: Kernel) -> list[Option]:
    return [
        Option({name: value if isinstance(value, int) else str(value) for name, value in sizes.items()}, prior)
        for sizes, prior in check_sizes_to_fix(kernel)
    ]


def transform(kernel: Kernel, settings: Settings) -> str:
    steady = steady_scalars(kernel)
    if unknown := sorted(set(settings) - set(steady)):
        raise Declined(f"`{unknown[0]}` is not a size that stays the same", "settings")
    return specialised(kernel, {n: float(v) if isinstance(v, str) else v for n, v in settings.items()}).unit.text


REWRITE = KernelRewrite(
    name="specialise",
    title="Compile for the timed sizes, behind a guard",
    rationale="With constant bounds and divisors, loops unroll and divisions become products.",
    size="patch",
    relieves=("compute", "latency", "l1"),
    options=options,
    transform=transform,
)

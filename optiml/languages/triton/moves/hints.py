"""What helps the caches and the compiler: the order of programs, eviction policies, and known divisors."""

import ast
from collections.abc import Iterator

from optiml.core.records import Terms
from optiml.core.scalars import SMALL
from optiml.languages.triton.moves import splices
from optiml.languages.triton.moves.sites import Rewrite, Seen, Settings, Site
from optiml.languages.triton.moves.splices import Splice, module
from optiml.languages.triton.script import calls_in, names_in, number_of, parameters_of
from optiml.rewrites.rewrite import Option
from optiml.source.declined import Declined

_SPECIALISED = 16  # Triton itself notes the integers that this divides
_VECTOR = 8  # elements of two bytes


def _order_options(site: Site, seen: Seen) -> Iterator[Option]:
    if site.calls("dot") and not site.calls("swizzle2d"):
        yield from (Option({"group": 8}, 0.6), Option({"group": 16}, 0.3))


def _grouped_order(site: Site, settings: Settings, terms: Terms) -> Iterator[Splice]:
    """Any permutation of the programs is right, if nothing else reads their numbers."""
    tl, kernel = module(site.script, "triton.language"), site.kernel
    simple = {
        each.targets[0].id: each
        for each in kernel.body
        if isinstance(each, ast.Assign) and isinstance(each.targets[0], ast.Name)
    }
    numbers = {
        name: calls[0] for name, each in simple.items() if (calls := calls_in(each, "program_id")) == [each.value]
    }
    axes = {number_of([*call.args, *(k.value for k in call.keywords)][0], {}): name for name, call in numbers.items()}
    if len(calls_in(kernel, "program_id")) != len(axes) or 0 not in axes:
        raise Declined("it reads its program's number in several places")
    if 1 in axes:
        slow, fast, counts = axes[1], axes[0], f"{tl}.num_programs(1), {tl}.num_programs(0)"
    else:
        parts = {
            type(value.op): (name, splices.operand(site.script, value.right))
            for name, each in simple.items()
            if isinstance(value := each.value, ast.BinOp) and ast.unparse(value.left) == axes[0]
        }
        if parts.keys() != {ast.FloorDiv, ast.Mod} or parts[ast.FloorDiv][1] != parts[ast.Mod][1]:
            raise Declined("its programs do not form rows and columns")
        (slow, width), fast = parts[ast.FloorDiv], parts[ast.Mod][0]
        counts = f"{tl}.num_programs(0) // {width}, {width}"
    last = max(simple[slow], simple[fast], key=lambda each: each.lineno)
    earlier = (each for each in kernel.body if each.lineno < last.lineno and each not in (simple[slow], simple[fast]))
    if any({slow, fast} & names_in(each) for each in earlier):
        raise Declined("it uses one number before it has the other")
    line = f"{slow}, {fast} = {tl}.swizzle2d({slow}, {fast}, {counts}, {settings['group']})"
    yield splices.after(site.script, last, "# Programs that run together share their operands in L2.", line)


def _eviction_options(site: Site, seen: Seen) -> Iterator[Option]:
    if not site.calls("dot"):
        yield from (Option({"of": "loads"}, 0.45), Option({"of": "stores"}, 0.3))


def _eviction(site: Site, settings: Settings, terms: Terms) -> Iterator[Splice]:
    """For what belongs to one program. Of an array that it reads twice, the earlier reads are kept."""
    kernel, pointers = site.kernel, set(parameters_of(site.kernel))
    optional = {node for each in ast.walk(kernel) if isinstance(each, ast.If) for node in ast.walk(each)}
    accesses = sorted(calls_in(kernel, str(settings["of"]).removesuffix("s")), key=lambda each: each.lineno)
    own = [
        each
        for each in accesses
        if len(each.args) > 0 and names_in(each.args[0]) & site.varying and each not in optional
    ]
    for call in (each for each in own if not {"eviction_policy", "cache_modifier"} & {k.arg for k in each.keywords}):
        arrays = names_in(call.args[0]) & pointers
        later = [each for each in own if each.lineno > call.lineno and names_in(each.args[0]) & pointers == arrays]
        policy = "evict_last" if later and arrays and settings["of"] == "loads" else "evict_first"
        yield from splices.with_keywords(site.script, call, {"eviction_policy": f'"{policy}"'})


def _alignment_options(site: Site, seen: Seen) -> Iterator[Option]:
    numbers = {name: value for name, value in seen.launch.numbers.items() if name in parameters_of(site.kernel)}
    even = [n for n, value in numbers.items() if n not in site.constants and value > SMALL and value % 2 == 0]
    if any(numbers[name] % _SPECIALISED for name in even):
        yield Option({"of": " ".join(name for name in even if numbers[name] % _SPECIALISED)}, 0.8)


def _alignment(site: Site, settings: Settings, terms: Terms) -> Iterator[Splice]:
    script, kernel, names = site.script, site.kernel, str(settings["of"]).split()
    divisor = splices.fresh(kernel, "DIVISOR")
    if "math" not in script.imports:
        imports = (each for each in script.tree.body if isinstance(each, ast.Import))
        yield splices.before(script, next(imports), "import math")
    arguments = ", ".join(f'args["{name}"]' for name in names)
    yield from splices.with_heuristic(script, kernel, divisor, f"math.gcd({_VECTOR}, {arguments})")
    lines = (f"{name} = {name} // {divisor} * {divisor}" for name in names)
    first = kernel.body[1 if ast.get_docstring(kernel) else 0]
    yield splices.before(
        script, first, "# This changes nothing, and shows the compiler that it may use vectors.", *lines
    )


GROUPED_ORDER = Rewrite(
    "grouped_order",
    "Run the programs in groups of rows",
    "Programs that are on the GPU together then read the same rows and columns, which stay in L2.",
    "patch",
    ("dram", "l2"),
    _order_options,
    _grouped_order,
)
EVICTION = Rewrite(
    "eviction_hints",
    "Say what the caches need not keep",
    "Data that is used once makes room first, for data that will be read again.",
    "patch",
    ("dram", "l2"),
    _eviction_options,
    _eviction,
)
ALIGNMENT = Rewrite(
    "alignment_hints",
    "Tell the compiler what divides the sizes",
    "Triton uses vectors only where it knows the alignment, and by itself it notices only multiples of 16.",
    "patch",
    ("l1", "latency", "uncoalesced"),
    _alignment_options,
    _alignment,
)

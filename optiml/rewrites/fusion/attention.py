"""Compute attention in one kernel, a tile of keys at a time, with a softmax that is rescaled as its maximum rises."""

import math
from dataclasses import asdict, dataclass

from optiml.rewrites.arithmetic.float_ranges import with_reciprocal
from optiml.rewrites.contraction.tile_code import namer
from optiml.rewrites.emit import digits
from optiml.rewrites.emit.digits import Digit
from optiml.rewrites.emit.functions import ahead_of, parameter_list, wrapped_list
from optiml.rewrites.emit.launch_edits import gets_shared_memory, without_dead_variables
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.fusion.ranges import Ranges
from optiml.rewrites.fusion.runs import Run, points_of, runs_of
from optiml.rewrites.fusion.softmax import KEY, QUERY, Attention, as_attention
from optiml.rewrites.fusion.workspaces import in_place_of, upkeep_of
from optiml.rewrites.loops.symbolic_trip import EXPONENTIALS
from optiml.rewrites.rewrite import Option, ProgramRewrite, Settings
from optiml.source.ctype import FLOAT, INT
from optiml.source.declined import Declined
from optiml.source.edits import splice
from optiml.source.kernel import ONE, ZERO, Poly, Unit
from optiml.source.kernel.facts import divisor_tests
from optiml.source.parser import parse_expression, parse_statements
from optiml.source.printer import reindent, show
from optiml.source.syntax import Binary, Call, Expr, Index, Name, Node, Type, number
from optiml.source.trees import find, names, substitute, transform

_WIDEST_HEAD, _FEWEST_QUERIES, _MOST_SUMS = 256, 16, 128
_PRIORS = (1.0, 0.7, 0.5, 0.35)


@dataclass(frozen=True)
class Shape:
    warps: int
    thread_queries: int
    tile_keys: int

    @property
    def tile_queries(self) -> int:
        return 4 * self.warps * self.thread_queries

    def shared_bytes(self, head: int) -> int:
        return 4 * ((self.tile_queries + 2 * self.tile_keys) * (head + 4) + self.tile_queries * (self.tile_keys + 8))


# Each with its rate on a full card, roughly, relative to the best.
_SHAPES = {
    Shape(8, 8, 64): 1.0,
    Shape(4, 8, 64): 0.97,
    Shape(4, 8, 32): 0.92,
    Shape(8, 4, 64): 0.85,
    Shape(4, 4, 64): 0.8,
    Shape(4, 4, 32): 0.72,
    Shape(4, 2, 64): 0.56,
    Shape(8, 2, 32): 0.55,
    Shape(4, 1, 64): 0.35,
    Shape(2, 1, 32): 0.22,
}


@dataclass(frozen=True)
class Found:
    run: Run
    attention: Attention
    ranges: Ranges
    output: str
    workspaces: list[str]
    parameters: dict[str, Type]  # the host's variables that it uses
    apart: list[Expr]  # one kernel stores results while it still reads its inputs

    def timed(self, size: Poly) -> int:
        return self.run.facts(self.parameters).timed(size) or digits.UNKNOWN_EXTENT

    @property
    def head(self) -> int:
        """The most elements of a query or a value, in whole rounds of a warp's lanes."""
        return -(-max(self.timed(self.attention.depth), self.timed(self.attention.columns)) // 32) * 32


def _read(run: Run) -> Found:
    memory = run.memory_after(len(run.sites))
    workspaces = [buffer for buffer in memory.stores if upkeep_of(run, buffer) is not None]
    visible = [buffer for buffer in memory.stores if buffer not in workspaces]
    if len(visible) != 1 or visible[0] in memory.mixed:
        raise Declined("it leaves more than one result: a buffer between its steps may be read later", "dependence")
    output, store = visible[0], memory.stores[visible[0]]
    if names(store.value) & memory.stores.keys():
        raise Declined("it reads what a buffer held before it stores to that", "dependence")
    attention = as_attention(store, memory.ranges)
    sizes = (*attention.batches.values(), attention.queries, attention.keys, attention.depth, attention.columns)
    parameters = run.parameters(
        names((store.value, *(size.expr() for size in (store.index, *sizes)))) | {output}, output
    )
    apart = run.apart_tests([*(name for name in parameters if parameters[name].pointers), *workspaces], memory.stores)
    found = Found(run, attention, memory.ranges, output, workspaces, parameters, apart)
    if found.head > _WIDEST_HEAD or found.timed(attention.queries) < _FEWEST_QUERIES:
        raise Declined("its heads are too wide for a tile, or its queries too few to share the keys", "no_gain")
    return found


def _attentions(unit: Unit) -> dict[str, Found]:
    """By the last kernel of each."""
    if unit.terms.precision == "exact":
        raise Declined("a running softmax rounds differently", "precision")
    found: dict[str, Found] = {}
    refusal, longest = Declined("no kernel takes an exponential"), 0
    for run in runs_of(unit):
        calls = {call.function for kernel in run.kernels for call in find(kernel.body, Call)}
        if calls & EXPONENTIALS and run.kernels[-1].name not in found:
            try:
                found[run.kernels[-1].name] = _read(run)
            except Declined as reason:
                refusal, longest = (reason, len(run.sites)) if len(run.sites) > longest else (refusal, longest)
    if not found:
        raise refusal
    return found


def _cost(found: Found, shape: Shape) -> float:
    """The work of the busiest SM, which runs below its rate with fewer than eight warps."""
    card, attention = found.run.unit.terms.card, found.attention
    blocks = math.prod(map(found.timed, attention.batches.values())) * -(
        -found.timed(attention.queries) // shape.tile_queries
    )
    per_sm = -(-blocks // card.sm_count)
    resident = min(per_sm, card.shared_bytes_per_sm // (shape.shared_bytes(found.head) + 1024))
    return per_sm * shape.tile_queries / _SHAPES[shape] / min(1, resident * shape.warps / 8) ** 0.5


def options(unit: Unit) -> list[Option]:
    offered = []
    for name, found in _attentions(unit).items():
        shapes = [
            shape
            for shape in _SHAPES
            if shape.shared_bytes(found.head) <= unit.terms.card.shared_bytes_per_block
            and shape.thread_queries * (found.head + shape.tile_keys) // 8 <= _MOST_SUMS
        ]
        shapes.sort(key=lambda shape: _cost(found, shape))
        offered += [
            Option({"last": name, **asdict(shape)}, prior) for shape, prior in zip(shapes, _PRIORS, strict=False)
        ]
    return offered


def _tests(found: Found, batches: list[Digit]) -> list[Expr]:
    attention = found.attention
    sizes = (attention.queries, attention.keys.without(QUERY), attention.depth, attention.columns)
    tests = [test for size in found.ranges.positive.values() for test in divisor_tests(size)]
    tests += [Binary(">", size, number(0)) for size in found.ranges.positive.values()]
    tests += digits.range_tests([*batches, Digit(QUERY, INT, ZERO, ONE, sizes[0])])
    tests += digits.range_tests([Digit(KEY, INT, ZERO, ONE, sizes[1])])
    for size in sizes[2:]:
        tests += [
            *divisor_tests(size.expr()),
            Binary(">", size.expr(), number(0)),
            Binary("<=", size.expr(), Name("$HEAD")),
        ]
    return [test for test in tests if names(test)] + found.apart


def transform_text(unit: Unit, settings: Settings) -> str:
    found = _attentions(unit).get(settings["last"])
    if found is None:
        raise Declined(f"{settings['last']} ends no attention", "settings")
    run, attention, source, scope = found.run, found.attention, unit.source, found.ranges.scope
    own = {name: f"$batch_{name.partition('$')[0]}" for name in attention.batches}
    batches = [Digit(own[name], INT, ZERO, ONE, extent) for name, extent in reversed(attention.batches.items())]

    def printed(value: Expr | Poly) -> str:
        value = value.expr() if isinstance(value, Poly) else value
        return show(substitute(value, {name: Name(new) for name, new in own.items()}))

    def with_product(node: Node) -> Expr | None:
        is_by_size = isinstance(node, Binary) and not any("$" in name for name in names(node.right))
        return with_reciprocal(node, scope) if isinstance(node, Binary) and is_by_size else None

    site = run.sites[-1]
    text = skeleton(
        "attention",
        a=attention,
        printed=printed,
        is_plain=lambda value: isinstance(value, Index) and scope.type_of(value) == FLOAT,
        score=transform(attention.score, with_product),
        is_causal=QUERY in attention.keys.names,
        checks_results="nonfinite" in unit.terms.keep,
        replaced=", ".join(kernel.name for kernel in run.kernels),
        shape=Shape(settings["warps"], settings["thread_queries"], settings["tile_keys"]),
        head=found.head,
        most_shared_bytes=unit.terms.card.shared_bytes_per_block,
        parameters=wrapped_list(f"({', '.join(parameter_list(found.parameters))})", 16),
        batch=digits.declarations(batches, "$batch"),
        batches=digits.extent(batches),
        output=found.output,
    )
    launch = skeleton(
        "attention.launch",
        queries=attention.queries,
        batches=digits.extent(batches) if batches else None,
        stream=site.stream,
        arguments=", ".join(found.parameters),
    )
    taken = {*found.parameters, *(name for kernel in run.kernels for name in kernel.function.calls)}
    taken |= {*source.macros.definitions, *source.variables, *source.constants, *source.aliases}
    with_names = namer(text.partition("__global__")[0] + launch, taken, source)
    tests = [parse_expression(with_names(show(test))) for test in _tests(found, batches)]
    tests.append(parse_expression(with_names(gets_shared_memory("$attention_tiled", "$SHARED_BYTES"))))
    views = [kernel.analysed(points_of).kernel for kernel in run.kernels]
    change = in_place_of(run, views, found.workspaces, tests, parse_statements(with_names(launch)))
    added = ahead_of(source, site.host.span, *change.definitions, reindent(with_names(text), source.indent))
    return without_dead_variables(source, splice(source.text, [added, *change.edits]))


REWRITE = ProgramRewrite(
    name="attention",
    title="Compute attention in one kernel, without its score matrix",
    rationale="Scores are made a tile at a time and used at once, so they never reach memory.",
    size="algorithm",
    relieves=("dram", "l1", "l2", "uncoalesced", "latency", "compute", "launch", "occupancy"),
    options=options,
    transform=transform_text,
)

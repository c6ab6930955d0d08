"""A costly value that all threads compute alike in a loop, from a table that each block fills once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from optiml.rewrites.arithmetic.powers import is_power
from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import DOUBLE, FLOAT, is_floating
from optiml.source.declined import Declined
from optiml.source.evaluate import evaluate
from optiml.source.kernel import (
    MEMORY,
    ONE,
    Access,
    Counted,
    Kernel,
    Poly,
    Scope,
    accesses,
    counted,
    may_change,
    without_unused,
)
from optiml.source.kernel.calls import is_costly, with_helpers
from optiml.source.kernel.forms import THREAD_INDICES
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.poly import LONG
from optiml.source.kernel.statements import BARRIER, assign, constant, digits_of, loop, plus, power_of_two_above, times
from optiml.source.parser import parse_expression
from optiml.source.syntax import (
    Alias,
    Binary,
    Body,
    Call,
    Cast,
    Declare,
    Evaluate,
    Expr,
    Index,
    Name,
    Node,
    Opaque,
    Stmt,
    Type,
    number,
)
from optiml.source.trees import all_of, bodies, children, find, head_of, loops_in, names, operands, replace_where, walk

_THREAD = parse_expression("(threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x")
_THREADS = parse_expression("blockDim.x * blockDim.y * blockDim.z")
_FUNCTION, _POWER, _DIVISION, WORTH = 12, 40, 8, 12  # in instructions, roughly
_MOST_ENTRIES, _FEWEST_ENTRIES, _USUAL_TRIPS, _MOST_TABLES = 512, 64, 16, 4


@dataclass(frozen=True)
class _Table:
    node: Expr
    value: Expr  # over the kernel's parameters and the loops' counters
    loops: tuple[Counted, ...]  # whose counters it depends on, outermost first
    starts: tuple[Poly, ...]
    trips: tuple[Poly, ...]

    @property
    def entries(self) -> Poly:
        return math.prod(self.trips, start=ONE)


def cost(value: Expr, scope: Scope) -> int:
    code = with_helpers((Evaluate(value),), scope.source)
    costly = [call for call in find(code, Call) if is_costly(call) and names(call) - scope.constants.keys()]
    divisions = [each for each in find(value, Binary) if each.op == "/" and is_floating(scope.type_of(each))]
    return (
        sum(_POWER if is_power(call) else _FUNCTION for call in costly)
        + _DIVISION * len(divisions)
        + _POWER * len(loops_in(code))
    )


def _tables_in(body: Body, loops: tuple[Counted, ...], kernel: Kernel) -> Iterator[_Table]:
    """`loops` are those around the body that take the same single steps in every thread."""
    scope = kernel.scope
    for statement in body:
        yield from _largest_tables(head_of(statement), loops, kernel) if loops else ()
        own = counted(statement, scope)
        is_regular = own and own.step == ONE and all(scope.is_size(scope.form(end)) for end in (own.start, own.stop))
        for inner in bodies(statement).values():
            yield from _tables_in(inner, (*loops, own) if own and is_regular else loops, kernel)


def _largest_tables(node: Node, loops: tuple[Counted, ...], kernel: Kernel) -> Iterator[_Table]:
    """A product is no table, because the compiler may fuse it with a sum: results keep their bits."""
    is_whole = isinstance(node, Call) or (isinstance(node, Binary) and node.op in "+-/")
    if isinstance(node, Expr) and is_whole and (table := _as_table(node, loops, kernel)):
        yield table
    else:
        yield from (table for child in children(node) for table in _largest_tables(child, loops, kernel))


def _as_table(node: Expr, loops: tuple[Counted, ...], kernel: Kernel) -> _Table | None:
    scope = kernel.scope
    if scope.type_of(node) not in (FLOAT, DOUBLE) or not scope.is_pure(node, loads=True):
        return None
    inputs = names(value := scope.inline(node))
    own = tuple(each for each in loops if each.counter in inputs)
    counters = {each.counter for each in own}
    if not own or inputs & {*scope.declarations, *scope.varying} != counters or cost(value, scope) < WORTH:
        return None
    if not all(_may_load_first(load, own, kernel) for load in accesses(scope, (Evaluate(value),))):
        return None
    starts = tuple(scope.form(each.start) for each in own)
    trips = tuple(scope.form(each.stop) - start for each, start in zip(own, starts, strict=True))
    table = _Table(node, value, own, starts, trips)
    is_folded = table.entries.constant is not None and inputs <= {*scope.constants, *counters}  # once it is unrolled
    return table if (_USUAL_TRIPS if is_folded else 1) < _timed_entries(table, kernel) <= _MOST_ENTRIES else None


def _may_load_first(load: Access, loops: tuple[Counted, ...], kernel: Kernel) -> bool:
    """Whether nothing changes the element, and every thread that has a point loads it in each trip of the loops."""

    others = {MEMORY, *(own.counter for own in loops)}

    def is_bound_of_points(test: Expr) -> bool:
        parts = [(part, kernel.scope.depends_on(part)) for part in operands(test, "&&")]
        return all(
            isinstance(part, Binary) and part.op == "<" and THREAD_INDICES & inputs and others.isdisjoint(inputs)
            for part, inputs in parts
        )

    same = [each for each in kernel.accesses if (each.buffer, each.index) == (load.buffer, load.index) and each.index]
    is_sure = any(
        each.loops == tuple(own.loop for own in loops) and all(map(is_bound_of_points, each.conditions))
        for each in same
    )
    return is_sure and not may_change(kernel.accesses, [load], kernel.facts)


def _timed_entries(table: _Table, kernel: Kernel) -> int:
    return math.prod(_USUAL_TRIPS if (known := kernel.facts.timed(each)) is None else known for each in table.trips)


def check_values_repeat(kernel: Kernel) -> list[_Table]:
    scope = kernel.scope
    is_plain = not any(isinstance(node, Opaque | Alias) for node in walk(kernel.body))
    is_plain = is_plain and scope.mutable.isdisjoint(kernel.parameters)
    found = sorted(_tables_in(kernel.body, (), kernel) if is_plain else (), key=lambda each: -cost(each.value, scope))
    if not found:
        raise Declined("it has no loop in which all threads compute the same costly value")
    if any(len(site.statement.config) > 2 and evaluate(site.statement.config[2]) != 0 for site in kernel.launches):
        raise Declined("its launch may need all the shared memory that is left", "resources")
    if math.prod(kernel.block or (_USUAL_TRIPS,)) < _USUAL_TRIPS:
        raise Declined("its blocks are too small to share the work", "no_gain")
    kernel.check_launches_are_known()
    return found[:_MOST_TABLES]


def options(kernel: Kernel) -> list[Option]:
    saved = sum(cost(table.value, kernel.scope) for table in kernel.analysed(check_values_repeat))
    return [Option(prior=0.9 if saved >= _POWER else 0.65)]


def _filling(table: _Table, name: Name, entry: Name) -> Stmt:
    digits = digits_of(entry, [trips.narrow_expr() for trips in reversed(table.trips)])[::-1]
    parts = zip(table.loops, table.starts, digits, strict=True)
    counters = [constant(own.type, own.counter, plus(digit, start.expr())) for own, start, digit in parts]
    body = (*counters, assign(Index(name, entry), table.value))
    return loop(Type("int"), entry.name, _THREAD, table.entries.narrow_expr(), _THREADS, body)


def _lookup(table: _Table, name: Name) -> Expr:
    index: Expr = number(0)
    for own, start, trips in zip(table.loops, table.starts, table.trips, strict=True):
        digit = (Poly.of(own.counter) - start).narrow_expr()
        index = digit if index == number(0) else plus(times(index, trips.narrow_expr()), digit)
    return Index(name, index)


def transform(kernel: Kernel, settings: Settings) -> str:
    tables, scope = kernel.analysed(check_values_repeat), kernel.scope
    taken = kernel.taken | set(scope.declarations)
    entry, lookups = Name(claim("entry", taken)), dict[int, Expr]()
    head: list[Stmt] = []
    fits: list[Expr] = []
    for table in tables:
        holder = next((each.name for each in find(kernel.body, Declare) if each.value is table.node), "value")
        name = Name(claim(f"{holder}_table", taken, ("second", "third", "fourth")))
        capacity = table.entries.constant or max(power_of_two_above(2 * _timed_entries(table, kernel)), _FEWEST_ENTRIES)
        type = scope.type_of(table.node) or FLOAT
        head += [
            Declare(Type(type.name, 0, ("__shared__",)), name.name, None, (number(capacity),)),
            _filling(table, name, entry),
        ]
        lookups[id(table.node)] = _lookup(table, name)
        if table.entries.constant is None:
            fits += [Binary(">", Cast(LONG, each.expr()), number(0)) for each in table.trips if each.constant is None]
            fits.append(Binary("<=", table.entries.expr(wide=True), number(capacity)))
    body = without_unused((*head, BARRIER, *replace_where(kernel.body, lambda node: lookups.get(id(node)))))
    note = "What all threads would compute alike in a loop comes from a table, which the block fills first."
    return install(kernel, Version(body, note, when=all_of(fits)))


REWRITE = KernelRewrite(
    name="tabulate",
    title="Take a loop's common values from a table",
    rationale="A function of the loop's counter alone is computed once for each block, and not by every thread.",
    size="algorithm",
    relieves=("compute", "fp64", "latency"),
    options=options,
    transform=transform,
)

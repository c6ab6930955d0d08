"""Costly values that all points of a row, or of a column, compute alike: from tables that a block fills for its tile.

Such are a source term on a grid, the sines of a latitude, and the two halves of a Gaussian, which is split for it.
"""

from dataclasses import dataclass

from optiml.rewrites.arithmetic.expression_edits import check_bits_may_change, exact_values
from optiml.rewrites.arithmetic.tabulate import WORTH, cost
from optiml.rewrites.contraction.separation import Separator
from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.emit.threads import by_locality, timed_extent
from optiml.rewrites.reduction.points import no_shared_bytes
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import DOUBLE, FLOAT, INT, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import (
    ONE,
    Axis,
    Counted,
    Domain,
    Kernel,
    Poly,
    Scope,
    accesses,
    counted,
    domain_of,
    may_change,
    without_unused,
)
from optiml.source.kernel.poly import LONG
from optiml.source.kernel.statements import BARRIER, THREAD, assign, constant, plus, power_of_two_above, times
from optiml.source.kernel.statements import loop as counting
from optiml.source.syntax import (
    Binary,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    If,
    Index,
    Jump,
    Name,
    Node,
    Stmt,
    Type,
    number,
)
from optiml.source.trees import all_of, chain, find, names, replace_where, substitute, uncommented

_FEWEST_POINTS, _FEWEST_TRIPS, _USUAL_TRIPS = 32, 8, 4  # along each axis; that a table has room for; where unknown
_MOST_BYTES = 24 * 1024
_SHAPES = {(64, 32): 0.95, (32, 32): 0.7, (128, 32): 0.5}


@dataclass(frozen=True)
class _Table:
    value: Expr  # over the kernel's parameters, the axis and the loop's counter
    axis: Axis | None
    loop: Counted | None
    type: Type


@dataclass(frozen=True)
class _Plan:
    domain: Domain
    axes: list[Axis]  # the lanes' first
    body: Body  # with a mark in the place of each table's element
    tables: dict[Name, _Table]
    capacity: int  # in trips of a loop


def _with_split_exponentials(domain: Domain) -> Body:
    scope, (first, second), none = domain.scope, domain.axes, frozenset[str]()
    separator = Separator(scope, frozenset([first.name]), frozenset([second.name]), none, none, reorders=True)
    exact = find(tuple(domain.kernel.analysed(exact_values)[domain.kernel.function]), Call)

    def split(node: Node) -> Expr | None:
        type = scope.type_of(node) if isinstance(node, Call) else None
        if not isinstance(node, Call) or not type or any(call.function == node.function for call in exact):
            return None
        factors = separator.factors(node, type)
        return chain("*", factors) if len(factors) > 1 and all(len(separator.sides(f)) < 2 for f in factors) else None

    return replace_where(domain.body, split)


def _as_table(node: Node, loop: Counted | None, domain: Domain) -> _Table | None:
    """`loop` is the one around the node, if it is one of the body's own and takes the same steps for every point."""
    scope = domain.scope
    if not isinstance(node, Expr) or scope.type_of(node) not in (FLOAT, DOUBLE) or not scope.is_pure(node, loads=True):
        return None
    inputs = names(value := scope.inline(node)) & {*scope.declarations, *scope.varying, *scope.mutable}
    axis = next((each for each in domain.axes if each.name in inputs), None)
    loop = loop if loop and loop.counter in inputs else None
    if not 0 < len(inputs) == bool(axis) + bool(loop) or cost(value, scope) < WORTH:
        return None
    # The table's loads must be among those that the points are sure to make.
    around = [(), (loop.loop,)] if loop else [()]
    certain = {scope.inline(each.node) for each in domain.accesses if each.loops in around and not each.conditions}
    loads = accesses(scope, (Evaluate(value),))
    if any(load.node not in certain for load in loads) or may_change(domain.accesses, loads, domain.kernel.facts):
        return None
    return _Table(value, axis, loop, scope.type_of(node) or FLOAT)


def _marked(old: Stmt, new: Stmt, domain: Domain, marks: dict[_Table, Name]) -> Stmt:
    """The new form of a statement, with marks for the largest values that can be tables."""
    scope, loop = domain.scope, counted(old, domain.scope)
    is_regular = loop and loop.step == ONE and all(scope.is_size(scope.form(end)) for end in (loop.start, loop.stop))

    def mark(node: Node) -> Name | None:
        table = _as_table(node, loop if is_regular else None, domain)
        return marks.setdefault(table, Name(f"${len(marks)}")) if table else None

    return replace_where(new, mark)


def check_rows_and_columns_repeat_work(kernel: Kernel) -> _Plan:
    check_bits_may_change(kernel)
    domain = domain_of(kernel).split
    if len(domain.axes) != 2 or min(timed_extent(domain, axis) for axis in domain.axes) < _FEWEST_POINTS:
        raise Declined("its points are not a wide plane")
    scope, marks = domain.scope, dict[_Table, Name]()
    forms = zip(domain.body, _with_split_exponentials(domain), strict=True)
    kept = without_unused(tuple(_marked(old, new, domain, marks) for old, new in forms))
    used = {mark: table for table, mark in marks.items() if mark.name in names(kept)}
    if not any(table.axis for table in used.values()):
        raise Declined("no costly value is the same for all points of a row or a column")
    trips = [kernel.facts.timed(_trips(each.loop, scope)) or _USUAL_TRIPS for each in used.values() if each.loop]
    plan = _Plan(
        domain, by_locality(domain), kept, used, max(_FEWEST_TRIPS, power_of_two_above(2 * max(trips, default=0)))
    )
    if not any(_fits(plan, *shape) for shape in _SHAPES):
        raise Declined("its tables would be too large", "resources")
    return plan


def _trips(loop: Counted, scope: Scope) -> Poly:
    return scope.form(loop.stop) - scope.form(loop.start)


def _fits(plan: _Plan, width: int, height: int) -> bool:
    lengths = {plan.axes[0]: width, plan.axes[1]: height, None: 1}
    sizes = ((size_of(t.type) or 0) * lengths[t.axis] * (plan.capacity if t.loop else 1) for t in plan.tables.values())
    return sum(sizes) <= _MOST_BYTES


def options(kernel: Kernel) -> list[Option]:
    plan = kernel.analysed(check_rows_and_columns_repeat_work)
    saved = sum(
        cost(table.value, plan.domain.scope) * (_USUAL_TRIPS if table.loop else 1) for table in plan.tables.values()
    )
    promise = 1.0 if saved > 3 * WORTH else 0.6
    return [
        Option({"width": w, "height": h}, prior * promise) for (w, h), prior in _SHAPES.items() if _fits(plan, w, h)
    ]


@dataclass(frozen=True)
class _Side:
    """Of a block's tile."""

    axis: Axis
    tile: Name
    first: Name
    last: Name  # counted from `first`, as `place` is
    place: Name

    @property
    def tiles(self) -> Expr:
        return plus(Binary("/", (self.axis.extent - 1).expr(), self.tile), number(1))

    def point(self, place: Expr) -> Declare:
        return self.axis.declare(plus(self.first, place))

    def bounds(self, at: Expr) -> Body:
        """For the tile with that number."""
        type, left = self.axis.type, Binary("-", (self.axis.upper - 1).expr(), self.first)
        start = plus(self.axis.lower.expr(), times(Cast(Type(type.name), at), self.tile))
        last = Conditional(Binary("<", left, self.tile), left, Binary("-", self.tile, number(1)))
        return constant(type, self.first.name, start), constant(INT, self.last.name, last)


def _filled(
    name: Name, table: _Table, side: _Side | None, plan: _Plan, entry: Name, threads: Name
) -> tuple[Body, Expr]:
    """The statements that declare and fill a table, and the element that a point reads. Entries past an edge repeat."""
    scope, width, head = plan.domain.scope, side.tile if side else number(1), list[Stmt]()
    room, count, index = width, width, side.place if side else number(0)
    if table.loop:
        start, step = scope.form(table.loop.start), Binary("/", entry, width) if side else entry
        head.append(constant(table.loop.type, table.loop.counter, plus(start.expr(), step)))
        room, count = (times(each, width) for each in (number(plan.capacity), _trips(table.loop, scope).expr()))
        index = plus(times((Poly.of(table.loop.counter) - start).narrow_expr(), width), index)
    if side:
        place = Call("min", (Binary("%", entry, width) if table.loop else entry, side.last))
        head.append(uncommented(side.point(place)))
    filling = counting(INT, entry.name, THREAD, count, threads, (*head, assign(Index(name, entry), table.value)))
    return (Declare(Type(table.type.name, 0, ("__shared__",)), name.name, None, (room,)), filling), Index(name, index)


def transform(kernel: Kernel, settings: Settings) -> str:
    plan = kernel.analysed(check_rows_and_columns_repeat_work)
    domain, helpers = plan.domain, Helpers.around(plan.domain)
    width, height, threads = (helpers.constant(f"TABLE_{hint}") for hint in ("WIDTH", "HEIGHT", "THREADS"))
    across, down = (
        _Side(axis, tile, *(Name(helpers.local(f"{axis.name}_{part}")) for part in ("first", "last", "place")))
        for axis, tile in zip(plan.axes, (width, height), strict=True)
    )
    block, tiles, entry = Name("blockIdx.x"), Name(helpers.local("tiles")), Name(helpers.local("entry"))
    head = [constant(INT, tiles.name, across.tiles), *across.bounds(Binary("%", block, tiles))]
    head += down.bounds(Binary("/", block, tiles))
    elements = {}
    for mark, table in plan.tables.items():
        side = next((each for each in (across, down) if each.axis == table.axis), None)
        owner = table.axis.name if table.axis else table.loop.counter if table.loop else ""
        name = Name(helpers.local(f"by_{owner}", mark))
        filling, elements[mark.name] = _filled(name, table, side, plan, entry, threads)
        head += filling
    point = (down.point(down.place), *substitute(plan.body, elements))
    rows = counting(
        INT, down.place.name, Binary("/", THREAD, width), plus(down.last, number(1)), Binary("/", threads, width), point
    )
    own = constant(INT, across.place.name, Binary("%", THREAD, width))
    tail = (
        BARRIER,
        own,
        If(Binary(">", across.place, across.last), (Jump("return"),)),
        across.point(across.place),
        rows,
    )
    counts = dict.fromkeys(_trips(each.loop, domain.scope) for each in plan.tables.values() if each.loop)
    tests = [Binary("<", axis.lower.expr(), axis.upper.expr()) for axis in plan.axes]
    for count in (Cast(LONG, each.expr()) for each in counts if each.constant is None):
        tests += [Binary(">=", count, number(0)), Binary("<=", count, number(plan.capacity))]
    version = Version(
        without_unused((*domain.prelude, *head, *tail)),
        "A block takes a tile of points. What a row or a column of them would compute alike comes from its tables.",
        (Binary("*", Cast(LONG, across.tiles), down.tiles),),
        (threads,),
        no_shared_bytes(kernel),
        when=all_of(tests),
        suffix="tabled",
        launch_bounds=threads.name,
        preamble=skeleton("tabulate_axes.constants", settings=settings, width=width, height=height, threads=threads),
    )
    return install(kernel, version)


REWRITE = KernelRewrite(
    name="tabulate_axes",
    title="Take what rows and columns share from tables",
    rationale="A function of one coordinate is computed once for each row or column of a tile, and not for each point.",
    size="algorithm",
    relieves=("compute", "fp64", "latency", "uncoalesced"),
    options=options,
    transform=transform,
)

"""Reading a kernel as an all-pairs scan: every point's loop goes over the same items."""

import math
from dataclasses import dataclass

from optiml.rewrites.contraction.tile_axes import Tiling, check_can_move, fixed, inputs, readings
from optiml.rewrites.emit import digits
from optiml.rewrites.emit.digits import Digit
from optiml.source.ctype import is_floating, is_integer, size_of
from optiml.source.declined import Declined, accepted
from optiml.source.kernel import Access, Counted, Domain, Kernel, Scope, accesses, as_update, counted, domain_of
from optiml.source.kernel.loops import as_selection
from optiml.source.kernel.operators import keeps_order
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Binary, Body, Declare, Evaluate, Expr, If, Index, Name, Node, Type, Unary
from optiml.source.trees import assigned, conjuncts, declared_in, find, names, replace_where

_MOST_VALUES = 128  # of one load, over the trips of the loops around it


@dataclass(frozen=True)
class Field:
    """A load that leaves the loop. Inner loops make it several values, as many as their trips at the timed sizes."""

    node: Expr
    buffer: str
    type: Type
    loops: tuple[Counted, ...]
    trips: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.trips)

    @property
    def bytes(self) -> int:
        return self.count * (size_of(self.type) or 0)


@dataclass(frozen=True)
class Merge:
    """How two parts of a scan combine. `op` is that of an update, or the `<` or `>` under which `others` follow."""

    variable: str
    op: str
    others: tuple[str, ...] = ()
    rounds: bool = False  # so that the order of the items shows in the last bits


@dataclass(frozen=True, eq=False)
class Scan(Tiling):
    """Its points are the columns. It has no rows."""

    prologue: Body
    loop: Counted
    item: Digit
    epilogue: Body
    scanned: tuple[Field, ...]  # the same for all points
    own: tuple[Field, ...]  # the same for all items
    moved: dict[int, Field]  # by the identity of each node that reads one
    is_self_contained: bool  # the loop touches no other global memory
    merges: tuple[Merge, ...] | None  # None if the items must be taken in order


def check_scan(kernel: Kernel) -> Scan:
    loops = (
        (domain, domain.body[:at], loop, domain.body[at + 1 :])
        for domain in readings(domain_of(kernel))
        for at, statement in enumerate(domain.body)
        if (loop := counted(statement, domain.scope))
    )
    return next(accepted(lambda each: _around(*each), loops, "no loop runs for every point"))


def _around(domain: Domain, prologue: Body, loop: Counted, epilogue: Body) -> Scan:
    scope, item = domain.scope, digits.of_loop(loop, domain)
    if own_jumps(loop.body):
        raise Declined("a trip of its loop may end early", "loop")
    inside = [access for access in accesses(scope, loop.body) if access.space == "global"]
    fields = [field for access in inside if (field := _as_field(access, domain))]
    uses = {field: inputs(scope, field.node) for field in fields}
    lanes = domain.axes[0].name
    scanned = [field for field in uses if loop.counter in uses[field] and lanes not in uses[field]]
    own = [field for field in uses if loop.counter not in uses[field]]
    if not scanned:
        raise Declined("its loop reads nothing that is the same for neighbouring points")
    batches = [axis for axis in domain.axes if any(axis.name in uses[field] for field in scanned)]
    moved = {id(field.node): field for field in fields if field in scanned or field in own}
    is_repeatable = all(a.kind == "read" or a.space == "local" for a in accesses(scope, (*prologue, loop.loop)))
    scan = Scan(
        domain,
        tuple(map(digits.of_axis, batches)),
        (),
        tuple(digits.of_axis(axis) for axis in domain.axes if axis not in batches),
        fixed((*prologue, *find(loop.body, Declare)), scope),
        prologue,
        loop,
        item,
        epilogue,
        tuple(scanned),
        tuple(own),
        moved,
        all(access.kind == "read" and id(access.node) in moved for access in inside),
        _merges(loop.body, prologue, scope) if is_repeatable else None,
    )
    for field in (*scanned, *own):
        check_can_move(scan, (field.node,), {loop.counter, *(inner.counter for inner in field.loops)})
    return scan


def _as_field(access: Access, domain: Domain) -> Field | None:
    scope = domain.scope
    if access.kind != "read" or access.type is None or not size_of(access.type) or access.index is None:
        return None
    used = inputs(scope, access.node)
    is_indirect = access.index.has_loads or not all(scope.is_pure(scope.inline(Name(n))) for n in access.index.names)
    tests = conjuncts(access.conditions)
    if access.type.pointers:  # a copy of one would lose its const
        return None
    if used & scope.mutable or (tests and is_indirect) or not all(_bounds_nothing(test, scope) for test in tests):
        return None
    loops, trips = [], []
    for statement in access.loops:
        inner = counted(statement, scope)
        if not inner or inner.step.constant != 1 or scope.form(inner.start).constant != 0:
            return None
        stop = scope.form(inner.stop)
        count = (domain.kernel.facts.timed(stop) or 0) if scope.is_size(stop) else 0
        if count < 1 or (inner.counter not in used and stop.constant is None):
            return None
        if inner.counter in used:
            loops.append(inner)
            trips.append(count)
    field = Field(access.node, access.buffer, access.type, tuple(loops), tuple(trips))
    return field if field.count <= _MOST_VALUES else None


def _bounds_nothing(test: Expr, scope: Scope) -> bool:
    """No index owes its validity to a comparison of floats, or to one such as `j != i` that spares one item."""
    match test:
        case Unary("!", Binary("<" | "<=" | ">" | ">=") as inner):
            return _bounds_nothing(inner, scope)
        case Binary("!=", Name() as left, Name() as right) if is_integer(scope.type_of(left)):
            return all(inputs(scope, side) & (scope.varying | scope.counters) for side in (left, right))
        case Binary("<" | "<=" | ">" | ">=" | "!=", left, right):
            return is_floating(scope.type_of(left)) and not scope.is_uniform((left, right))
    return False


def _merges(body: Body, prologue: Body, scope: Scope) -> tuple[Merge, ...] | None:
    """If everything that the loop changes is only folded into: a sum, an extreme, or an extreme with its place."""
    arrays = {access.buffer for access in accesses(scope, body) if access.kind != "read"}
    carried = (assigned(body) | arrays) - declared_in(body)
    found: list[Merge] = []

    def take(node: Node) -> Body | None:
        if not isinstance(node, Evaluate | If):
            return None
        if (update := as_update(node)) and (variable := _root(update.target)) in carried:
            if not keeps_order(update.op, scope.type_of(update.target), scope.type_of(update.value)):
                return None
            if update.on_nan == "value" and is_floating(scope.type_of(update.target)):
                return None  # a NaN wipes out all that came before it
            found.append(
                Merge(variable, update.op, rounds=update.op == "+" and is_floating(scope.type_of(update.target)))
            )
            subscripts = [index.index for index in find(update.target, Index)]
            return tuple(map(Evaluate, (update.value, *subscripts)))
        chosen = as_selection(node, scope) if isinstance(node, If) else None
        if chosen and chosen.best in carried and chosen.op in ("<", ">") and not chosen.other_tests:
            found.append(Merge(chosen.best, chosen.op, tuple(name for name in chosen.values if name != chosen.best)))
            return tuple(map(Evaluate, chosen.values.values()))
        return None

    rest, merges = replace_where(body, take), tuple(dict.fromkeys(found))
    merged = [name for merge in merges for name in (merge.variable, *merge.others)]
    declared = {s.name: s for s in prologue if isinstance(s, Declare)}
    if names(rest) & carried or sorted(merged) != sorted(carried) or not carried <= declared.keys():
        return None
    for merge in merges:
        type = scope.typer.standard(declared[merge.variable].type)
        is_float = type.name in ("float", "double")
        if (
            type.pointers
            or not (is_float or type.name in ("int", "unsigned"))
            or merge.op not in ("+", "min", "max", *"<>")
        ):
            return None
    return merges


def _root(target: Expr) -> str:
    while isinstance(target, Index):
        target = target.base
    return target.name if isinstance(target, Name) else ""

"""Stage the items that every point scans in shared memory, and give a thread several points or a part of the scan."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from optiml.rewrites.contraction import tile_code
from optiml.rewrites.contraction.analysis import is_contraction
from optiml.rewrites.contraction.tile_axes import needed
from optiml.rewrites.emit import digits
from optiml.rewrites.emit.digits import Digit
from optiml.rewrites.emit.kernel_edits import Version
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.rewrites.staging.all_pairs import Field, Merge, Scan, check_scan
from optiml.source.ctype import INT, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, ZERO, Counted, Kernel, Poly, accesses, statements, without_unused
from optiml.source.kernel.calls import has_long_functions
from optiml.source.kernel.operators import WORDS, updated
from optiml.source.kernel.statements import assign
from optiml.source.syntax import (
    Binary,
    Block,
    Body,
    Braces,
    Declare,
    Expr,
    For,
    If,
    Index,
    Name,
    Node,
    Stmt,
    Type,
    Unary,
    While,
    number,
)
from optiml.source.trees import all_of, chain, find, names, replace_where, substitute
from optiml.source.trees import transform as rebuilt

_STAGED_BYTES, _MERGED_BYTES = 16 * 1024, 30 * 1024  # together within the 48 kB that a block may declare
_SHORTEST_SCAN = 16
_POINT, _CONST_INT = Name("$p"), Type("int", qualifiers=("const",))


def _state(scan: Scan) -> list[Declare]:
    """The prologue's variables that live on after it. A pointer may keep one alive."""
    addresses = [node for node in find(scan.prologue, Unary) if node.op == "&"]
    later = names((scan.loop.loop, *scan.epilogue, *addresses))
    return [s for s in scan.prologue if isinstance(s, Declare) and (s.name in later or s.dims)]


def _length(scan: Scan, declare: Declare) -> int:
    """Of an array; zero for a scalar."""
    return (scan.scope.form(declare.dims[0]).constant or 0) if declare.dims else 0


def check_state_can_be_copied(scan: Scan) -> None:
    for declare in _state(scan):
        is_plain = len(declare.dims) <= 1 and (not declare.dims or _length(scan, declare) > 0)
        is_listed = isinstance(declare.value, Braces) and not declare.dims
        if not is_plain or is_listed or declare.type.is_reference or not scan.scope.type_of(Name(declare.name)):
            raise Declined(f"`{declare.name}` cannot be kept for several points")


def _bytes(scan: Scan, variables: list[Declare]) -> int:
    sizes = [size_of(scan.scope.typer.standard(declare.type)) or 16 for declare in variables]
    return sum(size * max(_length(scan, declare), 1) for size, declare in zip(sizes, variables, strict=True))


def _merged(scan: Scan) -> list[Declare]:
    changed = {name for merge in scan.merges or () for name in (merge.variable, *merge.others)}
    return [declare for declare in _state(scan) if declare.name in changed]


def _tiles(scan: Scan) -> list[tuple[str, Type, int]]:
    """A name for each type, and its values in one item, rounded up so that wide loads can read them."""
    counts: Counter[Type] = Counter()
    for field in scan.scanned:
        counts[field.type] += field.count
    return [(f"$item{at or ''}", type, n if n < 3 else -(-n // 4) * 4) for at, (type, n) in enumerate(counts.items())]


def _items(scan: Scan, parts: int) -> int:
    item_bytes = sum(width * (size_of(type) or 0) for _, type, width in _tiles(scan))
    return min(512, 1 << (_STAGED_BYTES // (parts * item_bytes)).bit_length() >> 1)


def options(kernel: Kernel) -> list[Option]:
    scan = check_scan(kernel)
    check_state_can_be_copied(scan)
    points, items, card = (
        scan.timed(scan.columns) * scan.timed(scan.batches),
        scan.timed((scan.item,)),
        kernel.terms.card,
    )
    if items < _SHORTEST_SCAN:
        raise Declined("its loop is too short to be worth staging", "no_gain")
    if not scan.is_self_contained and is_contraction(kernel):
        raise Declined("it is a contraction, whose tiles share both operands", "no_gain")
    reorders = any(merge.rounds for merge in scan.merges or ())
    may_split = scan.merges is not None and not (reorders and kernel.terms.precision == "exact")
    words = (_bytes(scan, _state(scan)) + sum(field.bytes for field in scan.own)) // 4
    costs = {}
    for own in (1, 2, 4, 8):
        for parts in (1, 4, 8, 16, 32) if may_split else (1,):
            lanes = 32 if parts > 1 else 128
            fits = parts == 1 or parts * own * lanes * _bytes(scan, _merged(scan)) <= _MERGED_BYTES
            registers = min(255, card.registers_per_sm // (parts * lanes))
            used = own * words + 32 + sum(field.bytes for field in scan.scanned) // 4 * (own > 1)
            if fits and _items(scan, parts) >= 8 and (own * parts == 1 or used <= registers):
                per_sm = -(-scan.timed_blocks(1, own * lanes) // card.sm_count)
                warps = min(per_sm * parts * lanes // 32, card.registers_per_sm // 32 // min(used, registers))
                busy = min(1.0, warps * own**0.5 / 32) ** 0.5
                costs[own, parts] = per_sm * lanes * (own + 0.15) * (items + 8 * parts) / busy
    promise = 0.2 if not scan.is_self_contained or points < 32 else 1.0
    ranked = sorted(costs, key=costs.__getitem__)[: 5 if promise == 1 else 1]
    if has_long_functions(scan.loop.body, kernel.source):  # the loads are a small part of such a trip
        promise /= 2
    priors = (0.9, 0.6, 0.5, 0.4, 0.3)
    return [Option({"points": n, "parts": parts}, p * promise) for (n, parts), p in zip(ranked, priors, strict=False)]


def _copies(name: str) -> Expr:
    return Index(Name(f"${name}_all"), _POINT)


def _stored_type(scan: Scan, declare: Declare) -> Type:
    if declare.type.name == "auto":
        type = scan.scope.type_of(Name(declare.name)) or INT
        return replace(type, qualifiers=("const",) if type.pointers else ())
    return Type(declare.type.name, declare.type.pointers, declare.type.qualifiers if declare.type.pointers else ())


def _reference(scan: Scan, declare: Declare) -> Declare:
    """The author's name for the copy of point `$p`."""
    type = Type("auto") if declare.dims else _stored_type(scan, declare)
    return Declare(replace(type, suffix=("&",)), declare.name, _copies(declare.name))


def _slot(field: Field, first: int = 0) -> Expr:
    index = Poly.of(0)
    for loop, trips in zip(field.loops, field.trips, strict=True):
        index = index * trips + Poly.of(loop.counter)
    return (index + first).expr()


def _filling(scan: Scan, field: Field, place: Expr, declared: set[str]) -> Body:
    """Statements that copy all of the field's values to `place`."""
    definitions = tuple(d for d in scan.definitions if d.name not in declared)
    body: Body = (*needed(definitions, (field.node,)), assign(place, field.node))
    for loop, trips in reversed(list(zip(field.loops, field.trips, strict=True))):
        body = (replace(_unrolled(loop, trips), body=body, comments=()),)
    return body if len(body) == 1 else (Block(body),)


def _start(scan: Scan, places: dict[Field, Expr], parts: int) -> Body:
    """The prologue on the point's copies, and the loads of its own values."""
    state, body = _state(scan), list[Stmt]()
    for statement in scan.prologue:
        if not isinstance(statement, Declare) or statement not in state:
            body.append(statement)
            continue
        body.append(replace(_reference(scan, statement), comments=statement.comments, remark=statement.remark))
        if isinstance(statement.value, Braces):
            body += [assign(Index(Name(statement.name), number(n)), v) for n, v in enumerate(statement.value.items)]
        elif statement.value:
            body.append(assign(Name(statement.name), statement.value))
    declared = {s.name for s in scan.prologue if isinstance(s, Declare)}
    body += [statement for field in scan.own for statement in _filling(scan, field, places[field], declared)]
    sums = {merge.variable for merge in scan.merges or () if merge.op == "+"}
    resets = [_each_element(scan, d, lambda own, _: assign(own, number(0))) for d in state if d.name in sums]
    if parts > 1 and resets:
        comment = ("// Only the first part counts the initial values.",)
        body.append(If(Binary(">", Name("threadIdx.y"), number(0)), tuple(resets), comments=comment))
    return tuple(body)


def _each_element(scan: Scan, declare: Declare, make: Callable[[Expr, Expr], Stmt]) -> Stmt:
    """A statement over an element of the variable, and the same element of part `$part`."""
    own: Expr = Name(declare.name)
    other = Index(Index(Name(f"${declare.name}_parts"), Name("$part")), _POINT)
    if not declare.dims:
        return make(own, Index(other, Name("threadIdx.x")))
    element = make(Index(own, Name("$e")), Index(Index(other, Name("$e")), Name("threadIdx.x")))
    return statements.unrolled("$e", declare.dims[0], (element,))


def _merging(scan: Scan, merge: Merge) -> Stmt:
    declared = {declare.name: declare for declare in _state(scan)}

    def combine(own: Expr, other: Expr) -> Stmt:
        if merge.op in WORDS:
            return updated(merge.op, own, other)
        followers = (_each_element(scan, declared[name], assign) for name in merge.others)
        return If(Binary(merge.op, other, own), (assign(own, other), *followers))

    return _each_element(scan, declared[merge.variable], combine)


def _places(scan: Scan) -> tuple[dict[Field, Expr], Body]:
    """Where each field is kept, with the declarations of the points' copies."""
    empty = Braces(())
    places: dict[Field, Expr] = {}
    state = [Declare(_stored_type(scan, d), f"${d.name}_all", empty, (Name("$POINTS"), *d.dims)) for d in _state(scan)]
    for at, field in enumerate(scan.own):
        name = "$" + re.sub(r"\W", "_", field.buffer) + f"_own{at}"
        dims = (Name("$POINTS"), number(field.count)) if field.loops else (Name("$POINTS"),)
        state.append(Declare(field.type, name, empty, dims))
        places[field] = Index(Index(Name(name), _POINT), _slot(field)) if field.loops else Index(Name(name), _POINT)
    for name, type, _ in _tiles(scan):
        first = 0
        for field in (field for field in scan.scanned if field.type == type):
            places[field] = Index(Name(name), _slot(field, first))
            first += field.count
    return places, tuple(state)


def _stages(scan: Scan, places: dict[Field, Expr]) -> list[tuple[int, Body]]:
    """Copies of one item's values, each with the number of them that neighbouring threads share out."""
    elements = {
        name: Index(Index(Name(f"{name}_tile"), Name("threadIdx.y")), Name("$z")) for name, _, _ in _tiles(scan)
    }
    groups: dict[tuple[Counted, ...], list[Field]] = {}
    for field in scan.scanned:
        groups.setdefault(field.loops, []).append(field)
    stages = []
    for loops, fields in groups.items():
        inner = [
            Digit(each.counter, INT, ZERO, ONE, Poly.of(n)) for each, n in zip(loops, fields[0].trips, strict=True)
        ]
        counters = digits.declarations(inner[::-1], "$within")
        copies = tuple(assign(substitute(places[field], elements), field.node) for field in fields)
        used = needed((*digits.declarations((scan.item,), "$step"), *counters, *scan.definitions), copies)
        stages.append((fields[0].count, (*used, *copies)))
    return stages


def _unrolled(loop: Counted, trips: int) -> For:
    """So that registers can hold its values. The host checks a number of trips that is not a constant."""
    return replace(loop.loop, test=Binary("<", Name(loop.counter), number(trips)), pragma="unroll")


def _with_unrolled_loops(body: Body, inner: dict[Counted, int]) -> Body:
    heads = {(loop.loop.init, loop.loop.test): _unrolled(loop, trips) for loop, trips in inner.items()}

    def change(node: Node) -> For | None:
        head = heads.get((node.init, node.test)) if isinstance(node, For) else None
        return replace(node, test=head.test, pragma=head.pragma) if head and isinstance(node, For) else None

    return rebuilt(body, change)


def _condition(scan: Scan, inner: dict[Counted, int]) -> Expr | None:
    stops = {scan.scope.form(loop.stop): trips for loop, trips in inner.items()}
    tests: list[Expr] = [
        Binary("==", stop.expr(), number(trips)) for stop, trips in stops.items() if stop.constant is None
    ]
    tests = [test for test in (tile_code.condition(scan, (scan.item,), []), *tests) if test]
    return all_of(tests)


def _is_safe_for_idle_points(scan: Scan, inner: dict[Counted, int]) -> bool:
    """Whether a trip may run on zeros for a point past the end, so that the loop needs no test."""
    rest = [access for access in accesses(scan.scope, scan.loop.body) if id(access.node) not in scan.moved]
    counters = scan.scope.counters - {scan.loop.counter}
    is_bounded = not find(scan.loop.body, While) and set(find(scan.loop.body, For)) <= {each.loop for each in inner}
    return is_bounded and all(a.space == "local" and a.index and a.index.names <= counters for a in rest)


def transform(kernel: Kernel, settings: Settings) -> str:
    scan, parts = check_scan(kernel), settings["parts"]
    if parts > 1 and scan.merges is None:
        raise Declined("its items must be taken in order", "dependence")
    places, state = _places(scan)
    by_node = {node: places[field] for node, field in scan.moved.items()}
    inner = {loop: trips for field in places for loop, trips in zip(field.loops, field.trips, strict=True)}
    trip = _with_unrolled_loops(replace_where(scan.loop.body, lambda node: by_node.get(id(node))), inner)
    point, item = digits.declarations(scan.columns, "$at"), digits.declarations((scan.item,), "$step")
    references = tuple(_reference(scan, declare) for declare in _state(scan))
    merging = tuple(_merging(scan, merge) for merge in scan.merges or ())
    merging = (statements.loop(INT, "$part", number(1), Name("$PARTS"), number(1), merging),) if parts > 1 else ()
    step = Declare(_CONST_INT, "$step", Binary("+", Name("$first"), Name("$z")))
    at = Declare(_CONST_INT, "$at", chain("+", [Name("$n0"), Binary("*", _POINT, Name("$LANES")), Name("threadIdx.x")]))
    body = skeleton(
        "staged_scan",
        prelude=scan.domain.prelude,
        columns=digits.extent(scan.columns),
        steps=scan.item.extent,
        batch=digits.declarations(scan.batches, "$batch"),
        state=state,
        start=without_unused((*point, *_start(scan, places, parts))),
        tiles=_tiles(scan),
        stages=_stages(scan, places),
        trip=without_unused((step, at, *item, *point, *references, *trip)),
        is_guarded=not _is_safe_for_idle_points(scan, inner),
        unroll=max(1, min(8, 128 // (settings["points"] * sum(field.count for field in scan.scanned)))),
        parts=parts,
        merged=[(d.name, _stored_type(scan, d), _length(scan, d)) for d in _merged(scan)],
        finish=without_unused((*point, *references, *merging, *scan.epilogue)),
    )
    sizes = {"items": _items(scan, parts), "lanes": 32 if parts > 1 else 128}
    version = Version(
        body,
        f"Stages what all points read for each {scan.item.name} in shared memory; their own values stay in registers.",
        grid=tile_code.grid(scan),
        block=("$LANES", "$PARTS"),
        when=_condition(scan, inner),
        suffix="staged",
        launch_bounds="$LANES * $PARTS",
        preamble=skeleton("staged_scan.constants", kernel=kernel.name, points=settings["points"], parts=parts, **sizes),
    )
    return tile_code.install_named(scan.domain, version)


REWRITE = KernelRewrite(
    name="staged_scan",
    title="Stage the scanned data in shared memory",
    rationale="One wide read of shared memory then serves several points, and a split scan fills the card.",
    size="algorithm",
    relieves=("l1", "latency", "occupancy", "l2", "uncoalesced", "compute"),
    options=options,
    transform=transform,
)

"""Rows too long for shared memory pass through it in chunks, for each loop that takes them column by column."""

import itertools
import re
from dataclasses import dataclass, replace

from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.staging.own_rows import Copy, Rows, Staging, at_point, copied, in_tiles, rows_in, small
from optiml.rewrites.staging.row_spans import Span, writes_first
from optiml.source.ctype import is_number, is_pointer
from optiml.source.declined import Declined
from optiml.source.kernel import MEMORY, ONE, ZERO, Counted, Domain, Kernel, Poly, counted, domain_of, without_unused
from optiml.source.kernel.statements import constant, plus
from optiml.source.parser import parse_expression
from optiml.source.printer import show_body
from optiml.source.syntax import Alias, Binary, Body, Call, Cast, Conditional, Declare, Expr, If, Name, Stmt, number
from optiml.source.trees import names

_WIDEST_HALO, _MOST_TRIPS = 16, 2**30  # a step past the last trip must fit an int
_DONE, _TRIP, _IS_ACTIVE = Poly.of("$done"), Poly.of("$trip"), Name("$is_active")


@dataclass(frozen=True)
class _Window:
    """In each trip, the loop touches columns from `lowest` to `halo` above that, and stores to at most one."""

    rows: Rows
    lowest: Poly
    halo: int
    rises: bool
    stored_at: int | None  # above the lowest
    needs_only_halo: bool  # each trip stores, and reads only what has been stored or lies behind the first trip


@dataclass(frozen=True)
class _Pass:
    loop: Counted
    trips: Poly
    windows: list[_Window]


def _window(rows: Rows, loop: Counted, trips: Poly) -> _Window | None:
    first = rows.touches[0].column
    offsets = [apart for each in rows.touches if (apart := (each.column - first).constant) is not None]
    writes = [each for each in rows.touches if each.access.kind == "write"]
    is_stepped = all(each.loop and each.loop.counter == loop.counter for each in rows.touches)
    if not is_stepped or len(offsets) < len(rows.touches) or len({each.column for each in writes}) > 1:
        return None
    lowest, halo = first + min(offsets), max(offsets) - min(offsets)
    reads = [at for at, each in enumerate(rows.touches) if each.access.kind == "read"]
    needs_only_halo = bool(writes) and all(
        any(each.is_sure and each.span.count == trips for each in writes_first(rows.touches, at)) for at in reads
    )
    stored_at = (writes[0].column - lowest).constant if writes else None
    rises = first.coefficient(loop.counter) == loop.step
    return _Window(rows, lowest, halo, rises, stored_at, needs_only_halo) if halo <= _WIDEST_HALO else None


def _as_pass(statement: Stmt, domain: Domain) -> _Pass | None:
    scope, loop = domain.scope, counted(statement, domain.scope)
    if not loop or loop.step not in (ONE, -ONE) or not (trips := loop.trips(scope)) or not scope.is_size(trips):
        return None
    try:
        windows = [window for rows in rows_in(domain, (statement,)) if (window := _window(rows, loop, trips))]
    except Declined as refusal:
        if refusal.code == "dependence":
            raise
        return None
    return _Pass(loop, trips, windows) if windows and scope.is_size(scope.form(loop.start)) else None


def _copy(window: _Window, each: _Pass, span: Span, start: int, stop: int, chunk: int, domain: Domain) -> Copy:
    """Of the tile's columns from `start` to `stop`, those that stand for the span's."""
    first = window.lowest.at({each.loop.counter: domain.scope.form(each.loop.start)}) or ZERO
    origin = first + _DONE if window.rises else first - _DONE - (chunk - 1)

    def clipped(function: str, end: int, limit: Poly) -> Expr:
        room = (limit - end) * (1 if function == "min" else -1) - _DONE
        is_idle = room.constant is not None and room.constant >= 0
        return number(end) if is_idle else Call(function, (number(end), small(limit, domain)))

    low, high = clipped("max", start, span.first - origin), clipped("min", stop, span.last + 1 - origin)
    return Copy(window.rows, origin, low, high)


def _in_chunks(each: _Pass, chunk: int, domain: Domain, is_last: bool) -> str:
    loads, stores, elements = list[Copy](), list[Copy](), dict[Expr, Expr]()
    for window in each.windows:
        rows, halo = window.rows, window.halo
        behind = (0, halo) if window.rises else (chunk, chunk + halo)
        start, stop = behind if window.needs_only_halo else (0, chunk + halo)
        loads += [_copy(window, each, rows.whole, start, stop, chunk, domain)] if start < stop else []
        if rows.stored and (at := window.stored_at) is not None:
            stores.append(_copy(window, each, rows.stored, at, at + chunk, chunk, domain))
        for touch in rows.touches:
            column = (_TRIP if window.rises else chunk - 1 - _TRIP) + touch.column - window.lowest
            elements[touch.access.node] = rows.element(column.narrow_expr())
    loop = each.loop
    passed = (_DONE + _TRIP).narrow_expr()
    value = plus(loop.start, passed) if loop.step == ONE else Binary("-", loop.start, passed)
    body = in_tiles(loop.body, elements)
    return skeleton(
        "row_chunks",
        comments="\n".join(loop.loop.comments),
        trips=small(each.trips, domain),
        chunk=chunk,
        loads=copied(domain, loads, is_back=False),
        body=without_unused((constant(loop.type, loop.counter, value), *body)),
        stores=copied(domain, stores, is_back=True),
        is_last=is_last,
    )


def _for_all_threads(declare: Declare, domain: Domain) -> Declare:
    """Threads without a point stay for the copies. They compute only what the block's last point does anyway."""
    scope, value = domain.scope, declare.value
    if value is None or (scope.is_pure(value) and scope.depends_on(value).isdisjoint({*scope.mutable, MEMORY})):
        return declare
    type = scope.type_of(value)
    has_zero = is_number(type) or is_pointer(type)
    if declare.dims or declare.type.is_reference or not type or not has_zero:
        raise Declined(f"`{declare.name}` has no value for a thread without a point")
    zero = number(0) if is_pointer(type) else Cast(type, number(0))
    return replace(declare, value=Conditional(_IS_ACTIVE, value, zero), direct=False)


def _between_passes(body: Body, domain: Domain) -> Body:
    done: list[Stmt] = []
    for declares, group in itertools.groupby(body, lambda each: isinstance(each, Declare | Alias)):
        own = tuple(_for_all_threads(each, domain) if isinstance(each, Declare) else each for each in group)
        done += own if declares else [If(_IS_ACTIVE, own)]
    return tuple(done)


def passes_of(kernel: Kernel) -> dict[Stmt, _Pass]:
    domain = domain_of(kernel)
    passes = {each: found for each in domain.body if (found := _as_pass(each, domain))}
    if not passes:
        raise Declined("no outermost loop takes a row column by column")
    return passes


def in_chunks(kernel: Kernel, chunk: int) -> Staging:
    domain, passes = domain_of(kernel), kernel.analysed(passes_of)
    body = at_point(domain, parse_expression("min((int)threadIdx.x, $count - 1)"), domain.body)
    if not all(each in body for each in passes):
        raise Declined("several of its axes may have negative extents", "geometry")
    parts: list[str | Body] = []
    for is_pass, group in itertools.groupby(enumerate(body, 1), lambda each: each[1] in passes):
        if is_pass:
            parts += [_in_chunks(passes[each], chunk, domain, place == len(body)) for place, each in group]
        else:
            parts.append(_between_passes(tuple(each for _, each in group), domain))
    # A row's base may have been all that a variable was for, so it is pruned with the passes' texts in view.
    used = set(re.findall(r"\w+", " ".join(part for part in parts if isinstance(part, str))))
    texts: list[str] = []
    for part in reversed(parts):
        kept = part if isinstance(part, str) else without_unused(part, used)
        used |= set() if isinstance(kept, str) else names(kept)
        texts.insert(0, kept if isinstance(kept, str) else show_body(kept))
    windows = sorted((window for each in passes.values() for window in each.windows), key=lambda window: window.halo)
    return Staging(
        "const bool $is_active = threadIdx.x < $count;\n" + "\n\n".join(filter(None, texts)),
        {window.rows.buffer: window.rows.pitch(chunk + window.halo) for window in windows},
        [window.rows for window in windows],
        [_MOST_TRIPS - each.trips for each in passes.values()],
    )

"""Arrays of which each point has a row to itself, and the coalesced copies of such rows to shared memory and back."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.emit.threads import folded, timed_stride
from optiml.rewrites.staging.row_spans import Span, Spans, Touch, with_sure_stores, writes_first
from optiml.source.ctype import INT, size_of
from optiml.source.declined import Declined, accepted
from optiml.source.kernel import Access, Domain, Poly, accesses, may_share_buffer, without_unused
from optiml.source.kernel.statements import THREAD, assign, plus
from optiml.source.parser import parse_expression
from optiml.source.syntax import Binary, Body, Call, Cast, Expr, If, Index, Member, Name, Node, Type, Unary
from optiml.source.trees import rebuild, replace_where

_SHORTEST_ROW = 4
_SLOT, _COLUMN = Name("$slot"), Name("$column")


@dataclass(frozen=True)
class Rows:
    """Some code surely touches all of the columns `whole` of its point's row, and no others. Likewise it stores."""

    buffer: str
    type: Type
    element_bytes: int
    base: Poly  # the index of column 0
    touches: tuple[Touch, ...]
    whole: Span
    stored: Span | None
    is_loaded: bool  # the code may read a column before it has stored to it
    timed_width: int
    margins: tuple[Poly, ...]  # all of this holds where none of them is negative

    @property
    def tile(self) -> Name:
        return Name("$" + re.sub(r"\W", "_", self.buffer) + "_rows")

    def pitch(self, columns: int) -> int:
        """An odd number of words, so that a column's elements lie in different banks."""
        per_word = max(1, 4 // self.element_bytes)
        return (-(-columns // per_word) | 1) * per_word

    def element(self, column: Expr) -> Expr:
        """In the tile, of the thread's own row."""
        return Index(Index(self.tile, THREAD), column)


def rows_in(domain: Domain, code: Body) -> list[Rows]:
    """At least one array. The others are to stay in global memory."""
    moved = accesses(domain.scope, with_sure_stores(code))
    buffers = dict.fromkeys(a.buffer for a in moved if a.space == "global" and a.loops and a.index is not None)
    groups = ([access for access in moved if access.buffer == buffer] for buffer in buffers)
    found = list(accepted(lambda own: _as_rows(domain, own), groups, "it has no loop along a row"))
    for own in [touch.access for rows in found for touch in rows.touches]:
        for other in [access for access in domain.accesses if access.buffer != own.buffer]:
            if (own.kind, other.kind) != ("read", "read") and may_share_buffer(own, other, domain.kernel.facts):
                raise Declined(f"`{own.buffer}` may be the same buffer as `{other.buffer}`", "dependence")
    return found


def _as_rows(domain: Domain, own: list[Access]) -> Rows:
    scope, spans, buffer, type = domain.scope, Spans(domain), own[0].buffer, own[0].type
    plain = [a for a in own if (a.kind == "read" or not isinstance(a.node, Call)) and (a.type, a.width) == (type, 1)]
    indices = [access.index for access in plain if access.index is not None]
    pointer, element_bytes = scope.type_of(parse_expression(buffer)), size_of(type)
    if len(indices) < len(own) or not type or not element_bytes or not pointer or pointer.element != type:
        raise Declined(f"not all accesses to `{buffer}` are plain subscripts")
    base, *others = {index - index.without(*(axis.name for axis in domain.axes)) for index in indices}
    if others or not scope.is_stable(base) or not base.names.isdisjoint(scope.declarations):
        raise Declined(f"a point does not keep to one row of `{buffer}`")
    touches = tuple(spans.touch(access, index - base) for access, index in zip(own, indices, strict=True))
    writes = [each for each in touches if each.access.kind == "write"]
    whole, stored = spans.covered(touches), spans.covered(writes)
    if not whole or not all(spans.holds(whole, each.span) for each in touches):
        raise Declined(f"it may leave out some columns of `{buffer}`")
    if not all(spans.holds(stored, each.span) for each in writes):
        raise Declined(f"it may store to only some columns of `{buffer}`")
    width = spans.timed(whole.count)
    if width < _SHORTEST_ROW or any((timed_stride(domain, base, axis) or 0) < width for axis in domain.axes):
        raise Declined(f"its points have no rows of `{buffer}` to themselves", "no_gain")
    reads = [at for at, each in enumerate(touches) if each.access.kind == "read"]
    is_loaded = not all(spans.holds(spans.covered(writes_first(touches, at)), touches[at].span) for at in reads)
    written = domain.kernel.parameters.get(buffer, pointer).element
    return Rows(buffer, written, element_bytes, base, touches, whole, stored, is_loaded, width, tuple(spans.margins))


@dataclass(frozen=True)
class Staging:
    """The work of a block whose first `$count` threads have the points from `$first` on."""

    text: str
    pitches: dict[str, int]  # of each buffer's tile
    staged: Sequence[Rows]
    margins: Sequence[Poly]  # beyond the rows' own

    @property
    def tiles(self) -> list[Rows]:
        return list({rows.buffer: rows for rows in self.staged}.values())

    @property
    def row_bytes(self) -> int:
        return sum(self.pitches[rows.buffer] * rows.element_bytes for rows in self.tiles)


def small(size: Poly, domain: Domain) -> Expr:
    """As an int. The order in which terms of several types wrap round cannot matter to its low bits."""
    value = size.narrow_expr()
    types = {domain.scope.type_of(atom.expr) for atom in size.atoms if not atom.startswith("$")}
    return value if types <= {INT} else Cast(INT, value)


def in_tiles(code: Body, elements: dict[Expr, Expr]) -> Body:
    """With the tiles' elements in place of the arrays'. Addresses stay, since accesses through them are listed too."""

    def change(node: Node, is_addressed: bool = False) -> Node | None:
        if not isinstance(node, Expr):
            return None
        if node in elements and not is_addressed:
            return elements[node]
        if (isinstance(node, Unary) and node.op == "&") or (is_addressed and isinstance(node, Member)):
            return rebuild(node, lambda inner: change(inner, is_addressed=True))
        return rebuild(node, change)

    return replace_where(code, change)


def with_work(body: Body, work: Body, depth: int) -> Body:
    """The body with other statements inside its `depth` outermost guards."""
    if not depth:
        return work
    guard = body[-1]
    assert isinstance(guard, If)
    return (*body[:-1], replace(guard, then=with_work(guard.then, work, depth - 1)))


def at_point(domain: Domain, slot: Expr, body: Body) -> Body:
    """The body, for the block's point in that slot."""
    (axis,), body = folded(domain, domain.axes, 1, body)
    return without_unused((axis.declare(plus(Binary("+", Name("$first"), slot), axis.lower.expr())), *body))


@dataclass(frozen=True)
class Copy:
    rows: Rows
    origin: Poly  # the row's column that the tile's first stands for
    start: Expr  # both in the tile's columns
    stop: Expr


def copied(domain: Domain, copies: Iterable[Copy], is_back: bool, depth: int = 0) -> str:
    """For the points that pass `depth` guards. Slots past the last row load that again, which keeps branches out."""
    moves: dict[tuple[Expr, Expr], Body] = {}
    for copy in copies:
        index = copy.rows.base + copy.origin + Poly.of(_COLUMN)
        far = Index(parse_expression(copy.rows.buffer), index.expr(wide=True))
        near, ends = Index(Index(copy.rows.tile, _SLOT), _COLUMN), (plus(copy.start, Name("$lane")), copy.stop)
        moves[ends] = (*moves.get(ends, ()), assign(far, near) if is_back else assign(near, far))
    slot = _SLOT if is_back else parse_expression("min($slot, $count - 1)")
    loops = [(*ends, at_point(domain, slot, with_work(domain.body, body, depth))) for ends, body in moves.items()]
    return skeleton("row_copies", loops=loops, is_back=is_back)

"""How groups of threads are assigned to points: side by side in a row of the block, or down its columns."""

from dataclasses import dataclass, replace

from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.emit.kernel_edits import Version
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.reduction.groups import Group
from optiml.rewrites.reduction.points import no_shared_bytes, numbered
from optiml.rewrites.rewrite import Settings
from optiml.source.ctype import BOOL, INT, size_of
from optiml.source.kernel import ONE, Axis, Domain, Poly, without_unused
from optiml.source.kernel.poly import LONG
from optiml.source.kernel.statements import THREAD, constant
from optiml.source.printer import show
from optiml.source.syntax import (
    Binary,
    Body,
    Cast,
    Conditional,
    Declare,
    Expr,
    If,
    Index,
    Jump,
    Name,
    Node,
    Type,
    number,
)
from optiml.source.trees import chain, replace_where

_RETURN = (Jump("return"),)


@dataclass(frozen=True)
class Layout:
    domain: Domain
    group: Group
    head: Body  # finds the thread's point
    blocks: Expr
    block: tuple[Expr, ...]
    packs: Name
    constants: str
    noun: str  # for a point
    per_block: Name | None = None  # the points of a block, if they lie side by side

    def _own_copy(self, node: Node) -> Body | None:
        """A shared array for each point of the block."""
        if not isinstance(node, Declare) or not node.is_shared or self.per_block is None:
            return None
        copies = Name(self.group.helpers.local(f"{node.name}_{self.noun}s"))
        own = Declare(Type(node.type.name, 1), node.name, Index(copies, Binary("/", THREAD, self.group.lanes)))
        return replace(node, name=copies.name, dims=(self.per_block, *node.dims)), own

    def version(self, body: Body, note: str) -> Version:
        body = replace_where(body, self._own_copy)
        whole, shared = without_unused((*self.domain.prelude, *self.head, *body)), no_shared_bytes(self.domain.kernel)
        return Version(whole, note, (self.blocks,), self.block, shared, launch_bounds=show(chain("*", self.block)))


def in_rows(domain: Domain, helpers: Helpers, noun: str, lane_count: int, pack_count: int, packs_mean: str) -> Layout:
    word, lane = noun.upper(), Name(helpers.local("lane"))
    hints = {"lanes": f"{word}_LANES", "packs": f"{word}_PACKS", "threads": f"{word}_THREADS"}
    names = {key: helpers.constant(hint) for key, hint in {**hints, "per_block": f"{word}S_PER_BLOCK"}.items()}
    lanes, per_block = names["lanes"], names["per_block"]
    axis, digits = numbered(domain, domain.axes, helpers.local("point"), domain.count_type)
    head: Body = (
        constant(INT, lane.name, Binary("%", THREAD, lanes)),
        axis.declare(Binary("+", _first_of_block(domain, axis, per_block), Binary("/", THREAD, lanes))),
        If(Binary(">=", Name(axis.name), domain.spell(axis.upper)), _RETURN),
        *digits,
    )
    if not domain.axes:
        head, names["threads"] = (constant(INT, lane.name, THREAD),), lanes
    counts = {"lane_count": lane_count, "pack_count": pack_count}
    constants = skeleton("row_constants", noun=noun, packs_mean=packs_mean, **counts, **names)
    blocks, group = blocks_for(domain, axis.upper, per_block), Group(helpers, lane, lanes)
    beside = per_block if domain.axes else None
    return Layout(domain, group, head, blocks, (names["threads"],), names["packs"], constants, noun, beside)


def in_columns(domain: Domain, helpers: Helpers, settings: Settings) -> Layout:
    names = {key: helpers.constant(f"COLUMN_{key.upper()}") for key in ("width", "lanes", "packs")}
    width, lanes = names["width"], names["lanes"]
    lane, live, column = (Name(helpers.local(hint)) for hint in ("lane", "live", "column"))
    axis, digits = numbered(domain, domain.axes, helpers.local("point"), domain.count_type)
    is_empty = Binary("<=", domain.spell(axis.upper), number(0))
    reason = "// A thread past the last column must still reach the barriers. It skips the loops and the stores."
    head: Body = (
        constant(INT, lane.name, Name("threadIdx.y")),
        constant(axis.type, column.name, Binary("+", _first_of_block(domain, axis, width), THREAD)),
        *([If(is_empty, _RETURN)] if domain.kernel.facts.may_be_below(axis.upper, 1) else []),
        replace(constant(BOOL, live.name, Binary("<", column, domain.spell(axis.upper))), comments=(reason,)),
        axis.declare(Conditional(live, column, Binary("-", domain.spell(axis.upper), number(1)))),
        *digits,
    )
    blocks, constants = blocks_for(domain, axis.upper, width), skeleton("column_constants", settings=settings, **names)
    group = Group(helpers, lane, lanes, width, live)
    return Layout(domain, group, head, blocks, (width, lanes), names["packs"], constants, "column")


def blocks_for(domain: Domain, count: Poly, per_block: Expr) -> Expr:
    """At least one, if the old launch was valid without any points."""
    if count == ONE:
        return number(1)
    is_int = domain.scope.type_of(count.expr()) == INT
    blocks = Binary(
        "/",
        Binary("-", Binary("+", Cast(LONG, count.expr()) if is_int else count.expr(), per_block), number(1)),
        per_block,
    )
    if domain.kernel.facts.may_be_below(count, 1):
        return Conditional(Binary(">", count.expr(), number(0)), blocks, number(1))
    return blocks


def _first_of_block(domain: Domain, axis: Axis, per_block: Expr) -> Expr:
    block: Expr = Name("blockIdx.x")
    is_wide = size_of(domain.scope.typer.standard(axis.type)) == 8
    return Binary("*", Cast(axis.type, block) if is_wide else block, per_block)

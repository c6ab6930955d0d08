"""A kernel whose few blocks stride over all points, gathering their atomics in registers and shared memory."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from optiml.rewrites.arithmetic.float_ranges import with_reciprocal
from optiml.rewrites.atomics.float_extrema import restored
from optiml.rewrites.atomics.updates import Atomic, shared_by_points
from optiml.rewrites.emit.alignment import alignment_tests
from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.emit.threads import by_locality
from optiml.rewrites.reduction.points import flattened, no_shared_bytes
from optiml.rewrites.reduction.streams import pack_width, packable, streams_of
from optiml.rewrites.reduction.tiles import Tile
from optiml.rewrites.rewrite import Settings
from optiml.source.kernel import Access, Axis, Domain, counted, without_unused
from optiml.source.kernel.operators import WORDS, identity, updated
from optiml.source.kernel.poly import LONG
from optiml.source.kernel.statements import THREAD, assign, constant, loop, times, under
from optiml.source.printer import show, show_body
from optiml.source.syntax import Binary, Body, Call, Cast, Conditional, Declare, Expr, If, Name, Node, Stmt, number
from optiml.source.trees import chain, replace_where

BLOCK, BLOCKS = Name("blockIdx.x"), Name("gridDim.x")


@dataclass(frozen=True)
class Gathering:
    """How a block gathers some atomics: what it does first, in place of each of them, and last."""

    before: Body
    instead: Mapping[Stmt, Body]
    after: str
    constants: str = ""


def block_size(helpers: Helpers) -> Name:
    return helpers.constant("REDUCE_THREADS")


def in_registers(domain: Domain, atomics: list[tuple[Atomic, Access]], helpers: Helpers) -> Gathering:
    """For those of the atomics whose address is the same for all points."""
    before: dict[str, Stmt] = {}
    instead: dict[Stmt, Body] = {}
    after: list[Stmt] = []
    for atomic, access in atomics:
        if (pointer := shared_by_points(atomic.pointer, domain)) is None:
            continue
        hint = f"{access.buffer.rpartition('.')[2]}_{WORDS[atomic.op]}"
        part, neutral = Name(helpers.local(hint, pointer)), identity(atomic.op, atomic.type)
        instead[atomic.statement] = (updated(atomic.op, part, with_reciprocal(atomic.value, domain.scope)),)
        if part.name not in before:
            before[part.name] = Declare(atomic.type, part.name, neutral)
            total = Call(helpers.function("group_reduce", atomic.op), (part,), (block_size(helpers),))
            # A block that had nothing to add leaves the address alone: it may be null.
            has_news = Binary("&&", Binary("==", THREAD, number(0)), Binary("!=", part, neutral))
            after += [assign(part, total), If(has_news, (atomic.call(pointer, part),))]
    return Gathering(tuple(before.values()), instead, show_body(tuple(after)))


def striding(domain: Domain, gatherings: list[Gathering], helpers: Helpers, settings: Settings, note: str) -> str:
    """The file, with the kernel replaced."""
    instead = {old: new for gathering in gatherings for old, new in gathering.instead.items()}

    def gather(node: Node) -> Body | None:
        if not isinstance(node, Stmt) or node not in instead:
            return None
        *head, last = under(node.comments, instead[node])
        return (*head, replace(last, remark=node.remark))

    before = tuple(statement for gathering in gatherings for statement in gathering.before)
    gathered = replace(domain, body=replace_where(domain.body, gather))
    axis, body = flattened(gathered, by_locality(domain) if domain.axes else (), helpers.local("point"), LONG)
    threads, packs, blocks = block_size(helpers), helpers.constant("REDUCE_PACKS"), helpers.constant("REDUCE_BLOCKS")
    work, per_block = _all_points(Domain(domain.kernel, (), domain.prelude + before, body), axis, helpers, packs)
    after = "\n".join(gathering.after for gathering in gatherings if gathering.after)
    used = {declare.name for declare in domain.prelude if isinstance(declare, Declare)} & set(re.findall(r"\w+", after))
    text = show_body(without_unused((*domain.prelude, *before, *work), used)) + "\n" + after
    needed = Binary("+", Binary("/", axis.upper.expr(wide=True), per_block), number(1))
    grid = Conditional(Binary("<", needed, blocks), needed, blocks)
    constants = [skeleton("grid_constants", threads=threads, packs=packs, blocks=blocks, settings=settings)]
    preamble = helpers.preamble("\n".join(constants + [each.constants for each in gatherings if each.constants]))
    version = Version(text, note, (grid,), (threads,), no_shared_bytes(domain.kernel))
    return restored(install(domain.kernel, replace(version, launch_bounds=show(threads), preamble=preamble)))


def _all_points(domain: Domain, axis: Axis, helpers: Helpers, packs: Name) -> tuple[Body, Expr]:
    """Tiles of whole packs, then single points for the rest; and the points that a block takes at a time."""
    kernel, threads, count = domain.kernel, block_size(helpers), axis.upper.expr(wide=True)
    serial = loop(axis.type, axis.name, number(0), count, number(1), domain.body)
    scope = replace(domain, body=(serial,)).scope
    whole = counted(serial, scope)
    assert whole is not None
    found = streams_of(whole, scope, kernel)
    width = pack_width(found)
    needs = packable(found, width, scope, kernel)
    streams, width = (list(needs), width) if needs else (found, 1)
    origin, packed = Name(helpers.local("tile")), Name(helpers.local("packed"))
    tile = Tile(helpers, whole, LONG, origin, packed if width > 1 else count, THREAD, threads, packs, width)
    work = (
        *tile.declared(streams),
        *tile.load_all([stream for stream in streams if stream.is_read]),
        *tile.each_pack(tile.each_element(whole.body, streams) + tile.stores([s for s in streams if s.is_written])),
    )
    start, step = (times(Cast(LONG, index), tile.trips) for index in (BLOCK, BLOCKS))
    tiles = under(axis.comments, (loop(LONG, origin.name, start, tile.stop, step, work),))
    if width == 1:
        return tiles, tile.trips
    multiples = ((size, width) for sizes in needs.values() for size in sizes)
    tests = alignment_tests(((stream.buffer, 16) for stream in streams), multiples)
    if axis.upper.offset < 0:
        tests.append(Binary(">", count, number(0)))
    rounded = Binary("*", Binary("/", count, number(width)), number(width))
    rest = Name(helpers.local("rest"))
    first = Binary("+", Binary("+", packed, Binary("*", BLOCK, threads)), THREAD)
    single = without_unused((constant(axis.type, axis.name, rest), *whole.body))
    return (
        constant(LONG, packed.name, Conditional(chain("&&", tests), rounded, number(0))),
        *tiles,
        loop(LONG, rest.name, first, count, Binary("*", BLOCKS, threads), single),
    ), tile.trips

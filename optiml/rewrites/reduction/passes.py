"""The code of one sweep: its trips in tiles, with the streams in registers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from optiml.rewrites.loops.folds import RESTARTS, Scan
from optiml.rewrites.reduction.groups import SLICE, Group, rescaling
from optiml.rewrites.reduction.streams import Stream, multiples, packable
from optiml.rewrites.reduction.sweeps import Sweep
from optiml.rewrites.reduction.tiles import Tile
from optiml.rewrites.reduction.vector_atomics import in_vectors
from optiml.source.ctype import INT, size_of
from optiml.source.kernel import Kernel, Poly
from optiml.source.kernel.operators import updated
from optiml.source.kernel.poly import LONG
from optiml.source.kernel.statements import assign, constant, loop, plus, times
from optiml.source.syntax import Binary, Body, Cast, Conditional, Declare, Expr, If, Name, Stmt, number
from optiml.source.trees import has_loads, rename, walk


@dataclass(frozen=True)
class Shape:
    """How one version of a kernel runs its sweeps. Without `packs`, as plain loops."""

    packs: Expr | None = None
    width: int = 1  # elements in a pack, for the sweeps that can have packs
    resident: Poly | None = None  # sweeps that stop here fit in one tile, which stays in registers
    bounded: frozenset[Poly] = frozenset()  # the stops that the host has found to be well below the largest int


def starts_near_zero(sweep: Sweep, width: int) -> bool:
    """Whether its tiles may start at zero. The few elements ahead of its first trip are then read, and not used."""
    start = sweep.scope.form(sweep.loop.start).constant
    if not start:
        return start == 0
    is_inside = all(factor > 0 for s in sweep.streams for _, factor in (*s.offset.terms, *s.stride.terms))
    return 0 < start < max(width, 2) and is_inside and all(access.kind == "read" for access in sweep.accesses)


def in_packs(sweep: Sweep, width: int, kernel: Kernel) -> tuple[list[Stream], list[Poly]] | None:
    """The streams that move in packs, and the sizes that must be multiples of the width for that."""
    if not starts_near_zero(sweep, width) or not sweep.scope.is_size(sweep.stop):
        return None
    needs, whole = (
        packable(sweep.streams, width, sweep.scope, kernel),
        multiples(sweep.stop, width, sweep.scope, kernel),
    )
    return (
        (list(needs), whole + [size for each in needs.values() for size in each])
        if needs and whole is not None
        else None
    )


@dataclass(frozen=True)
class Pass:
    sweep: Sweep
    group: Group
    shape: Shape
    tile: Tile
    streams: list[Stream]
    start: Expr  # of the first tile
    end: Expr  # of the loop over tiles, which a column past the last also runs if it has barriers
    bounds: Body  # declarations of those that are loaded
    is_resident: bool

    @staticmethod
    def of(sweep: Sweep, group: Group, shape: Shape) -> "Pass":
        own, helpers = sweep.loop, group.helpers
        packed = in_packs(sweep, shape.width, helpers.kernel)
        streams, width = (packed[0], shape.width) if packed else (sweep.streams, 1)
        fits = sweep.stop == shape.resident and width == shape.width and starts_near_zero(sweep, width)
        start, stop = number(0) if packed or fits else own.start, own.stop
        bounds: Body = ()
        if has_loads(stop):
            stop = Name(helpers.owned(f"{own.counter}_end", own))
            bounds = (constant(sweep.scope.type_of(own.stop) or own.type, stop.name, own.stop),)
        end, stop = stop, Conditional(group.live, stop, start) if group.live else stop
        origin = number(0) if fits else Name(helpers.local("tile"))
        type = sweep.scope.type_of(Name(own.counter)) if own.type.name == "auto" else own.type
        own = replace(own, type=type or own.type)
        has_room = fits or sweep.stop in shape.bounded or sweep.stop.constant is not None  # for a step past the end
        counting = own.type if has_room or size_of(sweep.scope.typer.standard(own.type)) == 8 else LONG
        tile = Tile(helpers, own, counting, origin, stop, group.lane, group.lanes, shape.packs or number(1), width)
        return Pass(sweep, group, shape, tile, streams, start, end if sweep.carried.scans else stop, bounds, fits)

    def streaming(self, body: Body) -> Body:
        """A loop over the whole row."""
        tile, own = self.tile, self.tile.loop
        if self.shape.packs is None and not self.sweep.carried.scans:
            trip = own.counter if tile.type == own.type else tile.helpers.local("trip")
            if trip != own.counter:
                body = (constant(own.type, own.counter, Name(trip)), *body)
            first = plus(self.start, self.group.lane)
            return (*self.bounds, loop(tile.type, trip, first, tile.stop, tile.lanes, body, "unroll 4"))
        work = (
            *tile.declared(self.streams),
            *tile.load_all([stream for stream in self.streams if stream.is_read]),
            *self.work(body, (), [stream for stream in self.streams if stream.is_written]),
        )
        assert isinstance(tile.origin, Name)
        first, step, bounds = self.start, tile.trips, self.bounds
        if self.group.slices and self.sweep.carried.scans:
            share = Name(tile.helpers.owned("share", self.sweep))
            last = Binary("-", Cast(LONG, self.end), plus(self.start, number(1)))
            tiles = Binary("+", Binary("/", last, times(self.group.slices, step)), number(1))
            bounds += (replace(constant(tile.type, share.name, times(tiles, step)), remark="// neighbouring trips"),)
            first = plus(first, times(Cast(tile.type, SLICE), share))
            whole = loop(tile.type, tile.origin.name, first, self.end, step, work)
            is_own = Binary("<", tile.origin, plus(first, share))
            return (*bounds, replace(whole, test=Binary("&&", Binary("<", tile.origin, self.end), is_own)))
        if self.group.slices:
            first, step = plus(first, times(Cast(tile.type, SLICE), step)), times(self.group.slices, step)
        return (*bounds, loop(tile.type, tile.origin.name, first, self.end, step, work))

    def summing_up(self) -> Body:
        """The loop with no more than its scans need, in which each notes whether it has `restarted`."""
        needed = {node for scan in self.sweep.carried.scans for node in walk(scan.slice)}
        reads = [(each, tuple(use for use in each.uses if use.kind == "read")) for each in self.streams]
        streams = [replace(each, uses=uses) for each, uses in reads if any(use.node in needed for use in uses)]
        return replace(self, streams=streams).streaming(())

    def restarted(self, scan: Scan) -> str:
        return self.group.helpers.local(f"{scan.fold.variable}_restarted")

    def work(self, body: Body, loaded: Sequence[Stream], stored: Sequence[Stream]) -> Body:
        """The trips of one tile. Each pack of `loaded` is read just before its use, and of `stored` written after."""
        tile, carried, split = self.tile, self.sweep.carried, self.sweep.second_phase
        if split and carried.running:
            raising = tile.each_pack(tile.loads(loaded) + self._elements(body[:split]))
            old = tile.helpers.owned(f"old_{carried.running.top}", self.sweep)
            return rescaling(carried.running, old, raising) + tile.each_pack(self._elements(body[split:]))
        if not carried.scans:
            addends, body, adding = tile.gathering(body, in_vectors(self.sweep, tile.width, tile.helpers.kernel))
            return tile.each_pack(tile.loads(loaded) + addends + self._elements(body) + adding + tile.stores(stored))
        before: list[Stmt] = list(tile.guarded(tile.loads(loaded))) if loaded else []
        after: list[Stmt] = []
        for scan in carried.scans:
            fold, words = scan.fold, ("of_pack", "restarts", "next")
            part, restarts, following = (Name(tile.helpers.local(f"{fold.variable}_{word}")) for word in words)
            before += [
                Declare(fold.type, part.name, scan.neutral),
                *([Declare(INT, restarts.name, number(0))] if scan.restarts else []),
                *tile.guarded(self._elements(rename(scan.slice, {fold.variable: part.name, RESTARTS: restarts.name}))),
                constant(fold.type, following.name, self.group.scan(scan, part, restarts)),
            ]
            after.append(assign(Name(fold.variable), following))
            after += [updated("|", Name(self.restarted(scan)), restarts)] if scan.restarts and not body else []
        trips = tile.guarded(self._elements(body) + tile.stores(stored)) if body else ()
        return tile.all_packs((*before, *trips, *after))

    def _elements(self, body: Body) -> Body:
        own = self.sweep.loop
        if self.sweep.scope.form(self.start) != self.sweep.scope.form(own.start):
            body = (If(Binary(">=", Name(own.counter), own.start), body, braces=True),)
        return self.tile.each_element(body, self.streams)

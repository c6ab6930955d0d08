"""A tile of a loop's trips, spread over lanes: each lane takes a few packs of neighbouring trips."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from optiml.rewrites.atomics.updates import Atomic
from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.reduction.streams import Stream, pointer_name
from optiml.source.kernel import Counted, without_unused
from optiml.source.kernel.statements import assign, constant, plus, times, unrolled
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Call,
    Declare,
    Evaluate,
    Expr,
    If,
    Index,
    Name,
    Node,
    Stmt,
    Type,
    Unary,
    number,
)
from optiml.source.trees import replace_where, substitute


@dataclass(frozen=True)
class Tile:
    """Element e of pack p of a lane is trip `origin + (p * lanes + lane) * width + e`, if its pack is before `stop`."""

    helpers: Helpers
    loop: Counted
    type: Type  # in which trips are counted
    origin: Expr
    stop: Expr
    lane: Expr
    lanes: Expr
    packs: Expr
    width: int

    @property
    def trips(self) -> Expr:
        return times(times(self.lanes, self.packs), number(self.width))

    @property
    def _pack(self) -> Name:
        return Name(self.helpers.local("pack"))

    @property
    def _first(self) -> Name:
        is_counter = self.width == 1 and self.type.name == self.loop.type.name
        return Name(self.loop.counter if is_counter else self.helpers.local("first"))

    def registers(self, stream: Stream) -> Name:
        return Name(self.helpers.local(f"{pointer_name(stream)}_values", stream))

    def declared(self, streams: Sequence[Stream]) -> Body:
        dims = (self.packs, number(self.width)) if self.width > 1 else (self.packs,)
        return tuple(Declare(stream.type, self.registers(stream).name, None, dims) for stream in streams)

    def each_pack(self, body: Body) -> Body:
        return self.all_packs(self.guarded(body)) if body else ()

    def all_packs(self, body: Body) -> Body:
        """Also those past the end, for statements that every lane must reach."""
        place = times(Binary("+", Binary("*", self._pack, self.lanes), self.lane), number(self.width))
        first = constant(self.type, self._first.name, plus(self.origin, place))
        return (unrolled(self._pack.name, self.packs, (first, *body)),)

    def guarded(self, body: Body) -> Body:
        return (If(Binary("<", self._first, self.stop), body, braces=not isinstance(body[0], Evaluate)),)

    def load_all(self, streams: Sequence[Stream]) -> Body:
        """Every pack, before any is used."""
        if self.width == 1 or not streams:
            return self.each_pack(self.loads(streams))
        wanted = Binary("<", self._first, self.stop)
        return self.all_packs(tuple(self._moved("load_pack", *self._ends(stream), wanted) for stream in streams))

    def loads(self, streams: Sequence[Stream]) -> Body:
        if self.width == 1:
            return tuple(assign(Index(self.registers(s), self._pack), s.at(self._first)) for s in streams)
        return tuple(self._moved("load_pack", *self._ends(stream)) for stream in streams)

    def stores(self, streams: Sequence[Stream]) -> Body:
        if self.width == 1:
            return tuple(assign(s.at(self._first), Index(self.registers(s), self._pack)) for s in streams)
        return tuple(self._moved("store_pack", *reversed(self._ends(stream))) for stream in streams)

    def gathering(self, body: Body, atomics: Sequence[tuple[Atomic, Expr]]) -> tuple[Body, Body, Body]:
        """What goes before a pack's trips, a trip, and what goes after, for atomics that the pack issues at once."""
        before: list[Stmt] = []
        after: list[Stmt] = []
        for atomic, pointer in atomics:
            addends, old = Name(self.helpers.local("addends", pointer)), atomic.statement
            new = replace(old, expr=Assign("=", Index(addends, Name(self.helpers.local("e"))), atomic.value))
            body = tuple(new if statement == old else statement for statement in body)
            before.append(Declare(atomic.type, addends.name, None, (number(self.width),)))
            after.append(self._moved("add_pack", substitute(pointer, {self.loop.counter: self._first}), addends))
        return tuple(before), body, tuple(after)

    def _ends(self, stream: Stream) -> tuple[Expr, Expr]:
        return Index(self.registers(stream), self._pack), Unary("&", stream.at(self._first))

    def _moved(self, helper: str, *arguments: Expr) -> Evaluate:
        return Evaluate(Call(self.helpers.function(helper), arguments))

    def each_element(self, body: Body, streams: Sequence[Stream]) -> Body:
        """A trip's statements for every element of the pack, with registers in place of the streams."""
        element = Name(self.helpers.local("e"))
        held: dict[Node, Expr] = {}
        for stream in streams:
            pack = Index(self.registers(stream), self._pack)
            held |= {use.node: Index(pack, element) if self.width > 1 else pack for use in stream.uses}

        def use_register(node: Node) -> Node | None:
            if isinstance(node, Unary) and node.op == "&" and node.operand in held:
                return node
            return held.get(node) if isinstance(node, Index | Unary | Call) else None

        body = replace_where(body, use_register)
        if self._first.name != self.loop.counter:
            trip = Binary("+", self._first, element) if self.width > 1 else self._first
            body = (constant(self.loop.type, self.loop.counter, trip), *body)
        body = without_unused(body)
        return (unrolled(element.name, number(self.width), body),) if self.width > 1 else body

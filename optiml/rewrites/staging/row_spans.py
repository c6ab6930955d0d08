"""Which columns of its own row a point reads and writes, as spans between sizes that the host can compute."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from optiml.source.ctype import is_integer, is_unsigned, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, Access, Counted, Domain, Poly, counted
from optiml.source.kernel.poly import Atom
from optiml.source.kernel.statements import assign
from optiml.source.kernel.tidy import negated, own_jumps
from optiml.source.syntax import Assign, Binary, Body, Call, Conditional, Evaluate, Expr, If, Index, Stmt, number
from optiml.source.trees import conjuncts, map_bodies


@dataclass(frozen=True)
class Span:
    first: Poly
    last: Poly  # included

    @property
    def count(self) -> Poly:
        return self.last - self.first + 1


@dataclass(frozen=True)
class Touch:
    access: Access
    column: Poly
    span: Span  # that holds every column of it
    is_sure: bool  # it touches each of them, whatever the data
    loop: Counted | None  # that takes it through them, if it steps by single columns


@dataclass
class Spans:
    """Sizes are taken to compare as the timed ones do. `margins` must not be negative for that to hold."""

    domain: Domain
    margins: list[Poly] = field(default_factory=list)

    def timed(self, size: Poly) -> int:
        value = self.domain.kernel.facts.timed(size.widened()) if self.domain.scope.is_size(size) else None
        if value is None:
            raise Declined(f"`{size}` is not a size that the launch knows")
        return value

    def at_most(self, a: Poly, b: Poly) -> bool:
        if (holds := self.timed(b - a) >= 0) and (b - a).constant is None:
            self.margins.append(b - a)
        return holds

    def ordered(self, a: Poly, b: Poly) -> tuple[Poly, Poly]:
        return next((low, high) for low, high in ((a, b), (b, a)) if self.at_most(low, high))

    def holds(self, outer: Span | None, inner: Span) -> bool:
        return outer is not None and self.at_most(outer.first, inner.first) and self.at_most(inner.last, outer.last)

    def covered(self, touches: Sequence[Touch]) -> Span | None:
        """The columns that they surely touch between them, from the lowest to the first gap."""
        spans = sorted((each.span for each in touches if each.is_sure), key=lambda span: self.timed(span.first))
        found = spans[0] if spans else None
        for span in spans[1:]:
            if found and self.at_most(span.first, found.last + 1) and self.at_most(found.first, span.first):
                found = Span(found.first, self.ordered(found.last, span.last)[1])
        return found

    def touch(self, access: Access, column: Poly) -> Touch:
        scope, ranges, loops = self.domain.scope, dict[str, Span](), dict[str, Counted]()
        for loop in filter(None, (counted(statement, scope) for statement in access.loops)):
            with contextlib.suppress(Declined):
                ranges[loop.counter], loops[loop.counter] = self.values(loop, ranges), loop
        own = next((loop for loop in loops.values() if self.steps(column, loop.counter)), None)
        is_sure = len(loops) == len(access.loops) and access.member is None and bool(own or scope.is_size(column))
        for loop in loops.values():
            is_sure &= loop.step in (ONE, -ONE) and scope.is_size(scope.form(loop.start))
            is_sure &= scope.is_size(scope.form(loop.stop))
        for test in conjuncts(access.conditions):
            name, narrower = self.narrowed(test, ranges) or (None, None)
            is_sure &= own is not None and name == own.counter
            if name and narrower:
                ranges[name] = narrower
        is_sure = is_sure and all(self.at_most(span.first, span.last) for span in ranges.values())
        return Touch(access, column, self.bounds(column, ranges), is_sure, own)

    def steps(self, form: Poly, counter: str) -> bool:
        """Whether it is a size plus or minus the counter."""
        return form.coefficient(counter) in (ONE, -ONE) and self.domain.scope.is_size(form.without(counter))

    def values(self, loop: Counted, ranges: dict[str, Span]) -> Span:
        """Of a counter, inside loops whose counters have these ranges."""
        scope = self.domain.scope
        start, stop = (self.bounds(scope.form(end), ranges) for end in (loop.start, loop.stop))
        types = [scope.typer.standard(loop.type), scope.type_of(loop.start), scope.type_of(loop.stop)]
        if loop.step.constant is None or (size_of(types[0]) or 0) < 4:
            raise Declined(f"the values of `{loop.counter}` cannot be followed")
        if any(map(is_unsigned, types)) and not (self.is_natural(start) and self.is_natural(stop)):
            raise Declined(f"`{loop.counter}` may wrap round")
        return Span(start.first, stop.last - 1) if loop.step.constant > 0 else Span(stop.first + 1, start.last)

    def is_natural(self, span: Span) -> bool:
        return self.at_most(Poly.of(0), span.first)

    def narrowed(self, test: Expr, ranges: dict[str, Span]) -> tuple[str, Span] | None:
        """The counter that the test compares with a size, and exactly those of its values that pass."""
        scope = self.domain.scope
        if not isinstance(test, Binary):  # `if (k)`
            test = Binary("!=", test, number(0))
        types = [scope.type_of(test.left), scope.type_of(test.right)]
        if test.op not in ("<", "<=", ">", ">=", "==", "!=") or not all(map(is_integer, types)):
            return None
        sides = [scope.form(test.left), scope.form(test.right)]
        apart = sides[0] - sides[1]
        name = next((name for name in ranges if self.steps(apart, name)), None)
        if not name or (
            any(map(is_unsigned, types)) and not all(self.is_natural(self.bounds(s, ranges)) for s in sides)
        ):
            return None
        rises, old = apart.coefficient(name) == ONE, ranges[name]
        edge, is_strict = apart.without(name) * (-1 if rises else 1), int(test.op in ("<", ">"))
        if test.op == "==":
            return (name, Span(edge, edge)) if self.holds(old, Span(edge, edge)) else None
        if test.op == "!=":
            rest = {old.first: Span(old.first + 1, old.last), old.last: Span(old.first, old.last - 1)}
            return (name, rest[edge]) if edge in rest else None
        if (test.op[0] == "<") == rises:
            return name, Span(old.first, self.ordered(old.last, edge - is_strict)[0])
        return name, Span(self.ordered(old.first, edge + is_strict)[1], old.last)

    def bounds(self, form: Poly, ranges: dict[str, Span]) -> Span:
        first = last = form.without(*ranges)
        self.timed(first)
        for atoms, factor in (form - first).terms:
            if len(atoms) != 1:
                raise Declined(f"the range of `{form}` cannot be followed")
            span = self.bounds_of_atom(atoms[0], ranges)
            low, high = (span.first, span.last) if factor > 0 else (span.last, span.first)
            first, last = first + low * factor, last + high * factor
        return Span(first, last)

    def bounds_of_atom(self, atom: Atom, ranges: dict[str, Span]) -> Span:
        """A counter, or a neighbour that is clamped or wrapped at the row's ends."""
        scope = self.domain.scope
        if atom in ranges:
            return ranges[atom]
        match atom.expr:
            case Call("min" | "max" as function, (left, right)) if not scope.source.function(function):
                a, b = (self.bounds(scope.form(side), ranges) for side in (left, right))
                if not is_unsigned(scope.type_of(atom.expr)) or (self.is_natural(a) and self.is_natural(b)):
                    pick = int(function == "max")
                    return Span(self.ordered(a.first, b.first)[pick], self.ordered(a.last, b.last)[pick])
            case Binary("%", left, right):
                a, b = (self.bounds(scope.form(side), ranges) for side in (left, right))
                if self.is_natural(a) and self.is_natural(b):
                    return Span(Poly.of(0), b.last - 1)
            case Conditional(test, then, otherwise):
                sides = []
                for side, when in ((then, test), (otherwise, negated(test, scope.typer))):
                    narrower = self.narrowed(when, ranges)
                    sides.append(self.bounds(scope.form(side), ranges | dict([narrower] if narrower else [])))
                a, b = sides
                return Span(self.ordered(a.first, b.first)[0], self.ordered(a.last, b.last)[1])
        raise Declined(f"the range of `{atom}` cannot be followed")


def writes_first(touches: Sequence[Touch], at: int) -> list[Touch]:
    """The writes that, where they touch a column of the read `touches[at]`, do so before it."""
    read = touches[at]

    def is_first(write: Touch, is_above: bool) -> bool:
        if write.loop is None or all(loop is not write.loop.loop for loop in read.access.loops):
            return is_above
        direction = write.loop.step * (write.column.coefficient(write.loop.counter) or 0)
        lead = ((write.column - read.column) * direction).constant
        return lead is not None and (lead > 0 or (lead == 0 and is_above))

    return [each for place, each in enumerate(touches) if each.access.kind == "write" and is_first(each, place < at)]


def with_sure_stores(body: Body) -> Body:
    """For analysis only: an element that both sides of a branch store to is stored to again after it."""

    def targets(side: Body) -> list[Expr]:
        stores = [s.expr for s in side if isinstance(s, Evaluate) and isinstance(s.expr, Assign)]
        return [store.target for store in stores if isinstance(store.target, Index)]

    def again(statement: Stmt) -> Body:
        if not isinstance(statement, If) or own_jumps((statement,)):
            return ()
        return tuple(
            assign(each, number(0)) for each in targets(statement.then) if each in targets(statement.otherwise)
        )

    return map_bodies(body, lambda block: tuple(new for each in block for new in (each, *again(each))))

"""What kernels leave in each buffer, as one formula over their inputs, in which a loop is a fold.

A variable is a buffer of one element. Whatever cannot be followed is declined.
"""

from dataclasses import dataclass, field, replace

from optiml.rewrites.fusion.ranges import Ranges
from optiml.source.ctype import FLOAT, INT, is_pointer, is_unsigned
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, ZERO, Domain, Poly, address, as_update, counted
from optiml.source.kernel.comparisons import signed_slack
from optiml.source.kernel.statements import assign, plus
from optiml.source.printer import show
from optiml.source.syntax import (
    Assign,
    Binary,
    Block,
    Body,
    Braces,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Index,
    Name,
    Node,
    Type,
    Unary,
    number,
)
from optiml.source.trees import find, names, rebuild, replace_where, stored_value, walk

_FOLD, _OLD = "$fold", "$old"
_LARGEST_FORMULA = 5000  # in nodes


@dataclass(frozen=True)
class Fold:
    """`first` and the terms for each value of a counter below `stop`, joined by `op`. A float.

    In a formula its counter is named by how deeply folds nest inside, so that equal folds are equal trees.
    """

    op: str
    counter: str
    stop: Expr
    first: Expr
    term: Expr

    @staticmethod
    def of(node: Node) -> "Fold | None":
        match node:
            case Cast(_, Call(function, (Name(counter), stop, first, term))) if function.startswith(_FOLD):
                return Fold(function.removeprefix(_FOLD), counter, stop, first, term)
        return None

    @property
    def expr(self) -> Expr:
        return Cast(FLOAT, Call(_FOLD + self.op, (Name(self.counter), self.stop, self.first, self.term)))


def folds_in(value: Expr) -> list[Fold]:
    """Outer ones first."""
    return list(dict.fromkeys(filter(None, map(Fold.of, find(value, Cast)))))


@dataclass(frozen=True)
class Store:
    """For all values of the variables, the element at `index` holds `value`."""

    index: Poly
    variables: tuple[str, ...]
    value: Expr


@dataclass
class Memory:
    """The latest store to each buffer within one trip, branch or point."""

    ranges: Ranges
    outer: "Memory | None" = None
    counter: str = ""  # of the loop, whose earlier trips may have stored to the buffers that are `changing`
    changing: frozenset[str] = frozenset()
    stores: dict[str, Store] = field(default_factory=dict)
    mixed: set[str] = field(default_factory=set)  # buffers that may also hold parts of earlier stores

    def load(self, buffer: str, index: Poly) -> Expr:
        if store := self.stores.get(buffer):
            values = self.ranges.solve(store.index, store.variables, index)
            if values is None:
                raise Declined(
                    f"it cannot be told which store a load of `{buffer.partition('$')[0]}` sees", "dependence"
                )
            return self.ranges.tidy(store.value, values)
        if buffer in self.changing:
            return self.old(buffer, index)
        return self.outer.load(buffer, index) if self.outer else Index(Name(buffer), index.expr(wide=True))

    def old(self, buffer: str, index: Poly) -> Index:
        """The element at the start of the trip."""
        name, typer = f"{_OLD} {self.counter} {buffer}", self.ranges.scope.typer
        typer.variables[name] = typer.variables[buffer]
        return Index(Name(name), index.expr(wide=True))

    def store(self, buffer: str, new: Store) -> None:
        old = self.stores.get(buffer)
        if old and self.ranges.solve(new.index, new.variables, old.index) is None:
            self.mixed.add(buffer)
        if len(find(new.value, Expr)) > _LARGEST_FORMULA:
            raise Declined("its formula is too large", "resources")
        self.stores[buffer] = new


@dataclass
class Reader:
    """Reads one kernel. `given` has its parameters over the host's names, with each pointer as `buffer + offset`."""

    domain: Domain
    given: dict[str, Expr]
    ranges: Ranges
    tag: str  # ends the names of its variables and arrays

    def run(self, memory: Memory) -> None:
        point, variables = Memory(self.ranges, memory), []
        for axis in reversed(self.domain.axes):
            lower, extent = (self.form(size.expr(), point) for size in (axis.lower, axis.extent))
            variables.append(self.counter(axis.name, lower, extent))
        self.body(self.domain.prelude + self.domain.body, point)
        memory.mixed |= point.mixed
        for buffer, store in point.stores.items():
            if not buffer.endswith(self.tag):
                memory.store(buffer, replace(store, variables=(*variables, *store.variables)))

    def counter(self, name: str, start: Poly, extent: Poly) -> str:
        own, type = self.ranges.add(name, extent), self.domain.scope.type_of(Name(name))
        value = plus(start.expr(), Name(own))
        self.given[name] = value if type in (INT, None) else Cast(type or INT, value)
        return own

    def form(self, expr: Expr, memory: Memory) -> Poly:
        form = self.ranges.scope.form(self.value(self.domain.scope.form(expr).expr(), memory, is_index=True))
        if form.has_loads:
            raise Declined("an index or a bound is loaded", "dependence")
        return form

    def place(self, target: Expr, memory: Memory) -> tuple[str, Poly]:
        scope = self.domain.scope
        buffer, index = (target.name, ZERO) if isinstance(target, Name) else address(scope, Unary("&", target))
        if index is not None and buffer in scope.declarations:
            return buffer + self.tag, self.form(index.expr(), memory)
        match self.given.get(buffer):
            case Binary("+", Name(own), offset) if index is not None:
                if scope.type_of(target) == (self.ranges.scope.type_of(Name(own)) or INT).element:
                    return own, self.ranges.scope.form(offset) + self.form(index.expr(), memory)
        raise Declined(f"it cannot be told what `{show(target)}` touches", "dependence")

    def value(self, expr: Expr, memory: Memory, is_index: bool = False) -> Expr:
        scope = self.domain.scope
        if not scope.is_pure(expr, loads=True):
            raise Declined("an expression has side effects")

        def visit(node: Expr) -> Expr:
            match node:
                case Name() if is_pointer(scope.type_of(node)):
                    raise Declined(f"it tests or passes on the pointer `{node.name}`")
                case Name(name) if name in self.given:
                    return self.given[name]
                case Name(name) if name not in scope.declarations:
                    if name in self.ranges.hidden:
                        raise Declined(f"a variable of the host hides `{name}`", "host_code")
                    return node
                case Name() | Index() | Unary("*"):
                    return memory.load(*self.place(node, memory))
                case Call("__ldg", (pointer,)):
                    return visit(Unary("*", pointer))
                case Binary("-") if is_unsigned(scope.type_of(node)) and not is_index:
                    raise Declined("an unsigned difference may wrap round")
            return rebuild(node, visit)

        return visit(expr)

    def assign(self, target: Expr, value: Expr, memory: Memory) -> None:
        scope, (buffer, index) = self.domain.scope, self.place(target, memory)
        type, new = scope.type_of(target), self.value(value, memory)
        if type is None:
            raise Declined(f"the type of `{show(target)}` is not known")
        memory.store(buffer, Store(index, (), new if type == scope.type_of(value) else Cast(type, new)))

    def body(self, body: Body, memory: Memory) -> None:
        for statement in body:
            match statement:
                case Declare():
                    self.declare(statement, memory)
                case Evaluate(Assign(op, target, value)):
                    self.assign(target, stored_value(op, target, value), memory)
                case Block(inner):
                    self.body(inner, memory)
                case If():
                    self.branch(statement, memory)
                case For():
                    self.loop(statement, memory)
                case _:
                    raise Declined("it has a statement that is no assignment, branch or loop", "unknown_statement")

    def declare(self, declare: Declare, memory: Memory) -> None:
        scope, name = self.domain.scope, declare.name + self.tag
        type = scope.type_of(Name(declare.name)) or INT
        if type.pointers and not declare.dims:  # accesses see through it
            return
        self.given.pop(declare.name, None)
        self.ranges.scope.typer.variables[name] = Type(type.name, 1)
        memory.stores.pop(name, None)
        match declare.value, declare.dims:
            case Expr() as value, ():
                self.assign(Name(declare.name), value, memory)
            case Braces(items), (length,) if all(scope.constant(item) == 0 for item in items):
                at = self.ranges.add("at", self.form(length, memory))
                memory.store(name, Store(Poly.of(at), (at,), Cast(type.element, number(0))))

    def outliving(self, inner: Memory, body: Body) -> dict[str, Store]:
        assert inner.outer
        inner.outer.mixed |= inner.mixed
        own = {declare.name + self.tag for declare in find(body, Declare)}
        return {buffer: store for buffer, store in inner.stores.items() if buffer not in own}

    def branch(self, statement: If, memory: Memory) -> None:
        test, sides = self.value(statement.test, memory), []
        for body in (statement.then, statement.otherwise):
            self.body(body, inner := Memory(self.ranges, memory))
            sides.append(self.outliving(inner, body))
        for buffer, store in (sides[0] | sides[1]).items():
            a, b = (side.get(buffer) or replace(store, value=memory.load(buffer, store.index)) for side in sides)
            if (a.index, a.variables) != (b.index, b.variables):
                raise Declined("the sides of a branch store to different elements", "dependence")
            memory.store(buffer, replace(store, value=Conditional(test, a.value, b.value)))

    def loop(self, statement: For, memory: Memory) -> None:
        loop = counted(statement, self.domain.scope)
        if loop is None or loop.step != ONE:
            raise Declined("a loop does not count in single steps", "loop")
        start, stop = (self.form(bound, memory) for bound in (loop.start, loop.stop))
        counter = self.counter(loop.counter, start, stop - start)
        inner = Memory(self.ranges, memory, counter, self.changed_by(loop.body))
        self.body(loop.body, inner)
        stores = self.outliving(inner, loop.body)
        moving = {buffer: store for buffer, store in stores.items() if counter in store.index.names}
        # Each trip has its own elements of these, so it finds in them what was there before the loop.
        fresh = {inner.old(buffer, store.index): (buffer, store.index) for buffer, store in moving.items()}
        done = {}
        for buffer, store in stores.items():
            value = replace_where(store.value, lambda node: memory.load(*fresh[node]) if node in fresh else None)
            if buffer not in moving and all(counter not in self.ranges.extents[v].names for v in store.variables):
                done[buffer] = replace(store, value=self.folded(value, buffer, store.index, inner))
            elif self.ranges.are_distinct(store.index, (counter, *store.variables)):
                done[buffer] = Store(store.index, (counter, *store.variables), value)
            is_followed = buffer in done and buffer not in inner.mixed
            if not is_followed or any(name.startswith(f"{_OLD} {counter} ") for name in names(done[buffer].value)):
                raise Declined(f"one trip of the loop over `{loop.counter}` uses a value from another", "dependence")
        for buffer, store in done.items():
            memory.store(buffer, store)

    def changed_by(self, body: Body) -> frozenset[str]:
        scope, found = self.domain.scope, set()
        for target in [each.target for each in find(body, Assign)]:
            buffer = target.name if isinstance(target, Name) else address(scope, Unary("&", target))[0]
            found |= {buffer + self.tag} if buffer in scope.declarations else names(self.given.get(buffer))
        return frozenset(found)

    def folded(self, value: Expr, buffer: str, index: Poly, trip: Memory) -> Expr:
        """An element after the loop, from its value after one trip. That of a temporary is then unknown."""
        old, counter, scope = trip.old(buffer, index), trip.counter, self.ranges.scope
        stop, is_carried = self.ranges.extents[counter], any(node == old for node in walk(value))
        match value:
            case Conditional(test, then, otherwise) if otherwise == old and (slack := signed_slack(test, scope)):
                bound = slack + Poly.of(counter)  # a test such as `j <= i`
                if counter not in bound.names and self.ranges.is_natural(stop - bound):
                    value, stop = then, bound
        update = as_update(assign(old, value), scope)
        if not is_carried or not trip.outer:
            return Name("$unknown")
        if update is None or update.op not in ("+", "max") or scope.type_of(old) != FLOAT:
            return value
        term = scope.converted(update.value, FLOAT)
        own = f"${max((int(inner.counter[1:]) for inner in folds_in(term)), default=0) + 1}"
        scope.typer.declare(own, INT)
        term = self.ranges.tidy(term, {counter: Name(own)})
        return Fold(update.op, own, stop.narrow_expr(), trip.outer.load(buffer, index), term).expr

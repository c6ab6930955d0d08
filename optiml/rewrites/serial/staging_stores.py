"""Running the statements that fill a block's shared arrays, for all of its threads at once."""

import itertools
from dataclasses import dataclass, field, replace

from optiml.rewrites.serial.block_threads import BlockThreads
from optiml.source.declined import Declined
from optiml.source.evaluate import Number
from optiml.source.kernel import Poly, accesses, counted
from optiml.source.syntax import Assign, Body, Cast, Conditional, Declare, Evaluate, Expr, For, If, Index, Name
from optiml.source.trees import assigned, chain, names, operands, substitute

UNKNOWN = "its use of shared memory is not a plain staging of what it loads"


UNSET = Name("$unset")  # the value of a slot whose store was skipped


_MOST_STORES, _OPEN_ROUNDS = 16384, 2


Point = dict[str, Number]  # a thread, and the counters of the loops around a store


@dataclass(frozen=True)
class SharedStore:
    array: str
    index: Poly
    value: Expr  # without temporaries
    points: list[Point]
    is_open: bool  # its loop goes on past these points, as far as a size of the launch says


@dataclass
class Filling:
    """Each variable and each element stands for the expression that it holds."""

    block: BlockThreads
    arrays: set[str]
    points: list[Point]
    is_open: bool = False
    variables: dict[str, Expr] = field(default_factory=dict)
    stores: dict[tuple[str, Poly, int], SharedStore] = field(default_factory=dict)

    def value(self, expr: Expr, target: Expr) -> Expr:
        scope = self.block.kernel.scope
        if not scope.is_pure(expr, loads=True):
            raise Declined(UNKNOWN)
        value, type = substitute(scope.inline(expr), self.variables), scope.type_of(target)
        return value if type is None or scope.type_of(expr) == type else Cast(type, value)

    def body(self, body: Body) -> None:
        scope = self.block.kernel.scope
        for statement in body:
            match statement:
                case Declare(name=name) if name in scope.definitions or name in self.arrays:
                    continue
                case Declare(_, name, value, ()) | Evaluate(Assign("=", Name(name), value)) if name not in self.arrays:
                    self.variables[name] = UNSET if value is None else self.value(value, Name(name))
                case Evaluate(Assign("=", Index() as target, value)) if names(target) & self.arrays:
                    store = accesses(scope, (statement,))[-1]
                    if store.buffer not in self.arrays or store.index is None or store.width != 1:
                        raise Declined(UNKNOWN)
                    own = SharedStore(store.buffer, store.index, self.value(value, target), self.points, self.is_open)
                    self.stores[own.array, own.index, id(self.points)] = own
                case If():
                    self.branch(statement)
                case For():
                    self.loop(statement)
                case _:
                    raise Declined(UNKNOWN)

    def fork(self, body: Body, points: list[Point], is_open: bool = False) -> "Filling":
        other = Filling(
            self.block, self.arrays, points, self.is_open or is_open, dict(self.variables), dict(self.stores)
        )
        other.body(body)
        return other

    def branch(self, branch: If) -> None:
        """A test that the thread's indices decide picks the threads of a store. Any other is part of its value."""
        points, tests = self.points, []
        picks = not branch.otherwise and assigned(branch).isdisjoint(self.variables)
        for test in operands(self.value(branch.test, branch.test), "&&"):
            holds = self.block.values(test, points)
            if None in holds or not picks:
                tests.append(test)
            elif not all(holds):
                points = list(itertools.compress(points, holds))
        a, b = self.fork(branch.then, points), self.fork(branch.otherwise, points)

        def either(then: Expr, otherwise: Expr) -> Expr:
            return Conditional(chain("&&", tests), then, otherwise) if tests and then != otherwise else then

        self.variables = {name: either(a.variables[name], b.variables[name]) for name in self.variables}
        for key, store in (b.stores | a.stores).items():
            sides = (side.stores[key].value if key in side.stores else UNSET for side in (a, b))
            self.stores[key] = replace(store, value=either(*sides))

    def loop(self, statement: For) -> None:
        own, block = counted(statement, self.block.kernel.scope), self.block
        if own is None or assigned(own.body) & self.variables.keys():
            raise Declined(UNKNOWN)
        starts, stops, steps = (block.values(each, self.points) for each in (own.start, own.stop, own.step))
        body, is_open = own.body, None in stops
        if is_open and not block.kernel.scope.is_uniform(own.stop):
            raise Declined(UNKNOWN)
        if None in starts or not all(step and step > 0 for step in steps):
            raise Declined(UNKNOWN)
        if is_open and statement.test:
            body = (If(statement.test, body),)
            stops = [(start or 0) + _OPEN_ROUNDS * (step or 0) for start, step in zip(starts, steps, strict=True)]
        trips = [range(*(int(each or 0) for each in bounds)) for bounds in zip(starts, stops, steps, strict=True)]
        if sum(map(len, trips)) > _MOST_STORES:
            raise Declined(UNKNOWN)
        points = [point | {own.counter: at} for point, values in zip(self.points, trips, strict=True) for at in values]
        self.stores = self.fork(body, points, is_open).stores

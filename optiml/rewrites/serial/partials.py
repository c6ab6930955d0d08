"""Running the statements with which a block's threads combine their values, on sets of leaves in place of values.

A reduction has many spellings: a tree in shared memory, shuffles, a thread that adds up all slots, or a mix of them.
All threads run each statement together, which is one valid schedule of a kernel without races.
"""

from dataclasses import dataclass, field, replace

from optiml.rewrites.serial.block_threads import BlockThreads
from optiml.source.ctype import DOUBLE, FLOAT, is_integer, is_library_constant, is_number, size_of
from optiml.source.evaluate import evaluator
from optiml.source.kernel import Access, Scope, accesses, as_update
from optiml.source.kernel.operators import IDEMPOTENT, WORDS, is_identity
from optiml.source.kernel.statements import assign
from optiml.source.syntax import (
    Assign,
    Binary,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    If,
    Index,
    Name,
    Stmt,
    Type,
    Unary,
    number,
)
from optiml.source.trees import has_loads, has_stores, names, replace_where, stored_value

Threads = tuple[int, ...]
Slot = tuple[str, int]
_WARP = 32
_SHUFFLES = {
    "__shfl_sync": lambda lane, by, width: by % width,
    "__shfl_down_sync": lambda lane, by, width: lane + by if lane + by < width else lane,
    "__shfl_up_sync": lambda lane, by, width: lane - by if lane >= by else lane,
    "__shfl_xor_sync": lambda lane, by, width: lane ^ by if lane ^ by < width else lane,
}


class NoExchange(Exception):
    """The statement computes something else."""


@dataclass(eq=False)
class Source:
    """The values that a variable has in all threads at one place: a reduction's leaves."""

    variable: str
    type: Type


@dataclass(frozen=True)
class Part:
    source: Source
    leaves: int  # a bit for each thread whose value is in it
    op: str = ""  # none for a leaf that is only copied
    constants: tuple[Expr, ...] = ()  # that are in it too


@dataclass(frozen=True)
class Own:
    """What a thread's variable holds now."""

    variable: str
    thread: int


Value = int | Expr | Part | Own | None  # None is of no use: a leaf counts twice, say, or a slot was never written


@dataclass
class Partials:
    block: BlockThreads
    buffers: frozenset[str]  # the shared arrays that are followed
    variables: dict[str, tuple[Value, ...]] = field(default_factory=dict)  # by thread; all others are their Own
    slots: dict[Slot, Value] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    types: dict[str, Type] = field(default_factory=dict)  # of variables that the kernel does not declare

    @property
    def scope(self) -> Scope:
        return self.block.kernel.scope

    @property
    def everyone(self) -> int:
        return (1 << len(self.block)) - 1

    def copy(self) -> "Partials":
        return replace(self, variables=dict(self.variables), slots=dict(self.slots), sources=dict(self.sources))

    def held(self, variable: str, active: Threads) -> list[Value]:
        known = self.variables.get(variable)
        return [known[thread] if known else Own(variable, thread) for thread in active]

    def set(self, variable: str, active: Threads, values: list[Value]) -> None:
        new = self.held(variable, tuple(range(len(self.block))))
        for thread, value in zip(active, values, strict=True):
            new[thread] = value
        self.variables[variable] = tuple(new)

    def integers(self, expr: Expr, active: Threads) -> list[int] | None:
        """Its value in each thread, if the thread's indices and known integers decide that."""
        resolved = self.scope.resolve(expr)
        known = {name: self.variables[name] for name in names(resolved) & self.variables.keys()}
        run, found, results = evaluator(resolved), [], dict[object, object]()
        is_common = not any(name.startswith("threadIdx") for name in names(resolved))
        for thread in active:
            own = {name: values[thread] for name, values in known.items()}
            if not all(isinstance(value, int) for value in own.values()):
                return None
            if (key := tuple(own.values()) if is_common else thread) not in results:
                results[key] = run({**self.block.threads[thread], **own})  # type: ignore[dict-item]
            if not isinstance(value := results[key], int):
                return None
            found.append(value)
        return found

    def where(self, test: Expr, active: Threads) -> tuple[Threads, Threads] | None:
        """The threads in which it holds, and the others."""
        if (values := self.integers(test, active)) is None:
            return None
        pairs = list(zip(active, values, strict=True))
        return tuple(thread for thread, holds in pairs if holds), tuple(thread for thread, holds in pairs if not holds)

    def slots_of(self, access: Access, active: Threads) -> list[Slot] | None:
        element = self.scope.type_of(Name(access.buffer))
        is_plain = access.kind != "atomic" and element and element.name == (access.type and access.type.name)
        places = self.integers(access.index.narrow_expr(), active) if access.index and is_plain else None
        return None if places is None else [(access.buffer, place) for place in places]

    def _slots_at(self, element: Expr, active: Threads) -> list[Slot]:
        found = accesses(self.scope, (Evaluate(element),))
        if len(found) != 1 or found[0].buffer not in self.buffers or not (slots := self.slots_of(found[0], active)):
            raise NoExchange
        return slots

    def run(self, statement: Stmt, active: Threads) -> None:
        """Raises NoExchange, and changes no variable or slot, unless it only moves and combines partial results."""
        match statement:
            case Declare(_, name, Expr() as value, ()):
                target: Expr = Name(name)
            case Evaluate(Assign(op, target, value)):
                value = stored_value(op, target, value)
            case If(test, (Evaluate(Assign("=", target, value)),), ()):
                value = Conditional(test, value, target)
            case _:
                raise NoExchange
        if has_stores((target, value)):
            raise NoExchange
        values = self._converted(self.values(value, active), self.scope.type_of(target))
        if not isinstance(target, Name):
            self.slots |= zip(self._slots_at(target, active), values, strict=True)
        elif (own := self.scope.declarations.get(target.name)) and not own.is_shared:
            self.set(target.name, active, values)
        else:
            raise NoExchange

    def values(self, expr: Expr, active: Threads) -> list[Value]:
        type = self.scope.type_of(expr)
        if (numbers := self.integers(expr, active) if is_integer(type) or not active else None) is not None:
            return [*numbers]
        if is_constant(expr, self.scope):
            return [expr] * len(active)
        match expr:
            case Name(name):
                return [self._leaf(value) for value in self.held(name, active)]
            case Index() | Unary("*"):
                return [self._leaf(self.slots.get(slot)) for slot in self._slots_at(expr, active)]
            case Cast(_, inner):
                return self._converted(self.values(inner, active), type)
            case Call(function, (_, value, by, *width)) if function in _SHUFFLES:
                return self._shuffled(function, value, by, width, active)
            case Conditional(test, then, otherwise) if sides := self.where(test, active):
                found = dict(
                    zip(sum(sides, ()), self.values(then, sides[0]) + self.values(otherwise, sides[1]), strict=True)
                )
                return self._converted([found[thread] for thread in active], type)
            case Binary(_, a, b) | Call(_, (a, b)) | Conditional(_, a, b):
                plain = replace_where(expr, {a: Name("$a"), b: Name("$b")}.get)
                op = (
                    expr.op
                    if isinstance(expr, Binary)
                    else (update := as_update(assign(Name("$a"), plain))) and update.op
                )
                if op in WORDS and op and type:
                    pairs = list(zip(self.values(a, active), self.values(b, active), strict=True))
                    distinct = {(id(x), id(y)): (x, y) for x, y in pairs}
                    results = {key: _combined(op, x, y, type) for key, (x, y) in distinct.items()}
                    return self._converted([results[id(x), id(y)] for x, y in pairs], type)
        raise NoExchange

    def _leaf(self, value: Value) -> Value:
        if isinstance(value, Expr) and not is_constant(value, self.scope):
            raise NoExchange
        if not isinstance(value, Own):
            return value
        if value.variable not in self.sources:
            type = self.types.get(value.variable) or self.scope.type_of(Name(value.variable))
            if not type or not is_number(type) or (size_of(type) or 0) < 4:
                raise NoExchange
            self.sources[value.variable] = Source(value.variable, type)
        return Part(self.sources[value.variable], 1 << value.thread)

    def _shuffled(self, function: str, value: Expr, by: Expr, widths: list[Expr], active: Threads) -> list[Value]:
        distances, sizes = self.integers(by, active), self.integers(widths[0], active) if widths else [_WARP]
        if distances is None or not sizes or len(set(sizes)) > 1:
            raise NoExchange
        offered, width = dict(zip(active, self.values(value, active), strict=True)), sizes[0]
        pairs = zip(active, distances, strict=True)
        return [offered.get(own - own % width + _SHUFFLES[function](own % width, far, width)) for own, far in pairs]

    def _converted(self, values: list[Value], type: Type | None) -> list[Value]:
        """Doubles may pass through floats, which is no more accurate. Constants stay what they are."""
        for value in {id(value): value for value in values}.values():
            if isinstance(value, Part) and type != value.source.type and (value.source.type, type) != (DOUBLE, FLOAT):
                raise NoExchange
            is_cut = isinstance(value, Expr) and is_integer(type) and self.scope.type_of(value) != type
            if is_cut or (size_of(type) or 0) < 4:
                raise NoExchange
        return values


def is_constant(expr: Expr, scope: Scope) -> bool:
    is_known = all(is_library_constant(name) or name in scope.constants for name in names(expr))
    return is_known and not has_loads(expr) and scope.is_pure(expr)


def as_expression(value: int | Expr) -> Expr:
    return number(value) if isinstance(value, int) else value


def _combined(op: str, a: Value, b: Value, type: Type) -> Value:
    if a is None or b is None:
        return None
    if not isinstance(a, Part):
        a, b = b, a
    if isinstance(b, int | Expr) and is_identity(op, type, as_expression(b)):
        return a
    if isinstance(a, int | Expr) and (is_identity(op, type, as_expression(a)) or (op in IDEMPOTENT and a == b)):
        return b
    if not isinstance(a, Part) or isinstance(b, Own) or a.op not in ("", op):
        raise NoExchange
    other = b if isinstance(b, Part) else Part(a.source, 0, op, (as_expression(b),))
    constants = a.constants + other.constants
    if other.source is not a.source or other.op not in ("", op):
        raise NoExchange
    if op in IDEMPOTENT:
        return Part(a.source, a.leaves | other.leaves, op, tuple(dict.fromkeys(constants)))
    return (
        None
        if a.leaves & other.leaves or len(constants) > 1
        else Part(a.source, a.leaves | other.leaves, op, constants)
    )

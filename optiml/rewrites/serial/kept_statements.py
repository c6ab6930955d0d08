"""The statements that stay where a block's exchanges go: they get the totals that they read, and give the leaves."""

import itertools
from dataclasses import dataclass, field, replace

from optiml.rewrites.serial.marks import Marks
from optiml.rewrites.serial.partials import Own, Part, Partials, Threads, Value, as_expression, is_constant
from optiml.source.ctype import is_floating, is_integer
from optiml.source.declined import Declined
from optiml.source.kernel import Access, Scope, accesses
from optiml.source.kernel.accesses import always_happen
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.phases import OWN_INDICES
from optiml.source.kernel.statements import assign
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Assign, Body, Cast, Declare, Evaluate, Expr, Name, Stmt, Type
from optiml.source.trees import assigned, declared_by, declared_in, head_of, names, replace_where, substitute


class OtherUse(Exception):
    """Of a shared array, which is then left as it is."""


@dataclass
class Keeper:
    partials: Partials
    marks: Marks
    stale: set[str] = field(default_factory=set)  # variables of which only `partials` knows the value
    fresh: set[str] = field(default_factory=set)  # that the code has set since the block last stood together
    some_have_left: bool = False

    @property
    def scope(self) -> Scope:
        return self.partials.scope

    def is_whole(self, active: Threads) -> bool:
        return len(active) == len(self.partials.block)

    def is_common(self, statement: Stmt) -> bool:
        return self.scope.depends_on(head_of(statement)).isdisjoint(OWN_INDICES)

    def spelled(self, values: list[Value], active: Threads) -> Expr | None:
        """One expression that gives each of the threads its value."""
        first = values[0]
        if isinstance(first, Own) and values == [Own(first.variable, thread) for thread in active]:
            return Name(first.variable)
        if isinstance(first, Part) and values == [Part(first.source, 1 << thread) for thread in active]:
            return self.marks.leaf(first.source)
        if first is None or isinstance(first, Own) or any(value != first for value in values):
            return None
        if isinstance(first, Part):
            return self.marks.total(first) if first.leaves == self.partials.everyone else None
        return as_expression(first)

    def kept(self, statement: Stmt, active: Threads) -> Body:
        """The statement, with variables for what it reads of the exchanges, and what it writes for them."""
        useful = self.useful(statement, active)
        before, statement = self.with_variables(statement, useful)
        more, statement = self.without_slots(statement, useful)
        self.note_changes(statement, active)
        if useful != active:
            (name,) = assigned(statement) | declared_by(statement)
            self.partials.set(name, active, [Own(name, t) if t in useful else None for t in active])
            self.stale.add(name)
        self.some_have_left |= bool(own_jumps((statement,))) and not (
            self.is_whole(active) and self.is_common(statement)
        )
        return (*before, *more, statement)

    def useful(self, statement: Stmt, active: Threads) -> Threads:
        """Where it only computes a variable, the threads whose inputs are whole: the others may compute anything."""
        match statement:
            case Declare(name=name, value=Expr() as value) | Evaluate(Assign(_, Name(name), value)):
                if self.scope.is_pure(value) and name not in shared_variables(self.scope):
                    inputs = [self.partials.held(each, active) for each in _read_by(statement) & self.stale]
                    is_useful = [not any(self.is_partial(own[at]) for own in inputs) for at in range(len(active))]
                    return tuple(itertools.compress(active, is_useful)) or active
        return active

    def is_partial(self, value: Value) -> bool:
        return value is None or (isinstance(value, Part) and bool(value.op) and value.leaves != self.partials.everyone)

    def with_variables(self, statement: Stmt, active: Threads) -> tuple[Body, Stmt]:
        """The assignments that must go before the statement, and it with the values of other stale variables."""
        before, values = [], {}
        for name in sorted(_read_by(statement) & self.stale):
            if (value := self.spelled(self.partials.held(name, active), active)) is None:
                raise Declined(f"it uses `{name}`, which holds a part of a reduction", "dependence")
            if name in assigned(statement):
                before += [] if value == Name(name) else [assign(Name(name), value)]
            elif value != Name(name):
                values[name] = self.typed(value, self.scope.type_of(Name(name)))
        return tuple(before), substitute(statement, values)

    def typed(self, value: Expr, type: Type | None) -> Expr:
        types = {name: source.type for (source, _), name in self.marks.totals.items()} | self.partials.types
        own = types.get(value.name) if isinstance(value, Name) else None
        return value if type is None or type == (own or self.scope.type_of(value)) else Cast(type, value)

    def without_slots(self, statement: Stmt, active: Threads) -> tuple[Body, Stmt]:
        """With values for the slots that it only reads, and a variable for those that it changes."""
        partials, groups = self.partials, dict[tuple[tuple[str, int], ...], list[Access]]()
        for access in (each for each in accesses(self.scope, (statement,)) if each.buffer in partials.buffers):
            is_moving = access.index and access.index.names & (assigned(statement) | declared_by(statement))
            if is_moving or (slots := partials.slots_of(access, active)) is None:
                raise OtherUse(access.buffer)
            groups.setdefault(tuple(slots), []).append(access)
        before, instead, written = [], dict[int, Expr](), dict[tuple[str, int], Value]()
        for places, uses in groups.items():
            buffer, type, old = uses[0].buffer, uses[0].type, [partials.slots.get(slot) for slot in places]
            value = self.spelled(old, active)
            if all(use.kind == "read" for use in uses):
                if value is None:
                    raise OtherUse(buffer)
                instead |= {id(use.node): self.typed(value, type) for use in uses}
                continue
            leading = list(itertools.takewhile(lambda use: use.kind == "write", uses))
            is_new = always_happen(leading, self.scope)
            overlaps = any(other != places and {*other} & {*places} for other in groups)
            if not type or overlaps or len({*places}) < len(places) or (value is None and not is_new):
                raise OtherUse(buffer)
            variable = self.slot_variable(places, type)
            before += [assign(variable, value)] if value and value != variable and not is_new else []
            instead |= {id(use.node): variable for use in uses}
            written |= {
                slot: Own(variable.name, t) if len(places) > 1 else variable
                for slot, t in zip(places, active, strict=True)
            }
        partials.slots |= written
        return tuple(before), replace_where(statement, lambda node: instead.get(id(node)))

    def slot_variable(self, places: tuple[tuple[str, int], ...], type: Type) -> Name:
        """Each thread's own for its own slot. The slot of a thread that works alone stays shared."""
        if places not in self.marks.own_slots:
            name = claim(f"{places[0][0]}_value", self.marks.taken)
            self.marks.own_slots[places] = Declare(
                replace(type, qualifiers=() if len(places) > 1 else ("__shared__",)), name
            )
            self.partials.types[name] = type
        return Name(self.marks.own_slots[places].name)

    def note_changes(self, statement: Stmt, active: Threads) -> None:
        partials = self.partials
        match statement:
            case Declare(name=name, value=Expr() as value) | Evaluate(Assign("=", Name(name), value)) if (
                name in self.scope.mutable - shared_variables(self.scope)
            ):
                numbers = partials.integers(value, active) if is_integer(self.scope.type_of(Name(name))) else None
                is_float = is_constant(value, self.scope) and is_floating(self.scope.type_of(Name(name)))
                known: list[Value] | None = [*numbers] if numbers else [value] * len(active) if is_float else None
            case _:
                known = None
        for name in assigned(statement) | declared_in(statement):
            partials.sources.pop(name, None)
            self.fresh.add(name)
            if self.is_whole(active) or isinstance(statement, Declare):
                partials.variables.pop(name, None)
                self.stale.discard(name)
            if known or name in partials.variables:
                partials.set(name, active, known or [Own(name, thread) for thread in active])

    def lose(self, variables: set[str], active: Threads) -> None:
        for name in variables:
            self.partials.set(name, active, [None] * len(active))
        self.stale |= variables


def _read_by(statement: Stmt) -> set[str]:
    match statement:
        case Evaluate(Assign("=", Name(), value)):
            return names(value)
    return names(statement) - declared_in(statement)


def shared_variables(scope: Scope) -> set[str]:
    return {name for name, declare in scope.declarations.items() if declare.is_shared}

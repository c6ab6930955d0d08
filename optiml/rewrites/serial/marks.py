"""Marks that stand in a body where its block's threads reduced their values."""

from dataclasses import dataclass, field

from optiml.rewrites.serial.partials import Part, Source
from optiml.source.declined import Declined
from optiml.source.kernel import Kernel, Scope, accesses, without_unused
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.operators import WORDS, combined
from optiml.source.kernel.statements import BARRIER, assign
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Body, Call, Cast, Declare, Evaluate, Expr, Name, Node, Stmt
from optiml.source.trees import find, map_bodies, names, rename, replace_where

_REDUCED = "$reduced"


def _mark(variable: str, op: str) -> Stmt:
    return Evaluate(Call(_REDUCED, (Name(variable), Name(op))))


def as_reduced(statement: Node) -> tuple[str, str] | None:
    """The variable and the operator of a mark, after which the variable holds the total of all threads' values."""
    match statement:
        case Evaluate(Call(function, (Name(variable), Name(op)))) if function == _REDUCED:
            return variable, op
    return None


def scope_of(kernel: Kernel, body: Body) -> Scope:
    """Of a body with marks."""

    def change(node: Node) -> Stmt | None:
        return assign(Name(mark[0]), Name(mark[0])) if (mark := as_reduced(node)) else None

    return kernel.scope_of(replace_where(body, change))


def around_marks(body: Body, scope: Scope) -> tuple[Body, dict[str, str], Body]:
    """What each thread does by itself, the operators of the variables that are then reduced, and what follows."""
    end = max((at + 1 for at, statement in enumerate(body) if as_reduced(statement)), default=0)
    work, marks = list[Stmt](), dict[str, str]()
    for statement in body[:end]:
        if mark := as_reduced(statement):
            marks[mark[0]] = mark[1]
        elif statement != BARRIER:
            work.append(statement)
            if names(statement) & marks.keys():
                raise Declined("one of its reductions waits for another")
    stores = [access for access in accesses(scope, tuple(work)) if access.kind != "read" and access.space != "local"]
    is_nested = sum(map(bool, map(as_reduced, find(body, Stmt)))) > len(marks) or BARRIER in find(tuple(work), Stmt)
    if not marks or is_nested or own_jumps(tuple(work)) or (stores and BARRIER in body[:end]):
        raise Declined("its threads do not just work by themselves and then reduce")
    return tuple(work), marks, tuple(statement for statement in body[end:] if statement != BARRIER)


@dataclass
class Marks:
    """The new variables of a body, and where its marks will stand."""

    taken: set[str]
    totals: dict[tuple[Source, str], str] = field(default_factory=dict)
    leaves: dict[Source, str] = field(default_factory=dict)
    own_slots: dict[object, Declare] = field(default_factory=dict)
    places: list[tuple[Stmt, Source]] = field(default_factory=list)  # that stand in for the taking of each source

    def total(self, part: Part) -> Expr:
        if (key := (part.source, part.op)) not in self.totals:
            self.totals[key] = claim(f"block_{WORDS[part.op]}", self.taken, (f"of_{part.source.variable}",))
        total: Expr = Name(self.totals[key])
        for constant in part.constants:
            total = combined(part.op, total, Cast(part.source.type, constant))
        return total

    def leaf(self, source: Source) -> Expr:
        if source not in self.leaves:
            self.leaves[source] = claim(f"{source.variable}_own", self.taken)
        return Name(self.leaves[source])

    def place(self, source: Source) -> Stmt:
        self.places.append((Evaluate(Name(f"$source{len(self.places)}")), source))
        return self.places[-1][0]

    def finished(self, body: Body) -> Body:
        """With the marks. A variable that is done with holds its own total."""
        sources = dict(self.places)

        def change(inner: Body) -> Body:
            for at in reversed(range(len(inner))):
                if not isinstance(inner[at], Evaluate) or (source := sources.get(inner[at])) is None:
                    continue
                variable, rest = Name(source.variable), without_unused(inner[at + 1 :])
                is_free = any(
                    isinstance(s, Declare) and s.name == variable.name and not s.type.qualifiers for s in inner
                )
                for op, total in [(op, total) for (own, op), total in self.totals.items() if own is source]:
                    first = next((at for at, each in enumerate(rest) if variable.name in names(each)), len(rest))
                    is_given = rest[first : first + 1] == (assign(variable, Name(total)),)
                    if is_free and (first == len(rest) or (is_given and total not in names(rest[first + 1 :]))):
                        renamed = rename(rest[:first] + rest[first + 1 :], {total: variable.name})
                        rest = (_mark(variable.name, op), *renamed)
                    else:
                        rest = (Declare(source.type, total, variable), _mark(total, op), *rest)
                kept = [Declare(source.type, self.leaves[source], variable)] if source in self.leaves else []
                inner = (*inner[:at], *kept, *rest)
            return inner

        return without_unused(map_bodies((*self.own_slots.values(), *body), change))

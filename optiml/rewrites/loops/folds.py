"""What the variables that a loop carries from trip to trip do, if lanes can each do a part of it."""

from collections.abc import Callable
from dataclasses import dataclass

from optiml.rewrites.loops.online_softmax import Running, as_running
from optiml.source.ctype import is_floating, is_number
from optiml.source.declined import Declined
from optiml.source.kernel import Counted, Kernel, Scope, accesses, as_update, carried_variables, may_share_buffer
from optiml.source.kernel.loops import as_selection
from optiml.source.kernel.operators import ROUNDING, WORDS, exchanged, identity, keeps_order
from optiml.source.kernel.statements import assign
from optiml.source.syntax import (
    Assign,
    Body,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Literal,
    Name,
    Node,
    Stmt,
    Type,
    Unary,
    While,
    number,
)
from optiml.source.trees import assigned, bodies, find, names, replace_where, uncommented, with_bodies

RESTARTS = "$restarts"


@dataclass(frozen=True)
class Fold:
    """A variable that the loop only folds values into."""

    variable: str
    op: str
    type: Type
    takes_nan: bool = False  # an extreme that a NaN replaces, as in `m = m > v ? m : v`


@dataclass(frozen=True)
class Scan:
    """A fold whose running value the loop also reads, or that some trips start afresh."""

    fold: Fold
    slice: Body  # the statements of a trip that the fold needs
    keeps_nan: bool = False  # an extreme that stays a NaN once it is one, as in `if (v > m) m = v`

    @property
    def restarts(self) -> bool:
        """Whether it is segmented. The slice then sets RESTARTS wherever it starts afresh."""
        return RESTARTS in names(self.slice)

    @property
    def neutral(self) -> Expr:
        """Adding +0 would change a -0 that a trip has set, and fmax with an infinity would change a NaN."""
        if is_floating(self.fold.type) and self.fold.op in ("max", "min") and not self.keeps_nan:
            return Name("NAN")
        keeps_sign = self.restarts and self.fold.op == "+" and is_floating(self.fold.type)
        return Unary("-", Literal("0.0f")) if keeps_sign else identity(self.fold.op, self.fold.type)


@dataclass(frozen=True)
class Choice:
    """`if (value > best) { best = value; where = j; }`: the first best trip wins, or with `>=` the last."""

    best: Fold
    payloads: tuple[tuple[str, Type], ...]
    first_wins: bool
    statement: If


@dataclass(frozen=True)
class Carried:
    folds: tuple[Fold, ...] = ()
    scans: tuple[Scan, ...] = ()
    choices: tuple[Choice, ...] = ()
    running: Running | None = None


def check_carried(loop: Counted, scope: Scope, kernel: Kernel) -> Carried:
    """Declines unless every variable that the loop changes is one of these kinds."""
    carried = carried_variables(loop)
    choices = [choice for s in find(loop.body, If) if (choice := _as_choice(s, loop.body, carried, scope))]
    left = carried - assigned(tuple(choice.statement for choice in choices))
    running = as_running(loop.body, left, scope)
    left -= {running.top, running.total} if running else set()
    folds, scans = [], []
    for variable in sorted(left):
        fold = _as_fold(variable, loop, scope)
        if is_floating(fold.type) and fold.op in ROUNDING and kernel.terms.precision == "exact":
            raise Declined(f"another order would change the last bits of `{variable}`", "precision")
        if variable in names(_with_changes(loop.body, variable, _value_of, lambda restart, _: (restart,))):
            scans.append(_as_scan(fold, loop, carried, scope, kernel))
        else:
            folds.append(fold)
    if running and kernel.terms.precision == "exact":
        raise Declined(f"another order would change the last bits of `{running.total}`", "precision")
    return Carried(tuple(folds), tuple(scans), tuple(choices), running)


_Edit = Callable[[Stmt, Expr], Body]  # of a statement, given its value


def _with_changes(body: Body, variable: str, of_update: _Edit, of_restart: _Edit) -> Body:
    """With other statements for those that fold a value into the variable, and those that give it a new one."""

    def change(node: Node) -> Body | None:
        if isinstance(node, Stmt) and (update := as_update(node)) and update.target == Name(variable):
            return of_update(node, update.value)
        match node:
            case Evaluate(Assign("=", target, value)) if target == Name(variable) and variable not in names(value):
                return of_restart(node, value)
        return None

    return replace_where(body, change)


def _value_of(_: Stmt, value: Expr) -> Body:
    return (Evaluate(value),)


def _as_fold(variable: str, loop: Counted, scope: Scope) -> Fold:
    own = _slice(loop.body, {variable})  # in which `if (v > m) { m = v; n++; }` is a maximum
    found = (as_update(statement) for statement in find(own, Stmt))
    updates = [update for update in found if update and update.target == Name(variable)]
    ops, type = {update.op for update in updates} or {"+"}, scope.type_of(Name(variable))
    others = assigned(_with_changes(own, variable, _value_of, _value_of))
    if len(ops) != 1 or not ops <= WORDS.keys() or variable in others or not is_number(type):
        raise Declined(
            f"`{variable}` passes from trip to trip, and is no sum, product, maximum or minimum", "dependence"
        )
    op = ops.pop()
    if type is None or not all(keeps_order(op, type, scope.type_of(update.value)) for update in updates):
        raise Declined(f"the updates of `{variable}` convert in a way that depends on their order", "dependence")
    return Fold(variable, op, type, is_floating(type) and any(update.on_nan == "value" for update in updates))


def _as_choice(statement: If, body: Body, carried: set[str], scope: Scope) -> Choice | None:
    chosen = as_selection(statement, scope)
    if chosen is None or len(chosen.values) < 2 or not chosen.values.keys() <= carried:
        return None
    rest = replace_where(body, lambda node: () if node is statement else None)
    if names((*chosen.values.values(), *chosen.other_tests)) & carried or names(rest) & chosen.values.keys():
        return None
    types = {name: scope.type_of(Name(name)) for name in chosen.values}
    known = {name: type for name, type in types.items() if type and is_number(type)}
    if len(known) < len(types):
        return None
    fold = Fold(chosen.best, "max" if chosen.op[0] == ">" else "min", known.pop(chosen.best))
    return Choice(fold, tuple(known.items()), len(chosen.op) == 1, statement)


def _as_scan(fold: Fold, loop: Counted, carried: set[str], scope: Scope, kernel: Kernel) -> Scan:
    needed = {fold.variable}
    while (more := names(part := _slice(loop.body, needed))) - needed:
        needed |= more
    depends = names(_with_changes(part, fold.variable, _value_of, _value_of))
    updates = [update for each in find(part, Stmt) if (update := as_update(each))]
    kinds = {(update.op, update.on_nan) for update in updates if update.target == Name(fold.variable)}
    if (
        fold.takes_nan
        or any(op != fold.op for op, _ in kinds)
        or (len(kinds) > 1 and is_floating(fold.type))
        or depends & carried
        or any(declare.dims for declare in find(part, Declare))
        or exchanged(fold.type) != fold.type
    ):
        raise Declined(f"what the loop folds into `{fold.variable}` depends on earlier trips", "dependence")
    own, whole = accesses(scope, part), accesses(scope, loop.body)
    nodes = {id(access.node) for access in own}
    for at, store in enumerate(whole):
        reads = [a for a in (whole if store.loops else whole[at:]) if id(a.node) in nodes]
        if store.kind != "read" and any(may_share_buffer(store, read, kernel.facts) for read in reads):
            raise Declined(f"what the loop folds into `{fold.variable}` passes through memory", "dependence")
    noting = assign(Name(RESTARTS), number(1))
    noted = _with_changes(part, fold.variable, lambda update, _: (update,), lambda own, _: (own, noting))
    return Scan(fold, noted, is_floating(fold.type) and (fold.op, "target") in kinds)


def _slice(body: Body, needed: set[str]) -> Body:
    """The statements that give the needed variables their values."""
    kept: list[Stmt] = []
    for statement in body:
        if isinstance(statement, If | For | While):
            inner = with_bodies(statement, lambda nested: _slice(nested, needed))
            if any(bodies(inner).values()) or assigned(inner) & needed:
                kept.append(inner)
        elif assigned(statement) & needed or (isinstance(statement, Declare) and statement.name in needed):
            kept.append(statement)
    return tuple(uncommented(statement) for statement in kept)

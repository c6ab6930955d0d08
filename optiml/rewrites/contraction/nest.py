"""A nest of loops read as what it folds into its accumulators, with its temporaries substituted."""

from dataclasses import dataclass, field, replace

from optiml.source.ctype import is_integer, is_pointer
from optiml.source.declined import Declined
from optiml.source.kernel import Counted, Scope, as_update, counted, negated
from optiml.source.syntax import (
    Assign,
    Block,
    Body,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Name,
    Node,
    Stmt,
    Type,
)
from optiml.source.trees import assigned, chain, declared_in, find, names, operands, stored_value, substitute, transform

_LARGEST_TERM = 2000  # in nodes
Values = dict[str, Expr | None]  # of the temporaries in scope; None before the first assignment


@dataclass(frozen=True)
class Term:
    """`if (guards) variable = variable op term`."""

    variable: str
    op: str
    term: Expr
    guards: tuple[Expr, ...] = ()
    on_nan: str = ""  # as in Update


@dataclass(frozen=True)
class Nest:
    loops: tuple[Counted, ...]  # outermost first
    indices: tuple[Declare, ...]  # the temporaries that keep their names: integers and pointers without loads
    folds: tuple[Term, ...]  # all in the innermost loop
    is_regrouped: bool  # a partial sum is gone, and any factor of it has moved into its terms


def read_nest(loop: For, scope: Scope, reorders: bool) -> Nest:
    reader = _Reader(scope, reorders, declared_in(loop))
    reader.loop(loop, {}, ())
    if not reader.folds:
        raise Declined("its loop accumulates nothing")
    nest = Nest(tuple(reader.loops), tuple(reader.indices), tuple(reader.folds), reader.is_regrouped)
    known = {*(loop.counter for loop in nest.loops), *(declare.name for declare in nest.indices)}
    used = names(tuple(part for fold in nest.folds for part in (fold.term, *fold.guards)))
    if unknown := sorted(used & ((reader.local - known) | {fold.variable for fold in nest.folds})):
        raise Declined(f"one trip of its loop uses the value of `{unknown[0]}` from another", "dependence")
    return nest


def converted(value: Expr, variable: str, scope: Scope) -> Expr:
    """The value as the variable would hold it."""
    type = scope.type_of(Name(variable))
    if type is None or type.pointers or type == scope.type_of(value):
        return value
    return Cast(Type(type.name), value)


def _without_partial_sum(body: Body, scope: Scope) -> Body:
    """`part = 0; for (...) part += t; sum += part * f;` as `for (...) sum += t * f;`."""
    outer = as_update(body[-1], scope) if len(body) > 2 and isinstance(body[-2], For) else None
    if outer is None or outer.op != "+":
        return body
    *ahead, inner, _ = body
    factors, type = operands(outer.value, "*"), scope.type_of(outer.target)
    parts = [
        d for d in ahead if isinstance(d, Declare) and factors.count(Name(d.name)) == 1 and d.name in scope.mutable
    ]
    if len(parts) != 1 or parts[0].value is None or scope.constant(parts[0].value) != 0:
        return body
    part = Name(parts[0].name)
    others = [factor for factor in factors if factor != part]
    # An infinite factor makes a NaN of a sum that guards or bounds leave empty, and nothing of skipped terms.
    loops = [counted(each, scope) for each in find(inner, For)]
    is_whole = not any(find(inner, If)) and all(each and scope.is_uniform((each.start, each.stop)) for each in loops)
    if any(scope.type_of(each) != type for each in factors) or (others and not is_whole):
        return body

    def change(node: Node) -> Stmt | None:
        update = as_update(node, scope) if isinstance(node, Evaluate) else None
        if update and (update.target, update.op, scope.type_of(update.value)) == (part, "+", type):
            return Evaluate(Assign("+=", outer.target, chain("*", [update.value, *others])))
        return None

    flat = transform(
        inner, lambda n: replace(n, body=_without_partial_sum(n.body, scope)) if isinstance(n, For) else None
    )
    new = (*(statement for statement in ahead if statement is not parts[0]), transform(flat, change))
    is_hidden = names(tuple(others)) & (assigned(inner) | declared_in(inner))
    return body if part.name in names(new) or is_hidden else new


@dataclass
class _Reader:
    scope: Scope
    reorders: bool
    local: set[str]
    loops: list[Counted] = field(default_factory=list)
    indices: list[Declare] = field(default_factory=list)
    folds: list[Term] = field(default_factory=list)
    own: set[str] = field(default_factory=set)  # declared by the trip that is being read
    finished: bool = False
    is_regrouped: bool = False

    def loop(self, statement: For, values: Values, guards: tuple[Expr, ...]) -> None:
        loop = counted(statement, self.scope)
        if loop is None:
            raise Declined("its loop is not a counted one", "loop")
        if self.folds:
            raise Declined("it accumulates at several depths of its loops")
        self.loops.append(loop)
        self.own = set()
        self.body(loop.body, dict(values), guards)
        self.finished = True

    def body(self, body: Body, values: Values, guards: tuple[Expr, ...]) -> None:
        flat = _without_partial_sum(body, self.scope) if self.reorders else body
        self.is_regrouped |= flat is not body
        for statement in flat:
            if self.finished:
                raise Declined("its loops are not perfectly nested")
            self.statement(statement, values, guards)

    def statement(self, statement: Stmt, values: Values, guards: tuple[Expr, ...]) -> None:
        update = as_update(statement, self.scope)
        if update and isinstance(update.target, Name) and update.target.name not in self.local:
            self.folds.append(
                Term(update.target.name, update.op, self.value(update.value, values), guards, update.on_nan)
            )
            return
        match statement:
            case Declare(_, name, value, ()):
                self.own.add(name)
                if self.is_index(statement, values):
                    self.indices.append(statement)
                else:
                    values[name] = value and converted(self.value(value, values), name, self.scope)
            case Evaluate(Assign(op, Name(name) as target, value)) if name in self.own:
                whole = stored_value(op, target, value)
                values[name] = converted(self.value(whole, values), name, self.scope)
            case If():
                self.branch(statement, values, guards)
            case For():
                self.loop(statement, values, guards)
            case Block(inner):
                self.body(inner, values, guards)
            case _:
                raise Declined("its loop does more than accumulate into variables")

    def branch(self, statement: If, values: Values, guards: tuple[Expr, ...]) -> None:
        test, then, otherwise = self.value(statement.test, values), dict(values), dict(values)
        self.body(statement.then, then, (*guards, *operands(test, "&&")))
        self.body(statement.otherwise, otherwise, (*guards, *operands(negated(test, self.scope.typer), "&&")))
        for name in values:
            a, b = then[name], otherwise[name]
            values[name] = a if a == b else a and b and Conditional(test, a, b)

    def is_index(self, declare: Declare, values: Values) -> bool:
        type = self.scope.type_of(Name(declare.name))
        is_fixed = declare.name in self.scope.definitions and names(declare.value).isdisjoint(values)
        is_new = declare not in self.indices
        return is_fixed and is_new and (is_integer(type) or is_pointer(type)) and self.scope.is_pure(declare.value)

    def value(self, expr: Expr, values: Values) -> Expr:
        if not self.scope.is_pure(expr, loads=True):
            raise Declined("an expression in its loop has side effects")
        whole = substitute(expr, {name: value for name, value in values.items() if value})
        if len(find(whole, Expr)) > _LARGEST_TERM:
            raise Declined("its loop computes too much for a tile", "resources")
        return whole

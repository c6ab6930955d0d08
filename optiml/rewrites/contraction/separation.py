"""Splitting a term into the parts that a tile's rows share, those that its columns share, and their combination."""

from dataclasses import dataclass, field, replace
from typing import Literal as OneOf

from optiml.rewrites.arithmetic.float_ranges import least
from optiml.rewrites.contraction.nest import Term
from optiml.rewrites.contraction.tile_axes import inputs
from optiml.source.ctype import is_floating, is_number, is_unsigned
from optiml.source.declined import Declined
from optiml.source.kernel import Access, Scope, accesses
from optiml.source.kernel.operators import identity
from optiml.source.printer import show
from optiml.source.syntax import Binary, Call, Cast, Conditional, Evaluate, Expr, Literal, Name, Type, Unary, number
from optiml.source.trees import chain, find, is_choice, names, operands, rebuild, replace_where

Side = OneOf["row", "column"]


@dataclass(frozen=True)
class Operand:
    """A value for each step of the loop and each row, or each column."""

    name: str  # stands for it in the terms
    side: Side
    value: Expr
    type: Type


def loads_of(expr: Expr, scope: Scope) -> list[Access]:
    return accesses(scope, (Evaluate(expr),))


def neutral(op: str, type: Type) -> Expr:
    """The identity; for a float extreme a NaN, which fmin and fmax drop and which thus tells that all terms were."""
    return Name("NAN") if op in ("min", "max") and is_floating(type) else identity(op, type)


@dataclass
class Separator:
    """Collects the operands of the folds that it is given."""

    scope: Scope
    rows: frozenset[str]
    columns: frozenset[str]
    steps: frozenset[str]  # the counters of the loops
    inner: frozenset[str]  # the other variables that exist only inside the loops
    reorders: bool
    operands: list[Operand] = field(default_factory=list)
    is_regrouped: bool = False  # so that an infinity may meet a zero, or a product overflow, where it did not

    def fold(self, fold: Term, alone: bool) -> tuple[Expr, Expr | None]:
        """Its term over operands and, if it is `alone` in changing its variable, a factor for the whole sum."""
        type = self.scope.type_of(fold.term)
        if type is None:
            raise Declined(f"the type of `{show(fold.term)}` is not known")
        if fold.op == "+" and self.reorders and (product := self.product(fold, type, alone)):
            return product
        if not fold.guards:
            return self.separated(fold.term), None
        return self.separated(
            Conditional(chain("&&", fold.guards), fold.term, Cast(type, neutral(fold.op, type)))
        ), None

    def sides(self, expr: Expr) -> set[Side]:
        found = inputs(self.scope, expr)
        axes: dict[Side, frozenset[str]] = {"row": self.rows, "column": self.columns}
        return {side for side in axes if found & axes[side]}

    def moves(self, expr: Expr) -> bool:
        return bool(inputs(self.scope, expr) & self.steps or names(expr) & self.inner)

    def product(self, fold: Term, type: Type, alone: bool) -> tuple[Expr, Expr | None] | None:
        """One operand for each side's factors. A guard makes those that it may protect zero."""
        factors = self.factors(fold.term, type)
        wraps = is_unsigned(type) and type != self.scope.type_of(Name(fold.variable))  # sooner than the sum does
        may_scale = alone and not wraps
        fixed = [f for f in factors if may_scale and not self.moves(f) and (not fold.guards or self.scope.is_pure(f))]
        factors = [factor for factor in factors if factor not in fixed]
        if any(len(self.sides(part)) > 1 for part in (*factors, *fold.guards)):
            return None
        columns = [factor for factor in factors if self.sides(factor) == {"column"}]
        groups: dict[Side, list[Expr]] = {"row": [f for f in factors if f not in columns], "column": columns}
        if not all(groups.values()):
            return None
        self.is_regrouped |= is_floating(type) and bool(fold.guards or names(tuple(fixed)) or len(factors) > 2)
        parts = []
        for side, (first, *others) in groups.items():
            value = chain("*", [self.scope.converted(first, type), *others])
            if guards := [guard for guard in fold.guards if self.sides(guard) <= {side}]:
                value = Conditional(chain("&&", guards), value, Cast(type, number(0)))
            parts.append(self.operand(side, value))
        if fixed and self.scope.type_of(fixed[0]) != type:
            fixed[0] = Cast(type, fixed[0])
        return chain("*", parts), chain("*", fixed) if fixed else None

    def factors(self, expr: Expr, type: Type) -> list[Expr]:
        if self.scope.type_of(expr) != type:
            return [expr]
        match expr:
            case Binary("*", left, right):
                return self.factors(left, type) + self.factors(right, type)
            case Unary("-", operand):
                return [number(-1), *self.factors(operand, type)]
            case Call("exp" | "expf" | "std::exp", (power,)) if len(self.sides(power)) > 1:
                if parts := self.addends(power):
                    self.is_regrouped = True
                    return [replace(expr, arguments=(part,)) for part in parts]
        return [expr]

    def addends(self, power: Expr) -> list[Expr]:
        """Of a sum of squares times a shared factor, as in a Gaussian. They have one sign, so none can cancel."""
        match power:
            case Binary("+") if all(least(each, self.scope) is not None for each in operands(power, "+")):
                return operands(power, "+")
            case Unary("-", inner) | Cast(_, inner) if is_floating(self.scope.type_of(power)):
                return [replace(power, operand=each) for each in self.addends(inner)]
            case Binary("*" | "/", left, right) if not self.sides(right):
                return [replace(power, left=each) for each in self.addends(left)]
            case Binary("*", left, right) if not self.sides(left):
                return [replace(power, right=each) for each in self.addends(right)]
        return []

    def separated(self, expr: Expr) -> Expr:
        sides = self.sides(expr)
        if not sides and not self.moves(expr):
            return expr
        if len(sides) < 2:
            return self.operand(sides.pop() if sides else "row", expr)
        if isinstance(expr, Name) or any(load.node is expr for load in loads_of(expr, self.scope)):
            raise Declined(f"`{show(expr)}` differs between rows and between columns, so a tile cannot share it")
        self.check_loads_are_unprotected(expr)
        return rebuild(expr, self.separated)

    def check_loads_are_unprotected(self, expr: Expr) -> None:
        """Operands are loaded whatever a condition says, so it may look at data and must not bound an index."""
        loads = loads_of(expr, self.scope)
        nodes = [load.node for load in loads]
        for load in loads if is_choice(expr) else ():
            tests = replace_where(load.conditions, lambda node: number(0) if node in nodes else None)
            is_indirect = load.index is None or load.index.has_loads
            if tests and (is_indirect or inputs(self.scope, tests) & (self.rows | self.columns | self.steps)):
                raise Declined(f"`{show(load.node)}` is only read under a condition that a tile cannot share")

    def operand(self, side: Side, value: Expr) -> Expr:
        known = next((operand for operand in self.operands if operand.value == value), None)
        if known is None:
            type = self.scope.type_of(value)
            if type is None or not is_number(type):
                raise Declined(f"`{show(value)}` is not a plain number")
            count = sum(operand.side == side for operand in self.operands)
            known = Operand(f"${'a' if side == 'row' else 'b'}{count + 1 if count else ''}", side, value, type)
            self.operands.append(known)
        return Name(known.name)


def is_zero(expr: Expr) -> bool:
    """A zero of any type, however it is converted."""
    literals = find(expr, Literal)
    conversions = all("2" in call.function and call.function.startswith("__") for call in find(expr, Call))
    plain = not names(expr) and not find(expr, Binary) and not find(expr, Unary) and conversions
    return plain and len(literals) == 1 and not literals[0].text.rstrip("fFuUlL").strip("0.")

"""Integer expressions as polynomials, in which two spellings of one index compare equal."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from optiml.source.printer import show, show_operand
from optiml.source.syntax import Binary, Cast, Expr, Literal, Name, Type, Unary, number
from optiml.source.trees import chain, has_loads, names

LONG = Type("long long")


class Atom(str):
    """A factor that is no polynomial: a variable, a quotient, a remainder, a load.

    It compares as the text of its `canonical` spelling, and prints as `expr`, which keeps the author's conversions.
    """

    expr: Expr
    names: frozenset[str]

    def __new__(cls, expr: Expr, canonical: Expr | None = None) -> "Atom":
        atom = super().__new__(cls, show_operand(canonical or expr))
        atom.expr, atom.names = expr, frozenset(names(expr))
        return atom


Monomial = tuple[Atom, ...]


@dataclass(frozen=True)
class Poly:
    """A sum of products. Integers mix in freely: `2 * Poly.of("i") + 1`. It is exact, and never overflows."""

    terms: tuple[tuple[Monomial, int], ...] = ()  # highest degree first
    wide: bool = field(default=False, compare=False)  # it came from arithmetic that an int may not hold

    @staticmethod
    def of_atom(atom: Atom) -> "Poly":
        return Poly((((atom,), 1),))

    def widened(self, wide: bool = True) -> "Poly":
        """It, and all that is computed from it, prints as 64-bit arithmetic."""
        return replace(self, wide=True) if wide and not self.wide else self

    @staticmethod
    def of(value: "Poly | int | str | Expr") -> "Poly":
        """A constant, a variable by name, or an expression as one atom. Scope.form takes an expression apart."""
        if isinstance(value, Poly):
            return value
        if isinstance(value, int):
            return _sum([((), value)])
        return Poly.of_atom(Atom(Name(value) if isinstance(value, str) else value))

    def __add__(self, other: "Poly | int") -> "Poly":
        other = Poly.of(other)
        return _sum([*self.terms, *other.terms], self.wide or other.wide)

    def __mul__(self, other: "Poly | int") -> "Poly":
        other = Poly.of(other)
        products = ((tuple(sorted(a + b)), x * y) for a, x in self.terms for b, y in other.terms)
        return _sum(products, self.wide or other.wide)

    def __neg__(self) -> "Poly":
        return self * -1

    def __sub__(self, other: "Poly | int") -> "Poly":
        return self + -Poly.of(other)

    def __rsub__(self, other: int) -> "Poly":
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __str__(self) -> str:
        return show(self.narrow_expr())

    @property
    def constant(self) -> int | None:
        """Its value, if it has no variables."""
        return None if self.atoms else self.offset

    @property
    def offset(self) -> int:
        return next((factor for monomial, factor in self.terms if not monomial), 0)

    @property
    def atoms(self) -> list[Atom]:
        return list(dict.fromkeys(atom for monomial, _ in self.terms for atom in monomial))

    @property
    def names(self) -> frozenset[str]:
        """Every variable in it, those inside atoms included."""
        return frozenset(name for atom in self.atoms for name in atom.names)

    @property
    def subtracts(self) -> bool:
        return any(factor < 0 for _, factor in self.terms)

    @property
    def has_loads(self) -> bool:
        return any(has_loads(atom.expr) for atom in self.atoms)

    def coefficient(self, name: str) -> "Poly | None":
        """By how much it grows when the variable grows by one, or None if it is not linear in the variable."""
        found = []
        for monomial, factor in self.terms:
            uses = [atom for atom in monomial if name in atom.names]
            if uses and uses != [name]:
                return None
            found += [(tuple(atom for atom in monomial if atom != name), factor)] * len(uses)
        return _sum(found, self.wide)

    def without(self, *variables: str) -> "Poly":
        """The terms that mention none of the variables."""
        return _sum(
            (term for term in self.terms if all(atom.names.isdisjoint(variables) for atom in term[0])), self.wide
        )

    def at(self, values: Mapping[str, "Poly | int"]) -> "Poly | None":
        """With values for variables, or None if one of them stands inside an atom."""
        if any(atom not in values and not atom.names.isdisjoint(values) for atom in self.atoms):
            return None
        products = (
            math.prod((values.get(atom, Poly.of_atom(atom)) for atom in monomial), start=Poly.of(factor))
            for monomial, factor in self.terms
        )
        return Poly.of(sum(products, Poly(wide=self.wide)))

    def strides(self, is_fixed: Callable[["Poly"], bool]) -> dict[Monomial, "Poly"]:
        """The fixed factor of each product of the other atoms: `i * n + 2 * i + m` has n + 2 for i, and m for none."""
        found: dict[Monomial, Poly] = {}
        for monomial, factor in self.terms:
            moving = tuple(atom for atom in monomial if not is_fixed(Poly.of(atom.expr)))
            fixed = tuple(atom for atom in monomial if atom not in moving)
            found[moving] = found.get(moving, ZERO) + Poly(((fixed, factor),), self.wide)
        return found

    def divided(self, divisor: "Poly | int") -> "Poly | None":
        """The quotient, if the division leaves no remainder whatever the variables are."""
        divisor = Poly.of(divisor)
        if not divisor.terms:
            return None
        (lead, lead_factor), quotient, rest = divisor.terms[0], Poly(wide=self.wide), self
        while rest.terms:
            monomial, factor = rest.terms[0]
            if factor % lead_factor or Counter(lead) - Counter(monomial):
                return None
            step = _sum([(tuple(sorted((Counter(monomial) - Counter(lead)).elements())), factor // lead_factor)])
            quotient, rest = quotient + step, rest - step * divisor
        return quotient

    def expr(self, wide: bool = False) -> Expr:
        """As C, with common factors taken out. If it is wide, or with `wide`, it is computed in 64 bits."""
        return self._expr(wide or self.wide)

    def narrow_expr(self) -> Expr:
        """In the types of its variables: to compare or to show, or where it is known to fit."""
        return self._expr(wide=False)

    def _expr(self, wide: bool) -> Expr:
        factors = {atom for monomial, _ in self.terms if len(monomial) > 1 for atom in monomial}
        uses = Counter(atom for monomial, _ in self.terms for atom in factors.intersection(monomial))
        if not uses or max(uses.values()) < 2:
            return _summed([(factor, [atom.expr for atom in monomial]) for monomial, factor in self.terms], wide)
        atom = min(uses, key=lambda atom: (-uses[atom], atom))
        common = Poly.of_atom(atom)
        rest = _sum(term for term in self.terms if atom not in term[0])
        cofactor = (self - rest).divided(common) or Poly()
        if (addend := rest.divided(cofactor)) is not None:
            return _summed([(1, [cofactor._expr(wide), (common + addend)._expr(wide)])], wide)
        product, tail = _summed([(1, [cofactor._expr(wide), atom.expr])], wide), rest._expr(wide)
        return appended(product, tail)


def _summed(products: list[tuple[int, list[Expr]]], wide: bool) -> Expr:
    result: Expr | None = None
    leader = next((at for at, (factor, _) in enumerate(products) if factor > 0), 0)
    for factor, parts in products[leader : leader + 1] + products[:leader] + products[leader + 1 :]:
        parts = [number(abs(factor)), *parts] if abs(factor) != 1 or not parts else list(parts)
        starts_a_sum = result is None and (len(products) > 1 or factor < 0)
        if wide and (len(parts) > 1 or starts_a_sum):
            parts[0] = _long(parts[0])
        product = chain("*", parts)
        if result is None:
            result = product if factor > 0 else Unary("-", product)
        else:
            result = Binary("+" if factor > 0 else "-", result, product)
    return result or number(0)


def _long(expr: Expr) -> Expr:
    if isinstance(expr, Literal) and expr.text.isdigit():
        return Literal(f"{expr.text}LL")
    first = expr
    while isinstance(first, Binary) and first.op in "+-*/":
        first = first.left
    is_long = first.type == LONG if isinstance(first, Cast) else isinstance(first, Literal) and "LL" in first.text
    return expr if is_long else Cast(LONG, expr)


def appended(head: Expr, tail: Expr) -> Expr:
    """`head + tail` without parentheses around the tail."""
    if isinstance(tail, Binary) and tail.op in "+-":
        return Binary(tail.op, appended(head, tail.left), tail.right)
    return Binary("-", head, tail.operand) if isinstance(tail, Unary) and tail.op == "-" else Binary("+", head, tail)


def _sum(terms: Iterable[tuple[Monomial, int]], wide: bool = False) -> Poly:
    total: dict[Monomial, int] = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    return Poly(tuple(sorted(((m, f) for m, f in total.items() if f), key=lambda term: (-len(term[0]), term[0]))), wide)


ZERO, ONE = Poly(), Poly.of(1)


def ceil_div(count: Poly | Expr, size: int) -> Expr:
    """`(count + size - 1) / size`, for a count that is not negative. The sum cannot overflow if it is wide."""
    if size == 1:
        return count.expr() if isinstance(count, Poly) else count
    if isinstance(count, Poly) and count.constant is not None:
        return number(-(-count.constant // size))
    if isinstance(count, Poly) and len(count.terms[0][0]) == 1:
        return Binary("/", (count + (size - 1)).expr(), number(size))
    return Binary("/", Binary("+", count.expr() if isinstance(count, Poly) else count, number(size - 1)), number(size))

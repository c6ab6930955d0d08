"""Integer expressions as polynomials, in which two spellings of one index compare equal."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from optiml.source.printer import show, show_operand
from optiml.source.syntax import Binary, Cast, Expr, Name, Type, Unary, number
from optiml.source.trees import chain, find, has_loads, names


class Atom(str):
    """A factor that is no polynomial: a variable, a quotient, a remainder, a load. It compares as its text."""

    expr: Expr
    names: frozenset[str]

    def __new__(cls, expr: Expr) -> "Atom":
        atom = super().__new__(cls, show_operand(expr))
        atom.expr, atom.names = expr, frozenset(names(expr))
        return atom


Monomial = tuple[Atom, ...]


@dataclass(frozen=True)
class Poly:
    """A sum of products. Integers mix in freely: `2 * Poly.of("i") + 1`. Overflow and signedness are ignored."""

    terms: tuple[tuple[Monomial, int], ...] = ()  # highest degree first

    @staticmethod
    def of(value: "Poly | int | str | Expr") -> "Poly":
        """A constant, a variable by name, or an expression as one atom. Scope.form takes an expression apart."""
        if isinstance(value, Poly):
            return value
        if isinstance(value, int):
            return _sum([((), value)])
        return Poly((((Atom(Name(value) if isinstance(value, str) else value),), 1),))

    def __add__(self, other: "Poly | int") -> "Poly":
        return _sum([*self.terms, *Poly.of(other).terms])

    def __mul__(self, other: "Poly | int") -> "Poly":
        return _sum((tuple(sorted(a + b)), x * y) for a, x in self.terms for b, y in Poly.of(other).terms)

    def __neg__(self) -> "Poly":
        return self * -1

    def __sub__(self, other: "Poly | int") -> "Poly":
        return self + -Poly.of(other)

    def __rsub__(self, other: int) -> "Poly":
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__

    def __str__(self) -> str:
        return show(self.expr())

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
        return _sum(found)

    def without(self, *variables: str) -> "Poly":
        """The terms that mention none of the variables."""
        return _sum(term for term in self.terms if all(atom.names.isdisjoint(variables) for atom in term[0]))

    def at(self, values: Mapping[str, "Poly | int"]) -> "Poly | None":
        """With values for variables, or None if one of them stands inside an atom."""
        if any(atom not in values and not atom.names.isdisjoint(values) for atom in self.atoms):
            return None
        products = (
            math.prod((values.get(atom, Poly((((atom,), 1),))) for atom in monomial), start=Poly.of(factor))
            for monomial, factor in self.terms
        )
        return Poly.of(sum(products, Poly()))

    def strides(self, is_fixed: Callable[["Poly"], bool]) -> dict[Monomial, "Poly"]:
        """The fixed factor of each product of the other atoms: `i * n + 2 * i + m` has n + 2 for i, and m for none."""
        found: dict[Monomial, Poly] = {}
        for monomial, factor in self.terms:
            moving = tuple(atom for atom in monomial if not is_fixed(Poly.of(atom.expr)))
            fixed = tuple(atom for atom in monomial if atom not in moving)
            found[moving] = found.get(moving, ZERO) + Poly(((fixed, factor),))
        return found

    def divided(self, divisor: "Poly | int") -> "Poly | None":
        """The quotient, if the division leaves no remainder whatever the variables are."""
        divisor = Poly.of(divisor)
        if not divisor.terms:
            return None
        (lead, lead_factor), quotient, rest = divisor.terms[0], Poly(), self
        while rest.terms:
            monomial, factor = rest.terms[0]
            if factor % lead_factor or Counter(lead) - Counter(monomial):
                return None
            step = _sum([(tuple(sorted((Counter(monomial) - Counter(lead)).elements())), factor // lead_factor)])
            quotient, rest = quotient + step, rest - step * divisor
        return quotient

    def expr(self, wide: bool = False) -> Expr:
        """As C, with common factors taken out. With `wide`, every product is computed in 64 bits."""
        factors = {atom for monomial, _ in self.terms if len(monomial) > 1 for atom in monomial}
        uses = Counter(atom for monomial, _ in self.terms for atom in factors.intersection(monomial))
        if not uses or max(uses.values()) < 2:
            return _summed([(factor, [atom.expr for atom in monomial]) for monomial, factor in self.terms], wide)
        atom = min(uses, key=lambda atom: (-uses[atom], atom))
        common = Poly((((atom,), 1),))
        rest = _sum(term for term in self.terms if atom not in term[0])
        cofactor = (self - rest).divided(common) or Poly()
        if (addend := rest.divided(cofactor)) is not None:
            return _summed([(1, [cofactor.expr(wide), (common + addend).expr(wide)])], wide)
        product, tail = _summed([(1, [cofactor.expr(wide), atom.expr])], wide), rest.expr(wide)
        return appended(product, tail)


def _summed(products: list[tuple[int, list[Expr]]], wide: bool) -> Expr:
    result: Expr | None = None
    leader = next((at for at, (factor, _) in enumerate(products) if factor > 0), 0)
    for factor, parts in products[leader : leader + 1] + products[:leader] + products[leader + 1 :]:
        parts = [number(abs(factor))] * (abs(factor) != 1 or not parts) + parts
        if wide and len(parts) > 1 and not find(parts[0], Cast):
            parts[0] = Cast(Type("long long"), parts[0])
        product = chain("*", parts)
        if result is None:
            result = product if factor > 0 else Unary("-", product)
        else:
            result = Binary("+" if factor > 0 else "-", result, product)
    return result or number(0)


def appended(head: Expr, tail: Expr) -> Expr:
    """`head + tail` without parentheses around the tail."""
    if isinstance(tail, Binary) and tail.op in "+-":
        return Binary(tail.op, appended(head, tail.left), tail.right)
    return Binary("-", head, tail.operand) if isinstance(tail, Unary) and tail.op == "-" else Binary("+", head, tail)


def _sum(terms: Iterable[tuple[Monomial, int]]) -> Poly:
    total: dict[Monomial, int] = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    return Poly(tuple(sorted(((m, f) for m, f in total.items() if f), key=lambda term: (-len(term[0]), term[0]))))


ZERO, ONE = Poly(), Poly.of(1)


def without_implied(multiples: Iterable[tuple[Poly, int]]) -> list[tuple[Poly, int]]:
    """Of sizes that must each be a multiple of a number, those for which that does not follow from another."""
    wanted = dict.fromkeys(multiples)

    def is_implied(size: Poly, width: int) -> bool:
        others = [other for other in wanted if other != (size, width) and other[0] != -size]
        return any(size.divided(part) is not None and multiple % width == 0 for part, multiple in others)

    return [pair for pair in wanted if not is_implied(*pair)]


def ceil_div(count: Poly | Expr, size: int) -> Expr:
    """`(count + size - 1) / size`, for a count that is not negative."""
    if size == 1:
        return count.expr() if isinstance(count, Poly) else count
    if isinstance(count, Poly) and count.constant is not None:
        return number(-(-count.constant // size))
    if isinstance(count, Poly) and len(count.terms[0][0]) == 1:
        return Binary("/", (count + (size - 1)).expr(), number(size))
    return Binary("/", Binary("+", count.expr() if isinstance(count, Poly) else count, number(size - 1)), number(size))

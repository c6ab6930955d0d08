"""Proving that a test of integers follows from others.

Arithmetic is taken as it was meant: nothing overflows, wraps or rounds. Each product, quotient and choice is an unknown
with the cases that define it, and Fourier and Motzkin's elimination refutes each case. Whatever else an expression
holds is an unknown of which nothing is known, so a proof may be missed, but none is wrong.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from optiml.source.ctype import is_integer, literal_type, size_of, standard_name
from optiml.source.evaluate import evaluate
from optiml.source.kernel.poly import Monomial, Poly
from optiml.source.syntax import (
    COMPARISONS,
    Binary,
    Call,
    Cast,
    Conditional,
    Expr,
    Index,
    Literal,
    Member,
    Name,
    Type,
    Unary,
    number,
)
from optiml.source.trees import children, conjuncts, dotted, names, uncast

_MOST_CASES, _MOST_ROWS = 600, 200

Case = list["Poly | Choice"]  # all hold; a form holds where it is not negative
Choice = tuple[Case, ...]  # one holds
Factors = tuple[tuple[Monomial, int], ...]  # of a form, without its constant


@functools.lru_cache(maxsize=1024)
def follows(goal: Expr, known: tuple[Expr, ...], floats: frozenset[str]) -> bool:
    """All variables are integers, but for `floats`."""
    problem, wanted, left = _Problem(floats), names(goal), conjuncts(known)
    case = problem.case(goal, holds=False)
    while related := [test for test in left if names(test) & wanted]:
        case += [part for test in related for part in problem.case(test, holds=True)]
        wanted, left = wanted | names(tuple(related)), [test for test in left if test not in related]
    cases = _cases([], case + problem.definitions)
    return not any(found or count == _MOST_CASES for count, found in enumerate(cases))


def _cases(forms: list[Poly], pending: Case) -> Iterator[bool]:
    """For each case that is looked at, whether it is complete and has not been refuted."""
    forms = forms + [part for part in pending if isinstance(part, Poly)]
    choices = [part for part in pending if not isinstance(part, Poly)]
    is_open = not _contradict(forms)
    yield is_open and not choices
    for case in choices[0] if is_open and choices else ():
        yield from _cases(forms, [*case, *choices[1:]])


def _contradict(forms: list[Poly]) -> bool:
    rows = _tightest((dict(form.terms) for form in forms), {})
    while rows.get((), 0) >= 0 and len(rows) <= _MOST_ROWS:
        signs = Counter((unknown, factor > 0) for factors in rows for unknown, factor in factors)
        if not signs:
            break
        unknown = min((each for each, _ in signs), key=lambda each: signs[each, True] * signs[each, False])
        using = [dict(factors) | {(): rows.pop(factors)} for factors in list(rows) if unknown in dict(factors)]
        pairs = [(a, b) for a in using for b in using if a[unknown] > 0 > b[unknown]]
        sums = ({key: b.get(key, 0) * a[unknown] - a.get(key, 0) * b[unknown] for key in a | b} for a, b in pairs)
        rows = _tightest(sums, rows)
    return rows.get((), 0) < 0


def _tightest(new: Iterable[dict[Monomial, int]], rows: dict[Factors, int]) -> dict[Factors, int]:
    """The least constant for each set of factors. The unknowns are whole, so a constant rounds down."""
    for row in new:
        constant, common = row.pop((), 0), math.gcd(*row.values()) or 1
        factors = tuple(sorted((unknown, factor // common) for unknown, factor in row.items() if factor))
        rows[factors] = min(constant // common, rows.get(factors, constant // common))
    return rows


def _equal(a: Poly, b: Poly | int) -> Case:
    return [a - b, b - a]


@dataclass
class _Problem:
    floats: frozenset[str]
    definitions: Case = field(default_factory=list)

    def case(self, test: Expr, holds: bool) -> Case:
        match test:
            case Unary("!", operand):
                return self.case(operand, not holds)
            case Binary("&&" | "||" as op, left, right):
                first, second = self.case(left, holds), self.case(right, holds)
                return first + second if (op == "&&") == holds else [(first, second)]
            case Binary(op, left, right) if op in COMPARISONS and self.is_whole(left) and self.is_whole(right):
                apart = self.form(right) - self.form(left)
            case _:
                op, apart = "!=", self.form(test) if self.is_whole(test) else Poly.of(test)
        if op in ("==", "!="):
            return _equal(apart, 0) if (op == "==") == holds else [([apart - 1], [-apart - 1])]
        slack = (apart if op[0] == "<" else -apart) - int(op in "<>")
        return [slack if holds else -slack - 1]

    def is_whole(self, expr: Expr) -> bool:
        match expr:
            case Cast(type):
                return is_integer(Type(standard_name(type.name)))
            case Literal(text):
                return is_integer(literal_type(text))
            case Name() | Member():
                return dotted(expr) not in self.floats
            case Index() | Unary("*"):
                return False
            case Call(function) if function.rpartition("::")[2] not in ("min", "max", "sizeof"):
                return False
        return all(self.is_whole(part) for part in children(expr) if isinstance(part, Expr))

    def form(self, expr: Expr) -> Poly:
        if isinstance(value := evaluate(expr), int):
            return Poly.of(value)
        match expr:
            case Cast(type, inner) if (size_of(Type(standard_name(type.name))) or 0) >= 4:
                if whole := inner if self.is_whole(inner) else self.rounded_up(inner):
                    return self.form(whole)
            case Unary("-", operand):
                return -self.form(operand)
            case Binary("+" | "-" as op, left, right):
                return self.form(left) + self.form(right) * (1 if op == "+" else -1)
            case Binary("*", left, right):
                return self.product(self.form(left), self.form(right))
            case Binary("/", left, right):
                return self.quotient(self.form(left), self.form(right))
            case Binary("%", left, right):
                return self.form(Binary("-", left, Binary("*", right, Binary("/", left, right))))
            case Binary("<<", left, right) if isinstance(bits := evaluate(right), int):
                return self.form(left) * 2**bits
            case Binary(">>", left, right) if isinstance(bits := evaluate(right), int):
                rest = self.form(left) - Poly.of(expr) * 2**bits
                self.define(rest, 2**bits - 1 - rest)
            case Call(function, (a, b)) if (name := function.rpartition("::")[2]) in ("min", "max"):
                return self.form(Conditional(Binary("<" if name == "min" else ">", a, b), a, b))
            case Binary(op) | Unary(op) if op in (*COMPARISONS, "&&", "||", "!"):
                return self.form(Conditional(expr, number(1), number(0)))
            case Conditional(test, then, otherwise):
                sides = ((True, then), (False, otherwise))
                self.define(tuple(self.case(test, holds) + _equal(Poly.of(expr), self.form(x)) for holds, x in sides))
        return Poly.of(expr)

    def define(self, *parts: "Poly | Choice") -> None:
        self.definitions += [part for part in parts if part not in self.definitions]

    def product(self, a: Poly, b: Poly) -> Poly:
        for monomial, _ in (a * b).terms:
            while len(monomial) > 1:
                whole, x, y = (Poly(((part, 1),)) for part in (monomial, monomial[:1], monomial[1:]))
                is_zero = [*_equal(whole, 0), (_equal(x, 0), _equal(y, 0))]
                self.define(([x - 1, y - 1, whole - x - y + 1], is_zero, [-x - 1], [-y - 1]))
                monomial = monomial[1:]
        return a * b

    def quotient(self, top: Poly, bottom: Poly) -> Poly:
        """It rounds towards zero."""
        if exact := top.divided(bottom):
            return exact
        quotient = Poly.of(Binary("/", top.narrow_expr(), bottom.narrow_expr()))
        rest = top - self.product(bottom, quotient)
        signs: Choice = ([top, quotient, rest], [-top - 1, -quotient, -rest])
        near: Case = [bottom - 1 - rest, bottom - 1 + rest, signs]
        self.define(*(near if (bottom.constant or 0) > 0 else [([bottom - 1, *near], [-bottom])]))
        return quotient

    def rounded_up(self, expr: Expr) -> Expr | None:
        """`ceil(n / 256.0)` in integers."""

        def whole(side: Expr) -> Expr:
            value = evaluate(side)
            return number(int(value)) if value is not None and value % 1 == 0 else uncast(side)

        match uncast(expr):
            case Call("ceil" | "ceilf" | "std::ceil", (argument,)) if not self.is_whole(argument):
                match argument.operand if isinstance(argument, Cast) else argument:
                    case Binary("/", top, bottom) as quotient if not self.is_whole(quotient):
                        count, size = whole(top), whole(bottom)
                        ceiling = Binary("/", Binary("+", count, Binary("-", size, number(1))), size)
                        return ceiling if self.is_whole(ceiling) else None
        return None

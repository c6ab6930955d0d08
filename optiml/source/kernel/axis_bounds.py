"""Reading a kernel's guards as the bounds of its numberings."""

from dataclasses import dataclass

from optiml.source.ctype import is_integer, is_unsigned, size_of
from optiml.source.kernel.comparisons import in_order
from optiml.source.kernel.kernel import Kernel
from optiml.source.kernel.loops import MIRRORED
from optiml.source.kernel.numberings import Numbering
from optiml.source.kernel.poly import ZERO, Poly
from optiml.source.kernel.scope import Scope
from optiml.source.kernel.tidy import negated
from optiml.source.syntax import BUILTINS, Binary, Expr, Name, Unary, number
from optiml.source.trees import operands


@dataclass
class Bounds:
    kernel: Kernel
    scope: Scope
    single: dict[str, Expr]  # the hardware indices that are always zero
    numberings: list[Numbering]

    def offset(self, expr: Expr, numbering: Numbering) -> Poly | None:
        """How far the expression is from the numbering, if that is the same for all threads."""
        if not is_integer(type := self.scope.type_of(expr)) or (size_of(type) or 0) < 4:
            return None
        apart = self.scope.form(expr) - numbering.form
        apart = apart.without(*self.single) if apart.at(dict.fromkeys(self.single, 0)) is not None else apart
        return apart if self.scope.is_uniform(apart) and not apart.names & BUILTINS else None

    def conjuncts(self, test: Expr) -> list[Expr]:
        if isinstance(test, Unary) and test.op == "!" and (plain := negated(test.operand, self.scope.typer)) != test:
            return self.conjuncts(plain)
        if isinstance(test, Name) and isinstance(value := self.scope.definitions.get(test.name), Binary):
            return self.conjuncts(value) if self.scope.is_pure(value) else [test]
        parts = operands(test, "&&")
        return [test] if len(parts) == 1 else [inner for part in parts for inner in self.conjuncts(part)]

    def is_size(self, form: Poly) -> bool:
        return self.scope.is_size(form) and not form.names & BUILTINS

    def takes_bound(self, test: Expr) -> bool:
        """Record the test as a bound of an axis, if it is one."""
        if not isinstance(test, Binary) or test.op not in MIRRORED or test.op in ("==", "!="):
            return False
        types = [self.scope.type_of(side) for side in (test.left, test.right)]
        if not all(map(is_integer, types)):
            return False
        wraps = any(map(is_unsigned, types))  # a negative value would then compare as a huge one
        small, large = in_order(test)
        low, high = self.scope.form(small), self.scope.form(large) + int(test.op.endswith("="))  # low < high
        for numbering in self.numberings:
            own = Poly.of(numbering.name) if numbering.strided else numbering.form + numbering.start
            below, above = (self.distance(side, own) for side in (low, high))
            if below is not None and self.is_size(high) and numbering.upper is None and not numbering.strided:
                least = (below + numbering.start).constant
                if not wraps or (least is not None and least >= 0 and not self.may_wrap(high, below)):
                    numbering.upper = high - below
                    return True
            bound = (low - above + 1).constant if above is not None and above.offset >= 0 else None
            if bound is not None and (lower := numbering.lower.constant) is not None and (lower >= 0 or not wraps):
                numbering.lower = Poly.of(max(bound, lower))
                return True
            if self.takes_quotient_bound(low, high, numbering):
                return True
        return False

    def may_wrap(self, high: Poly, below: Poly) -> bool:
        """Whether `i + below < high` as `i < high - below` may get a negative bound that its author's test lacks."""
        is_old = Binary("||", Binary(">=", high.expr(), below.expr()), Binary("<", high.expr(), number(0)))
        return not self.kernel.facts.proves(is_old)

    def distance(self, form: Poly, own: Poly) -> Poly | None:
        apart = (form - own).at(dict.fromkeys(self.single, 0))
        return apart if apart is not None and self.is_size(apart) else None

    def takes_quotient_bound(self, low: Poly, high: Poly, numbering: Numbering) -> bool:
        """`i / n < m` bounds i by m * n, and `i % n < n` says nothing."""
        atom = low.atoms[0].expr if len(low.atoms) == 1 else None
        if (
            not isinstance(atom, Binary)
            or low != Poly.of_atom(low.atoms[0])
            or numbering.strided
            or not self.is_size(high)
        ):
            return False
        divisor = self.scope.form(atom.right)
        if self.offset(atom.left, numbering) != ZERO or numbering.start != ZERO or not self.is_size(divisor):
            return False
        if atom.op == "/" and numbering.upper is None:
            numbering.upper = (high * divisor).widened()
            return True
        return (atom.op == "%" and high == divisor) or (atom.op == "/" and numbering.upper == high * divisor)

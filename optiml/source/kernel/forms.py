"""Taking integer expressions apart into polynomials."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from optiml.source.ctype import INT, INTEGER_BYTES, UNSIGNED, Typer, is_integer, is_unsigned, size_of
from optiml.source.evaluate import evaluate, wrapping
from optiml.source.kernel.poly import ZERO, Atom, Poly
from optiml.source.syntax import BUILTINS, Binary, Call, Cast, Expr, Literal, Name, Type, TypeName, Unary
from optiml.source.trees import rebuild, transform

THREAD_INDICES = frozenset(name for name in BUILTINS if "Idx" in name)
_MOST_TERMS = 256
_WRAPPING_FACTOR = 2**24  # in 32 unsigned bits, a hash's and no stride's


@dataclass
class Forms:
    """`extents` gives bounds `0 <= variable < extent`, with which quotients and remainders are simplified."""

    typer: Typer
    extents: Mapping[str, Poly]
    _parts: dict[int, tuple[Expr, Poly]] = field(
        default_factory=dict
    )  # by the identity of a node, which they keep alive

    def of(self, expr: Expr) -> Poly:
        if id(expr) not in self._parts:
            form, type = self._taken_apart(expr), self.typer.of(expr)
            # Its terms are printed in another order, in which two ints may meet before an unsigned does.
            is_mixed = type == UNSIGNED and any(self.typer.of(atom.expr) == INT for atom in form.atoms)
            is_long = is_integer(type) and size_of(type) == 8 and not isinstance(expr, Name)
            self._parts[id(expr)] = (expr, form.widened(bool(form.atoms) and (is_mixed or is_long)))
        return self._parts[id(expr)][1]

    def _taken_apart(self, expr: Expr) -> Poly:
        match expr:
            case Literal() | Name("warpSize") if isinstance(value := evaluate(expr), int):
                return Poly.of(value)
            case Name():
                return Poly.of(value if isinstance(value := evaluate(expr), int) else expr)
            case Cast(type, operand) if is_integer(self.typer.of(operand)) and self._is_wide(type):
                return self.of(operand)
            case Unary("-" | "+" as op, operand) if is_integer(self.typer.of(operand)):
                return self.of(operand) * (-1 if op == "-" else 1)
            case Call("__mul24" | "__umul24", (left, right)):
                return self.of(left) * self.of(right)
            case Binary(_, left, right) if is_integer(self.typer.of(left)) and is_integer(self.typer.of(right)):
                form = self._combined(expr, self.of(left), self.of(right))
                is_hash = self.typer.of(expr) == UNSIGNED and any(
                    abs(f) >= _WRAPPING_FACTOR for m, f in form.terms if m
                )
                return Poly.of(expr) if is_hash else form
        expr = transform(expr, lambda n: TypeName(self.typer.standard(n.type)) if isinstance(n, TypeName) else None)
        if isinstance(value := evaluate(expr), int):
            return Poly.of(value)
        return Poly.of_atom(Atom(rebuild(expr, self._exact), rebuild(expr, self._canonical)))

    def _canonical(self, expr: Expr) -> Expr:
        return self.of(expr).narrow_expr() if is_integer(self.typer.of(expr)) else expr

    def _exact(self, expr: Expr) -> Expr:
        """Its canonical spelling, where that has the same type and cannot overflow sooner."""
        is_plain = self.typer.of(expr) == INT and not self.of(expr).wide
        return canonical if is_plain and self.typer.of(canonical := self._canonical(expr)) == INT else expr

    def _is_wide(self, type: Type) -> bool:
        standard = self.typer.standard(type)
        return is_integer(standard) and INTEGER_BYTES[standard.name] >= 4

    def _combined(self, node: Binary, left: Poly, right: Poly) -> Poly:
        if node.op not in ("+", "-", "*", "<<") and is_unsigned(self.typer.of(node)):  # these see a wrapped value
            left, right = (self._wrapped(*side) for side in ((left, node.left), (right, node.right)))
        op, count, dividend = node.op, right.constant, left
        if op == "*" and len(left.terms) * len(right.terms) > _MOST_TERMS:
            return Poly.of(node)
        if op in ("+", "-", "*"):
            return left + right if op == "+" else left - right if op == "-" else left * right
        if op == "<<" and count is not None and 0 <= count < 63:
            return left * 2**count
        if count is not None and 0 <= count < 2**62 and self._digits(left) is not None:
            if op == ">>" and count < 63:
                op, right = "/", Poly.of(2**count)
            elif op == "&" and not count & (count + 1):
                op, right = "%", right + 1
        if op in ("/", "%") and right.constant == 1:
            return left if op == "/" else ZERO
        whole = ZERO
        if op in ("/", "%") and (digits := self._digits(left)) and not right.names & digits.keys():
            low = {name: stride for name, stride in digits.items() if stride.divided(right) is None}
            rest = sum((stride * Poly.of(name) for name, stride in low.items()), ZERO)
            whole, left = ((left - rest).divided(right) or ZERO) if op == "/" else ZERO, rest
            if low.keys() <= self.extents.keys():
                room = right - 1 - sum((stride * (self.extents[name] - 1) for name, stride in low.items()), ZERO)
                if not low or (room.constant is not None and room.constant >= 0):
                    return whole if op == "/" else rest
        canonical = Binary(op, left.narrow_expr(), right.narrow_expr())
        if isinstance(value := evaluate(canonical), int):
            return whole + value
        if left == dividend and op == node.op:
            return Poly.of_atom(Atom(rebuild(node, self._exact), canonical))
        return whole + Poly.of_atom(Atom(Binary(op, left.expr(dividend.wide), right.expr()), canonical))

    def _wrapped(self, form: Poly, expr: Expr) -> Poly:
        value = evaluate(wrapping(expr, self.typer)) if form.constant is not None else None
        return Poly.of(value) if isinstance(value, int) else form

    def _digits(self, form: Poly) -> dict[str, Poly] | None:
        """The stride of each variable, if the form is a sum of variables and strides that are never negative."""
        variables = sorted(form.names & {*self.extents, *THREAD_INDICES})
        strides = {name: form.coefficient(name) or ZERO for name in variables}
        if form.without(*variables) != ZERO or not all(map(self._is_positive, strides.values())):
            return None
        return strides if variables else None

    def _is_positive(self, stride: Poly) -> bool:
        for extent in [*self.extents.values(), *map(Poly.of, sorted(BUILTINS - THREAD_INDICES))]:
            while extent.atoms and stride.atoms and (quotient := stride.divided(extent)):
                stride = quotient
        return (stride.constant or 0) > 0

"""Variables that run over ranges, and which values of them give an index."""

from dataclasses import dataclass, field

from optiml.source.ctype import INT
from optiml.source.kernel import ONE, ZERO, Poly, Scope
from optiml.source.kernel.comparisons import signed_slack
from optiml.source.syntax import Binary, Conditional, Expr, Index, Node
from optiml.source.trees import substitute, transform


def _quotient(form: Poly, size: Poly) -> Poly:
    """Of the terms that the size divides."""
    return sum((Poly((term,)).divided(size) or ZERO for term in form.terms), ZERO)


@dataclass
class Ranges:
    """Each variable takes the values from zero up to its extent, which may depend on earlier variables."""

    scope: Scope  # of the host's names, to which the variables are added
    hidden: frozenset[str]  # the names that mean something else to the host than to a kernel
    extents: dict[str, Poly] = field(default_factory=dict)
    positive: dict[str, Expr] = field(default_factory=dict)  # the host's sizes that proofs take to be above zero

    def add(self, hint: str, extent: Poly) -> str:
        name = f"{hint}${len(self.extents)}"
        self.extents[name] = self.scope.extents[name] = extent
        self.scope.typer.declare(name, INT)
        return name

    def is_natural(self, form: Poly) -> bool:
        """Whether it is surely not negative."""
        for name, extent in reversed(self.extents.items()):
            factor = form.coefficient(name)
            if factor is None:
                return False
            if factor != ZERO and not self.is_natural(factor) and not self.is_natural(-factor):
                return False
            if factor != ZERO:
                form = form.without(name) + (ZERO if self.is_natural(factor) else factor * (extent - 1))
        least = ZERO  # with each size as one more than a natural number
        for monomial, factor_of_term in form.terms:
            term = Poly.of(factor_of_term)
            for atom in monomial:
                term *= Poly.of_atom(atom) + 1
            least += term
        if any(factor < 0 for _, factor in least.terms) or form.has_loads or any("$" in name for name in form.names):
            return False
        self.positive |= {str(atom): atom.expr for atom in form.atoms}
        return True

    def tidy(self, value: Expr, values: dict[str, Expr] | None = None) -> Expr:
        """With values put in, one spelling for each subscript, and without the tests that the ranges decide."""

        def change(node: Node) -> Expr | None:
            match node:
                case Index(base, index):
                    return Index(base, self.scope.form(index).expr(wide=True))
                case Binary("/" | "%") if self.scope.type_of(node) == INT:
                    return plain if self.scope.type_of(plain := self.scope.form(node).expr()) == INT else None
                case Conditional(test, then, otherwise) if slack := signed_slack(test, self.scope):
                    side = then if self.is_natural(slack - 1) else otherwise if self.is_natural(-slack) else node
                    return side if self.scope.type_of(side) == self.scope.type_of(node) else None
            return None

        return transform(substitute(value, values or {}), change)

    def _strides(self, index: Poly, variables: tuple[str, ...]) -> list[tuple[str, Poly]] | None:
        """The largest first. None unless each is one product of sizes."""
        strides = {name: index.coefficient(name) or ZERO for name in variables}
        if any(len(stride.terms) != 1 or stride.names & self.extents.keys() for stride in strides.values()):
            return None
        return sorted(strides.items(), key=lambda pair: (-len(pair[1].terms[0][0]), -pair[1].terms[0][1]))

    def are_distinct(self, index: Poly, variables: tuple[str, ...]) -> bool:
        """Whether no two values of the variables give one index."""
        strides = self._strides(index, variables)
        return strides is not None and all(
            self.is_natural(stride - 1 - sum((lower * Poly.of(name) for name, lower in strides[at + 1 :]), ZERO))
            for at, (_, stride) in enumerate(strides)
        )

    def solve(self, index: Poly, variables: tuple[str, ...], wanted: Poly) -> dict[str, Expr] | None:
        """Values within the variables' ranges at which the index is `wanted`."""
        strides = self._strides(index, variables)
        if strides is None:
            return None
        rest = whole = wanted - index.without(*variables)
        values: dict[str, Poly] = {}
        for name, stride in strides:
            values[name] = _quotient(rest, stride)
            rest -= values[name] * stride
        if rest == ZERO and all(self._is_within(values[v], self.extents[v].at(values) or ZERO) for v in variables):
            return {name: value.narrow_expr() for name, value in values.items()}
        return self._digits(whole, strides)

    def _digits(self, flat: Poly, strides: list[tuple[str, Poly]]) -> dict[str, Expr] | None:
        """A flat index into a dense array, taken apart."""
        sizes = [*(stride * self.extents[name] for name, stride in strides), ONE]
        if not strides or [stride for _, stride in strides] != sizes[1:] or not self._is_within(flat, sizes[0]):
            return None
        values = {}
        for name, _ in reversed(strides[1:]):
            extent = self.extents[name]
            low, high = flat - _quotient(flat, extent) * extent, _quotient(flat, extent)
            if not self._is_within(low, extent):
                low, high = (Poly.of(Binary(op, flat.narrow_expr(), extent.narrow_expr())) for op in "%/")
            values[name], flat = low.narrow_expr(), high
        return values | {strides[0][0]: flat.narrow_expr()}

    def _is_within(self, value: Poly, extent: Poly) -> bool:
        return self.is_natural(value) and self.is_natural(extent - 1 - value)

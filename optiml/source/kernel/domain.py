"""The points that a kernel computes and what it does for each, apart from how threads are assigned to them."""

import functools
import itertools
import math
from dataclasses import dataclass, replace

from optiml.source.ctype import INT, UNSIGNED, is_integer, size_of
from optiml.source.kernel.accesses import Access, accesses
from optiml.source.kernel.dependences import is_private
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.kernel import Kernel
from optiml.source.kernel.poly import LONG, ZERO, Poly
from optiml.source.kernel.scope import Scope
from optiml.source.kernel.tidy import without_unused
from optiml.source.syntax import Binary, Body, Cast, Declare, Expr, If, Name, Node, Type
from optiml.source.trees import chain, declared_in, find, names, operands, replace_where, substitute, transform


@dataclass(frozen=True)
class Axis:
    """A variable of the per-point body, which takes every value with `lower <= variable < upper`."""

    name: str
    type: Type  # as written
    lower: Poly  # both over the kernel's parameters and implied sizes
    upper: Poly
    indices: tuple[str, ...]  # the hardware indices that it came from, fastest first: ("threadIdx.x", "blockIdx.x")
    strided: bool = False  # a thread looped over it
    comments: tuple[str, ...] = ()
    remark: str = ""

    @property
    def extent(self) -> Poly:
        return self.upper - self.lower

    def declare(self, value: Expr) -> Declare:
        """The variable with a new value, under the comments that its author gave it."""
        return Declare(self.type, self.name, value, comments=self.comments, remark=self.remark)


@dataclass(frozen=True, eq=False)
class Domain:
    """The kernel runs `prelude`, then `body` once for each point, in any order or all at once.

    No point reads or changes what another changes, atomics aside: one thread ran each, without barriers, so anything
    else would have been a race. Where threads looped over points, it is checked.
    """

    kernel: Kernel
    axes: tuple[Axis, ...]  # the one that varies fastest between neighbouring threads first
    prelude: Body  # declarations that are the same for every point
    body: Body  # without thread indices, bounds checks and returns

    @functools.cached_property
    def scope(self) -> Scope:
        """Of prelude and body. The axes are its inputs, so forms are polynomials in them."""
        typer = replace(self.kernel.typer, variables=dict(self.kernel.typer.variables))
        for axis in self.axes:
            typer.declare(axis.name, axis.type)
        extents = {
            axis.name: axis.upper for axis in self.axes if axis.lower.constant is not None and axis.lower.offset >= 0
        }
        varying = frozenset(axis.name for axis in self.axes)
        return Scope(self.kernel.source, self.prelude + self.body, typer, self.kernel.constants, varying, extents)

    @functools.cached_property
    def accesses(self) -> list[Access]:
        return accesses(self.scope, self.body)

    @property
    def taken(self) -> set[str]:
        """The names that a new variable must avoid, as a set of the caller's own."""
        return self.kernel.taken | set(self.scope.declarations) | self.scope.varying

    def axes_of(self, tree: Node | Body | Poly) -> list[Axis]:
        """The axes that a value depends on, however indirectly."""
        found = self.scope.depends_on(tree)
        return [axis for axis in self.axes if axis.name in found]

    def is_private(self, buffer: str) -> bool:
        """Whether the indices show that no two points touch an element of the buffer that either changes."""
        extents = {axis.name: axis.extent for axis in self.axes}
        local = declared_in(self.body)
        return is_private(buffer, self.accesses, extents, self.scope, self.kernel.facts, local)

    @property
    def timed_points(self) -> int | None:
        return self.kernel.facts.timed(math.prod((axis.extent for axis in self.axes), start=Poly.of(1)))

    def spell(self, size: Poly) -> Expr:
        """A size as C for inside the kernel, with the author's names for it or its factors where there are any."""
        if size.constant is not None or str(size) in self.kernel.parameters:
            return size.expr()
        named = {Name(d.name): self.scope.form(Name(d.name)) for d in self.prelude if isinstance(d, Declare)}
        named = {name: form for name, form in named.items() if is_integer(self.scope.type_of(name)) and form.atoms}
        for name, form in named.items():
            if form == size and (form.wide or not size.wide or len(size.terms[0][0]) == 1):
                return name
        for name, form in reversed(named.items()):
            if len(form.terms) > 1 and (quotient := size.divided(form)):
                return Binary("*", self.spell(quotient), Cast(LONG, name) if size.wide else name)
        return size.expr()

    @functools.cached_property
    def count_type(self) -> Type:
        """One that can number all points: an int will do where each stores to an element that an int indexes."""
        types = {self.scope.typer.standard(axis.type) for axis in self.axes}
        stores = [access.index for access in self.accesses if access.kind == "write" and access.space == "global"]
        fits = any(index and not index.wide and len(self.axes_of(index)) == len(self.axes) for index in stores)
        return LONG if not fits or types - {INT, UNSIGNED} else UNSIGNED if UNSIGNED in types else INT

    def guard(self) -> Expr:
        """The test that the axes are within their bounds. Lower bounds of zero are left out."""
        tests = []
        for axis in self.axes:
            if axis.lower != ZERO:
                tests.append(Binary(">=", Name(axis.name), self.spell(axis.lower)))
            tests.append(Binary("<", Name(axis.name), self.spell(axis.upper)))
        return chain("&&", tests)

    @functools.cached_property
    def split(self) -> "Domain":
        """The same points, with each flat index that the body takes apart by / and % replaced by its digits.

        A digit that only numbers the tiles of another axis is joined with that axis.
        """
        domain = self
        taken = self.kernel.taken | declared_in(self.kernel.body)
        taken |= {axis.name for axis in self.axes}
        invented: set[str] = set()
        while found := _next_split(domain):
            axis, divisor, count = found
            low, high = (claim(f"{axis.name}_{part}", taken) for part in ("low", "high"))
            # The digits may take their author's narrower types.
            is_int = domain.scope.typer.standard(axis.type) == INT
            row = Name(high) if is_int else Cast(axis.type, Name(high))
            flat = Binary("+", Binary("*", row, domain.spell(divisor)), Name(low))
            digits = [
                Axis(name, axis.type, ZERO, size, axis.indices, axis.strided)
                for name, size in ((low, divisor), (high, count))
            ]
            axes = tuple(new for old in domain.axes for new in (digits if old is axis else [old]))
            body = (
                substitute(domain.body, {axis.name: flat})
                if axis.name in invented
                else (axis.declare(flat), *domain.body)
            )
            domain = Domain(self.kernel, axes, domain.prelude, body)
            invented |= {low, high}
        return _rejoined(_with_named_digits(domain, invented)) if invented else self


def _next_split(domain: Domain) -> tuple[Axis, Poly, Poly] | None:
    """An axis, the largest number that the body divides it by, and the quotient's extent."""
    scope, facts = domain.scope, domain.kernel.facts
    divisions = [node for node in find(domain.body, Binary) if node.op in ("/", "%", ">>", "&")]
    atoms = [atom.expr for node in divisions if is_integer(scope.type_of(node)) for atom in scope.form(node).atoms]
    for axis in [axis for axis in domain.axes if axis.lower == ZERO and len(domain.axes) < 8]:
        divisors = {
            scope.form(atom.right): None
            for atom in atoms
            if isinstance(atom, Binary)
            and atom.op in "/%"
            and scope.form(atom.left) == Poly.of(axis.name)
            and scope.is_uniform(atom.right)
        }
        for divisor in sorted(divisors, key=lambda d: -sum(d.divided(other) is not None for other in divisors)):
            if divisor.constant is not None and divisor.offset < 2:
                continue
            if count := axis.upper.divided(divisor):
                return axis, divisor, count
            if facts.divides(divisor, axis.upper):
                quotient = Binary("/", axis.upper.expr(), divisor.expr())
                same = next((name for name in facts.scalars if facts.equal(name, quotient)), None)
                return axis, divisor, scope.form(same or quotient)
    return None


def _rejoined(domain: Domain) -> Domain:
    """One axis in place of two that the body uses only as `tile * width + lane`."""
    scope = domain.scope
    for at, declare in enumerate(domain.body):
        if not isinstance(declare, Declare) or declare.name not in scope.definitions:
            continue
        type = scope.type_of(Name(declare.name))
        if not type or not is_integer(type) or (size_of(type) or 0) < 4:
            continue
        rest = (*domain.body[:at], *domain.body[at + 1 :])
        unused = [axis for axis in domain.axes if axis.lower == ZERO and axis.name not in names(rest)]
        for low, high in itertools.permutations(unused, 2):
            if scope.form(Name(declare.name)) == Poly.of(high.name) * low.upper + Poly.of(low.name):
                upper, body = _bounded(domain, declare.name, (low.upper * high.upper).widened(), rest)
                indices, strided = low.indices + high.indices, low.strided or high.strided
                joined = Axis(declare.name, type, ZERO, upper, indices, strided, declare.comments, declare.remark)
                axes = tuple(joined if axis is low else axis for axis in domain.axes if axis is not high)
                return _rejoined(Domain(domain.kernel, axes, domain.prelude, body))
    return domain


def _bounded(domain: Domain, name: str, upper: Poly, body: Body) -> tuple[Poly, Body]:
    """The variable's bound from a guard around all of the work, and the body without that test."""
    scope, guard = domain.scope, body[-1] if body else None
    only_declares = all(isinstance(s, Declare) and scope.is_pure(s.value, loads=True) for s in body[:-1])
    if not isinstance(guard, If) or guard.otherwise or not only_declares:
        return upper, body
    tests = operands(guard.test, "&&")
    for test in tests:
        if isinstance(test, Binary) and (test.op, test.left) == ("<", Name(name)):
            bound = scope.form(test.right)
            if (
                is_integer(scope.type_of(test.right))
                and scope.is_size(bound)
                and domain.kernel.facts.at_most(bound, upper)
            ):
                others = [other for other in tests if other is not test]
                inner = (replace(guard, test=chain("&&", others)),) if others else guard.then
                return bound, (*body[:-1], *inner)
    return upper, body


def _with_named_digits(domain: Domain, invented: set[str]) -> Domain:
    """Use the digits where the body computes them, under the names that their author gave them."""
    scope = domain.scope
    digits = {Poly.of(axis.name): axis for axis in domain.axes if axis.name in invented}
    chosen: dict[str, Declare] = {}
    for declare in find(domain.body, Declare):
        type = scope.type_of(Name(declare.name))
        is_index = declare.name in scope.definitions and is_integer(type) and (size_of(type) or 0) >= 4
        if is_index and (axis := digits.get(scope.form(Name(declare.name)))):
            chosen.setdefault(axis.name, declare)

    def simplify(node: Node) -> Node | Body | None:
        if isinstance(node, Declare) and any(node.name == declare.name for declare in chosen.values()):
            return ()
        if isinstance(node, Binary) and node.op in ("/", "%", ">>", "&") and is_integer(type := scope.type_of(node)):
            axis = digits.get(scope.form(node))
            return Name(axis.name) if axis and scope.typer.standard(axis.type) == type else None
        return None

    def is_implied(test: Expr) -> bool:
        if not (isinstance(test, Binary) and test.op == "<" and is_integer(scope.type_of(test.left))):
            return False
        axis = digits.get(scope.form(test.left))
        return axis is not None and is_integer(scope.type_of(test.right)) and scope.form(test.right) == axis.upper

    def unguard(node: Node) -> Node | Body | None:
        if not isinstance(node, If) or node.otherwise or node is not domain.body[-1]:
            return None
        tests = [test for test in operands(node.test, "&&") if not is_implied(test)]
        return replace(node, test=chain("&&", tests)) if tests else node.then

    body = replace_where(replace_where(domain.body, unguard), simplify)
    body = substitute(body, {digit: Name(declare.name) for digit, declare in chosen.items()})
    axes = tuple(
        replace(axis, name=own.name, type=Type(own.type.name), comments=own.comments, remark=own.remark)
        if (own := chosen.get(axis.name)) and own.type.name != "auto"
        else replace(axis, name=own.name if own else axis.name)
        for axis in domain.axes
    )
    named = Domain(domain.kernel, axes, domain.prelude, without_unused(body))

    def uncast(node: Node) -> Expr | None:
        is_idle = isinstance(node, Cast) and named.scope.type_of(node) == named.scope.type_of(node.operand)
        return node.operand if isinstance(node, Cast) and is_idle and is_integer(named.scope.type_of(node)) else None

    return replace(named, body=transform(named.body, uncast))

"""A per-point body as it runs away from the edges: without its padding tests, clamps and wrap-arounds."""

import itertools
from dataclasses import dataclass, field, replace

from optiml.source.ctype import BOOL, is_integer, is_unsigned
from optiml.source.kernel import ONE, Domain, Poly, Scope, counted, without_unused
from optiml.source.kernel.comparisons import lowest
from optiml.source.syntax import (
    COMPARISONS,
    Binary,
    Block,
    Body,
    Call,
    Conditional,
    Declare,
    Expr,
    If,
    Name,
    Node,
    Stmt,
    Unary,
    number,
)
from optiml.source.trees import bodies, declared_in, head_of, substitute, transform

TRUE, FALSE = Name("true"), Name("false")
Ranges = dict[str, tuple[Poly, Poly]]  # the first and last value of each loop counter


def interior(domain: Domain) -> tuple[Body, list[Poly]]:
    """The simpler body, and forms over the axes that must not be negative for it to be right.

    A test counts as an edge test if it has one outcome throughout the middle of the timed domain.
    """
    body = domain.body
    margins: list[Poly] = []
    for _ in range(4):  # a clamped temporary becomes linear in one round, and its uses in the next
        finder = _Finder(domain, domain.scope.within(body))
        simpler = finder.body(body, {})
        if not finder.margins:
            break
        body, margins = without_unused(simpler), margins + finder.margins
    return body, margins


@dataclass
class _Finder:
    domain: Domain
    scope: Scope
    margins: list[Poly] = field(default_factory=list)

    def body(self, body: Body, ranges: Ranges) -> Body:
        done: list[Stmt] = []
        for statement in body:
            inner = dict(ranges)
            if (loop := counted(statement, self.scope)) and loop.step == ONE:
                inner[loop.counter] = (self.scope.form(loop.start), self.scope.form(loop.stop) - 1)
            head = transform(head_of(statement), lambda node: self.simpler(node, ranges))
            if isinstance(head, If) and isinstance(statement, If) and head.test in (TRUE, FALSE):
                taken = self.body(statement.then if head.test == TRUE else statement.otherwise, ranges)
                later = declared_in(body[body.index(statement) + 1 :])
                clash = any(
                    isinstance(s, Declare) and s.name in later | {d.name for d in done if isinstance(d, Declare)}
                    for s in taken
                )
                done += [Block(taken)] if clash else taken
            else:
                done.append(replace(head, **{slot: self.body(b, inner) for slot, b in bodies(statement).items()}))  # type: ignore[arg-type]
        return tuple(done)

    def simpler(self, node: Node, ranges: Ranges) -> Expr | None:
        match node:
            case Binary("&&" | "||" as op, left, right):
                neutral, final = (TRUE, FALSE) if op == "&&" else (FALSE, TRUE)
                if left == final or (right == final and self.scope.is_pure(left, loads=True)):
                    return final
                other = right if left == neutral else left if right == neutral else None
                return other if other and self.scope.type_of(other) == BOOL else None
            case Unary("!", operand) if operand in (TRUE, FALSE):
                return FALSE if operand == TRUE else TRUE
            case Conditional(test, then, otherwise) if test in (TRUE, FALSE):
                return self.as_type_of(node, then if test == TRUE else otherwise)
            case Binary(op, left, right) if op in COMPARISONS:
                outcome = self.decided(op, left, right, ranges)
                return None if outcome is None else TRUE if outcome else FALSE
            case Call("min" | "max" | "::min" | "::max" | "std::min" | "std::max" as function, (a, b)):
                first = self.decided("<=" if function.endswith("min") else ">=", a, b, ranges)
                return None if first is None else self.as_type_of(node, a if first else b)
            case Call("abs", (value,)) if self.decided(">=", value, number(0), ranges):
                return value
            case Binary("%", value, modulus) if self.are_indices(value, modulus):
                return self.unwrapped(node, ranges)
            case Call(function) if self.scope.source.function(function) and is_integer(self.scope.type_of(node)):
                known, resolved = len(self.margins), self.scope.resolve(node)
                result = None if isinstance(resolved, Call) else transform(resolved, lambda n: self.simpler(n, ranges))
                return result if len(self.margins) > known else None
        return None

    def as_type_of(self, whole: Expr, part: Expr) -> Expr | None:
        type = self.scope.type_of(whole)
        return None if type is None else self.scope.converted(part, type)

    def are_indices(self, *values: Expr) -> bool:
        return all(is_integer(self.scope.type_of(value)) and self.scope.is_pure(value) for value in values)

    def decided(self, op: str, left: Expr, right: Expr, ranges: Ranges) -> bool | None:
        if not self.are_indices(left, right):
            return None
        a, b = self.scope.form(left), self.scope.form(right)
        if not self.scope.depends_on(a - b) & self.scope.varying:
            return None
        # An unsigned comparison means what it seems to only while neither side is negative.
        signs = [a, b] if is_unsigned(self.scope.type_of(left)) or is_unsigned(self.scope.type_of(right)) else []
        cases = [(b - a - 1, op in ("<", "<=", "!=")), (a - b - 1, op in (">", ">=", "!="))]
        if op in ("<=", ">"):
            cases[0] = (b - a, op == "<=")
        elif op in (">=", "<"):
            cases[1] = (a - b, op == ">=")
        return next((outcome for margin, outcome in cases if self.assumes([margin, *signs], ranges)), None)

    def unwrapped(self, remainder: Binary, ranges: Ranges) -> Expr | None:
        value, modulus = self.scope.form(remainder.left), self.scope.form(remainder.right)
        if not self.scope.depends_on(value) & self.scope.varying or not self.scope.is_uniform(modulus):
            return None
        for turns in (0, 1):
            if self.assumes([value - turns * modulus, (turns + 1) * modulus - value - 1], ranges):
                plain = Binary("-", remainder.left, remainder.right) if turns else remainder.left
                return self.as_type_of(remainder, plain)
        return None

    def assumes(self, forms: list[Poly], ranges: Ranges) -> bool:
        """Take it as given that the forms are not negative, if that is so in the middle of the domain."""
        margins = [self.least(form, ranges) for form in forms]
        if not all(margin is not None and self.holds_in_the_middle(margin) for margin in margins):
            return False
        self.margins += [margin for margin in margins if margin is not None]
        return True

    def least(self, form: Poly, ranges: Ranges) -> Poly | None:
        """The form at the worst trip of each loop. The axes must have constant coefficients in it."""
        if (least := lowest(form, ranges)) is None:
            return None
        steps = [least.coefficient(axis.name) for axis in self.domain.axes]
        rest = least.without(*self.scope.varying)
        linear = all(step is not None and step.constant is not None for step in steps)
        return least if linear and self.scope.is_size(rest) else None

    def holds_in_the_middle(self, margin: Poly) -> bool:
        facts, axes = self.domain.kernel.facts, [axis for axis in self.domain.axes if axis.name in margin.names]
        spans = [(facts.timed(axis.lower) or 0, facts.timed(axis.extent) or 0) for axis in axes]
        for corner in itertools.product(*((low + extent // 4, low + extent * 3 // 4) for low, extent in spans)):
            place = {axis.name: number(value) for axis, value in zip(axes, corner, strict=True)}
            if (value := facts.timed(substitute(margin.expr(), place))) is None or value < 0:
                return False
        return True

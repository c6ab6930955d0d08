"""The atomics of a kernel that may be gathered in any grouping before they reach memory."""

from dataclasses import dataclass

from optiml.rewrites.atomics.float_extrema import STAND_IN
from optiml.source.ctype import FLOAT, is_floating, is_number, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import Access, Domain, Kernel, Scope, distance, may_share_buffer
from optiml.source.kernel.operators import ATOMICS
from optiml.source.kernel.scope import outside
from optiml.source.syntax import Binary, Call, Evaluate, Expr, Node, Type, Unary
from optiml.source.trees import declared_in, find, has_stores

_OPERATORS = {function: op for op, function in ATOMICS.items()} | {"atomicSub": "+"}


@dataclass(frozen=True)
class Atomic:
    """A statement that folds `value` into `*pointer`, and does not use the old value."""

    statement: Evaluate
    op: str
    pointer: Expr
    value: Expr  # converted to `type`
    type: Type
    function: str  # that folds in a value

    @property
    def rounds(self) -> bool:
        return is_floating(self.type) and self.op == "+"

    def unscaled(self, scope: Scope) -> tuple[Expr, list[tuple[str, Expr]]]:
        """The value of a float sum without its factors and divisors that all threads share, and those."""
        value, scales = self.value, []
        while isinstance(value, Binary) and value.op in ("*", "/") and self.rounds:
            op, is_last = value.op, scope.is_uniform(value.right)
            if not is_last and (op == "/" or not scope.is_uniform(value.left)):
                break
            value, scale = (value.left, value.right) if is_last else (value.right, value.left)
            scales.append((op, scope.inline(scale)))
        return value, scales

    def call(self, pointer: Expr, value: Expr) -> Evaluate:
        return Evaluate(Call(self.function, (pointer, value)))


def as_atomic(statement: Node, scope: Scope) -> Atomic | None:
    match statement:
        case Evaluate(Call(function, (pointer, value))) if own_helper := STAND_IN.fullmatch(function):
            value = scope.converted(value, FLOAT)
            return None if has_stores(statement) else Atomic(statement, own_helper[1], pointer, value, FLOAT, function)
        case Evaluate(Call(function, (pointer, value))) if function in _OPERATORS and not has_stores(statement):
            type = (own := scope.type_of(pointer)) and own.element
            if type and is_number(type) and (size_of(type) or 0) >= 4:
                if scope.source.function(function) and not (function == "atomicAdd" and type.name == "double"):
                    return None  # the file's own overload, other than the usual stand-in for old cards
                value = scope.converted(value, type)
                value = Unary("-", value) if function == "atomicSub" else value
                return Atomic(statement, _OPERATORS[function], pointer, value, type, ATOMICS[_OPERATORS[function]])
    return None


def deferrable(domain: Domain) -> list[tuple[Atomic, Access]]:
    """The atomics whose effect nothing in the kernel can observe. Declines if there are none."""
    kernel, scope = domain.kernel, domain.scope
    atomics = {s.expr: atomic for s in find(domain.body, Evaluate) if (atomic := as_atomic(s, scope))}
    if not any(access.kind == "atomic" for access in domain.accesses):
        raise Declined("it has no atomics")

    def commute(a: Access, b: Access) -> bool:
        if not may_share_buffer(a, b, kernel.facts):
            return True
        if b.node in atomics and (atomics[a.node].op, a.type) == (atomics[b.node].op, b.type):
            return calls.count(b.node) == statements.count(b.node)
        apart = distance(a, b, scope, kernel.facts) if b.index and scope.is_uniform(b.index) else None
        return apart is not None and bool(apart.constant)

    calls: list[Expr] = [*find(domain.body, Call)]
    statements = [statement.expr for statement in find(domain.body, Evaluate)]
    own = [access for access in domain.accesses if access.node in atomics and access.space == "global"]
    found = [(atomics[a.node], a) for a in own if all(commute(a, b) for b in domain.accesses)]
    if not found:
        raise Declined("the results of its atomics are used, or their targets are touched in other ways", "dependence")
    return found


def has_fixed_order(kernel: Kernel, atomics: list[Atomic]) -> bool:
    """Float atomics from several blocks come in no fixed order as it is. Those of one block may have one to keep."""
    is_alone = all(kernel.facts.timed(f"gridDim.{d}") == 1 for d in "xyz")
    return is_alone and any(atomic.rounds for atomic in atomics) and "determinism" in kernel.terms.keep


def check_order_is_free(kernel: Kernel, atomics: list[Atomic]) -> None:
    """That any number of blocks may issue them, in any grouping."""
    if kernel.terms.precision == "exact" and any(atomic.rounds for atomic in atomics):
        raise Declined("another order of summation would change the last bits", "precision")
    if has_fixed_order(kernel, atomics):
        raise Declined("float atomics from several blocks would give up determinism", "determinism")


def reorderable(domain: Domain) -> list[tuple[Atomic, Access]]:
    found = deferrable(domain)
    check_order_is_free(domain.kernel, [atomic for atomic, _ in found])
    return found


def shared_by_points(pointer: Expr, domain: Domain) -> Expr | None:
    """The pointer as code outside of the body would write it, if it is the same for all points."""
    if not domain.scope.is_uniform(pointer):
        return None
    return outside(pointer, declared_in(domain.body), domain.scope)

"""Undoing a kernel's own staging through shared memory, by forwarding what each shared element holds to its readers."""

from dataclasses import dataclass, replace

from optiml.rewrites.contraction.separation import is_zero
from optiml.rewrites.contraction.staged_values import UNKNOWN, check_loads_stay_as_they_are, forwarded
from optiml.rewrites.contraction.tile_loops import with_integer_ceilings, with_tile_counter
from optiml.source.ctype import INT, SIZE, is_integer, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import (
    ZERO,
    Counted,
    Kernel,
    Poly,
    Scope,
    accesses,
    as_update,
    counted,
    without_unused,
)
from optiml.source.kernel.calls import is_costly
from optiml.source.kernel.kernel import with_normal_body, with_timed_block
from optiml.source.kernel.loops import MIRRORED
from optiml.source.kernel.phases import waits
from optiml.source.kernel.poly import LONG
from optiml.source.kernel.scope import THREAD_INDICES
from optiml.source.kernel.statements import BARRIER
from optiml.source.parser import parse_expression
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Jump,
    Name,
    Node,
    Stmt,
    number,
)
from optiml.source.trees import (
    assigned,
    bodies,
    chain,
    find,
    has_loads,
    names,
    operands,
    replace_where,
    substitute,
    transform,
    unshared,
)

_THREADS = ("threadIdx.x", "threadIdx.y", "threadIdx.z")


def unstaged(kernel: Kernel) -> Kernel:
    """The kernel as if each thread read global memory itself. Its text stays as it is.

    It must fill its shared arrays, wait and use them: once, or in a loop over tiles that then waits again.
    """
    return kernel.analysed(_unstaged)


def _unstaged(kernel: Kernel) -> Kernel:
    arrays = {d.name for d in find(kernel.body, Declare) if "__shared__" in d.type.qualifiers}
    at = next((at for at, s in enumerate(kernel.body) if waits(s)), None)
    if not arrays or at is None:
        return kernel
    kernel = _with_global_indices(kernel.analysed(with_timed_block))
    at = next(at for at, s in enumerate(kernel.body) if waits(s))
    body = (
        _once(kernel, arrays, at)
        if kernel.body[at] == BARRIER
        else _tile_by_tile(_with_plain_loop(kernel, at), arrays, at)
    )
    if names(body) & arrays or any(map(waits, body)):
        raise Declined(UNKNOWN)
    return with_normal_body(kernel, without_unused(body))


def _once(kernel: Kernel, arrays: set[str], at: int) -> Body:
    scope, before = kernel.scope, kernel.body[:at]
    if any(is_costly(call) for call in find(before, Call)):
        raise Declined("its shared memory keeps values that are costly to compute", "no_gain")
    check_loads_stay_as_they_are(kernel, before)  # the barrier also kept them ahead of other threads' stores
    filling = tuple(s for s in before if not (isinstance(s, Declare) and s.dims))
    after = forwarded(kernel, arrays, filling, kernel.body[at + 1 :], is_refilled=False)
    after = _Forwarder(kernel, scope, arrays, before, []).over_own_indices(after, {})
    if any(isinstance(s, Declare) and s.name in arrays for s in after):
        raise Declined(UNKNOWN)
    needed = scope.depends_on(after) - arrays

    def is_for_the_arrays(node: Node) -> bool:
        changed = {node.name} if isinstance(node, Declare) else assigned(node)
        return isinstance(node, Stmt) and not needed & changed & {s.name for s in before if isinstance(s, Declare)}

    kept = tuple(s for s in before if not is_for_the_arrays(s))
    return (*replace_where(kept, lambda n: () if isinstance(n, Evaluate) and names(n) & arrays else None), *after)


def _tile_by_tile(kernel: Kernel, arrays: set[str], at: int) -> Body:
    scope = kernel.scope
    outer = counted(kernel.body[at], scope)
    if outer is None or find(kernel.body[: at + 1], Jump):
        raise Declined(UNKNOWN)
    before, after = (
        tuple(s for s in part if not (isinstance(s, Declare) and s.name in arrays))
        for part in (kernel.body[:at], kernel.body[at + 1 :])
    )
    guard = after[-1] if after and isinstance(after[-1], If) and not after[-1].otherwise else None
    if guard and not _is_only_effect(guard, (*before, *after[:-1]), scope):
        guard = None
    forwarder = _Forwarder(kernel, scope, arrays, before, operands(guard.test, "&&") if guard else [])
    loop = forwarder.loop(outer)
    if guard is None:
        after = forwarder.over_own_indices(after, {})
    if guard:
        own = tuple(s for s in (*before, *after[:-1]) if _is_index(s, scope))
        rest = [tuple(s for s in part if s not in own) for part in (before, after[:-1])]
        return (*own, replace(guard, then=(*rest[0], loop, *rest[1], *guard.then)))
    return (*before, loop, *after)


def _with_global_indices(kernel: Kernel) -> Kernel:
    """In case its author has none. They stand after the author's own, which are preferred."""
    if kernel.block is None:
        raise Declined(UNKNOWN)
    at = next(at for at, s in enumerate(kernel.body) if waits(s))
    wide = [node for node in find(kernel.body, Binary) if kernel.scope.type_of(node) in (LONG, SIZE)]
    indices: list[Stmt] = []
    for d, size in [(d, size) for d, size in zip("xyz", kernel.block, strict=True) if size > 1]:
        is_wide = f"blockIdx.{d}" in kernel.scope.depends_on(tuple(wide))
        value = parse_expression(f"blockIdx.{d} * {size}{'LL' if is_wide else ''} + threadIdx.{d}")
        indices.append(Declare(LONG if is_wide else INT, kernel.fresh(f"global_{d}"), value))
    return with_normal_body(kernel, (*kernel.body[:at], *indices, *kernel.body[at:]))


def _with_plain_loop(kernel: Kernel, at: int) -> Kernel:
    if not isinstance(loop := kernel.body[at], For) or BARRIER not in loop.body:
        raise Declined(UNKNOWN)
    loop = with_tile_counter(with_integer_ceilings(loop, kernel.scope), kernel.fresh("tile"), kernel.scope)
    return with_normal_body(kernel, (*kernel.body[:at], loop, *kernel.body[at + 1 :]))


def _is_index(statement: Stmt, scope: Scope) -> bool:
    if not isinstance(statement, Declare) or statement.name not in scope.definitions:
        return False
    return scope.is_pure(scope.inline(Name(statement.name)))


def _is_only_effect(guard: If, others: Body, scope: Scope) -> bool:
    """Whether a thread that fails the guard leaves no trace, so that the guard may surround all of its work."""
    is_fixed = scope.is_pure(scope.inline(guard.test)) and not scope.depends_on(guard.test) & scope.mutable
    return is_fixed and all(a.kind == "read" for a in accesses(scope, others)) and not find(others, Jump)


@dataclass
class _Forwarder:
    kernel: Kernel
    scope: Scope
    arrays: set[str]
    before: Body
    known: list[Expr]  # tests that hold for every thread whose result is used

    def loop(self, outer: Counted) -> For:
        """One loop over all steps, in place of the loop over tiles and the loop within a tile."""
        scope = self.scope
        statements = [s for s in outer.body if not (isinstance(s, Declare) and s.name in self.arrays)]
        statements = [s for s in statements if not (isinstance(s, Declare) and s.name in scope.definitions)]
        if statements[0] == BARRIER:
            statements = [*statements[1:], BARRIER]
        inner = counted(statements[-2], scope) if len(statements) > 3 else None
        if inner is None or statements[-3] != BARRIER or statements[-1] != BARRIER:
            raise Declined(UNKNOWN)
        size, stride = inner.trips(scope), outer.step.constant
        starts = (scope.form(inner.start), scope.form(outer.start))
        if not size or not size.constant or inner.step.constant != 1 or starts != (ZERO, ZERO):
            raise Declined(UNKNOWN)
        if stride not in (1, size.constant) or not scope.is_uniform(outer.stop):
            raise Declined(UNKNOWN)
        reading: Stmt = replace(inner.loop, body=unshared(self.inlined(inner.body, outer)))
        if any(access.kind != "read" for access in accesses(scope, (reading,))):
            raise Declined(UNKNOWN)
        (reading,) = forwarded(self.kernel, self.arrays, tuple(statements[:-3]), (reading,), is_refilled=True)
        body = bodies(reading)["body"]
        scale = size.constant if stride == 1 else 1
        within = Poly.of(inner.counter) - Poly.of(outer.counter) * scale
        body = self.over_own_indices(body, {inner.counter: within})
        if outer.counter in names(body):
            raise Declined("its staged values do not depend on one running index")
        stop = scope.form(outer.stop).expr()
        tiles = stop if stride == 1 else Binary("/", Binary("+", stop, (size - 1).expr()), size.expr())
        body, stop = self.without_padding(body, inner.counter, Binary("*", tiles, size.expr()))
        counter = Name(inner.counter)
        head = Declare(inner.type, inner.counter, number(0))
        step = (Assign("+=", counter, number(1)),)
        return For((head,), Binary("<", counter, stop), step, body, comments=inner.loop.comments)

    def inlined(self, body: Body, outer: Counted) -> Body:
        """Without the temporaries of the outer loop."""
        own = [s.name for s in outer.body if isinstance(s, Declare) and s.name in self.scope.definitions]
        if any(has_loads(self.scope.inline(Name(name))) for name in names(body).intersection(own)):
            raise Declined(UNKNOWN)
        return substitute(body, {name: self.scope.inline(Name(name)) for name in own})

    def over_own_indices(self, body: Body, values: dict[str, Poly]) -> Body:
        """With `values` put in, and the author's global indices in place of the hardware's."""
        scope = self.scope
        hardware: dict[str, Poly] = {}
        blocks: dict[str, Poly] = {}
        for declare in self.before:
            if (
                isinstance(declare, Declare)
                and _is_index(declare, scope)
                and is_integer(scope.type_of(Name(declare.name)))
            ):
                form = self.form(Name(declare.name))
                own = [name for name in _THREADS if name in form.names]
                if str(form) in THREAD_INDICES - set(_THREADS):
                    blocks.setdefault(str(form), Poly.of(declare.name))
                if len(own) == 1 and form.coefficient(own[0]) == Poly.of(1) and len(form.names & THREAD_INDICES) == 2:
                    hardware.setdefault(own[0], Poly.of(declare.name) - form.without(own[0]))

        def change(node: Node) -> Node | None:
            if not isinstance(node, Binary | Name | Cast) or not is_integer(type := scope.type_of(node)):
                return None
            is_arithmetic = not isinstance(node, Binary) or node.op in "+-*"
            if not is_arithmetic or not scope.is_pure(scope.inline(node)) or names(node) & scope.mutable:
                return None
            moved = self.form(node).at(values)
            if type is None or (size_of(type) or 0) < 4 or (new := moved and moved.at(hardware)) is None:
                return None
            if scope.is_uniform(node) and not isinstance(node, Cast):
                return None
            new = new.at(blocks) or new
            index = new.expr(wide=True) if size_of(type) == 8 else new.narrow_expr()
            return index if scope.type_of(index) == type else Cast(type, index)

        return without_unused(replace_where(body, change))

    def form(self, expr: Expr) -> Poly:
        """With the block's shape as numbers."""
        assert self.kernel.block is not None
        shape = {f"blockDim.{d}": number(size) for d, size in zip("xyz", self.kernel.block, strict=True)}
        return self.scope.form(substitute(self.scope.resolve(expr), shape))

    def slack(self, test: Expr) -> Poly | None:
        """The number that is positive exactly where a comparison of integers holds."""
        if not isinstance(test, Binary) or test.op not in MIRRORED or test.op[0] not in "<>":
            return None
        if not all(is_integer(self.scope.type_of(side)) for side in (test.left, test.right)):
            return None
        apart = self.form(test.right) - self.form(test.left)
        return (apart if test.op[0] == "<" else -apart) + int(test.op.endswith("="))

    def without_padding(self, body: Body, counter: str, stop: Expr) -> tuple[Body, Expr]:
        """Drop the tests that always hold, and the last tile's steps that only add a product of zeros."""
        true = [slack for test in self.known if (slack := self.slack(test))]
        tests = [test for choice in find(body, Conditional) for test in operands(choice.test, "&&")]
        bounds = [slack + Poly.of(counter) for slack in map(self.slack, tests) if slack]
        for bound in [bound for bound in bounds if self.scope.is_uniform(bound)][:1]:
            slack = bound - Poly.of(counter)
            if self.kernel.facts.at_most(bound, stop) and self.adds_zero(body, slack):
                true, stop = [*true, slack], bound.expr()

        def simplify(node: Node) -> Node | None:
            if not isinstance(node, Conditional):
                return None
            left = [test for test in operands(node.test, "&&") if self.slack(test) not in true]
            return replace(node, test=chain("&&", left)) if left else node.then

        return transform(body, simplify), stop

    def adds_zero(self, body: Body, slack: Poly) -> bool:
        """Whether a trip changes nothing where `slack` is not positive."""
        scope = self.scope.within(body)

        def vanishes(expr: Expr) -> bool:
            match expr:
                case Conditional(test, _, otherwise):
                    return is_zero(otherwise) and slack in map(self.slack, operands(test, "&&"))
                case Binary("*" | "+" | "-", left, right):
                    return vanishes(left) and vanishes(right)
                case Cast(_, inner) | Call("__half2float" | "__bfloat162float" | "fabsf" | "fabs", (inner,)):
                    return vanishes(inner)
                case Name(name) if name in scope.definitions:
                    return vanishes(scope.definitions[name])
            return False

        updates = [as_update(statement) for statement in body if not isinstance(statement, Declare)]
        return all(update is not None and update.op == "+" and vanishes(update.value) for update in updates)

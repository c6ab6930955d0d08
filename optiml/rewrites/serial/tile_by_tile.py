"""A loop that stages a tile in each trip, as one loop over all steps."""

from dataclasses import dataclass, replace

from optiml.rewrites.contraction.separation import is_zero
from optiml.rewrites.serial.own_indices import is_index, over_own_indices, shaped
from optiml.rewrites.serial.staged_values import forwarded
from optiml.rewrites.serial.staging_stores import UNKNOWN, UNSET
from optiml.rewrites.serial.tile_loops import with_integer_ceilings, with_tile_counter, with_whole_tiles
from optiml.source.declined import Declined
from optiml.source.kernel import ZERO, Counted, Kernel, Poly, Scope, accesses, as_update, counted, without_returns
from optiml.source.kernel.comparisons import slack
from optiml.source.kernel.statements import BARRIER, loop
from optiml.source.kernel.variants import with_normal_body
from optiml.source.syntax import (
    Binary,
    Body,
    Call,
    Cast,
    Conditional,
    Declare,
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
    bodies,
    chain,
    declared_in,
    find,
    has_loads,
    names,
    operands,
    substitute,
    transform,
    unshared,
)


def tile_by_tile(kernel: Kernel, arrays: set[str], at: int) -> Body:
    """The body without the arrays, which the loop at `at` fills."""
    kernel = _with_plain_loop(kernel, at)
    scope = kernel.scope
    outer = counted(kernel.body[at], scope)
    if outer is None or find(kernel.body[: at + 1], Jump):
        raise Declined(UNKNOWN)
    before, after = (
        tuple(s for s in part if not (isinstance(s, Declare) and s.name in arrays))
        for part in (kernel.body[:at], without_returns(kernel.body[at + 1 :]) or kernel.body[at + 1 :])
    )
    guard = after[-1] if after and isinstance(after[-1], If) and not after[-1].otherwise else None
    if guard and not _is_only_effect(guard, (*before, *after[:-1]), scope):
        guard = None
    forwarder = _Forwarder(kernel, scope, arrays, before, operands(scope.inline(guard.test), "&&") if guard else [])
    whole = forwarder.one_loop(outer)
    if guard is None:
        after = over_own_indices(kernel, before, after, {})
    if guard:
        own = tuple(s for s in (*before, *after[:-1]) if is_index(s, scope))
        rest = [tuple(s for s in part if s not in own) for part in (before, after[:-1])]
        return (*own, replace(guard, then=(*forwarder.unguarded((*rest[0], whole, *rest[1])), *guard.then)))
    return (*before, whole, *after)


def _with_plain_loop(kernel: Kernel, at: int) -> Kernel:
    if not isinstance(own := kernel.body[at], For) or BARRIER not in own.body:
        raise Declined(UNKNOWN)
    own = with_tile_counter(with_integer_ceilings(own, kernel.scope), kernel.fresh("tile"), kernel.scope)
    kernel = with_normal_body(kernel, (*kernel.body[:at], own, *kernel.body[at + 1 :]))
    return with_normal_body(kernel, (*kernel.body[:at], with_whole_tiles(own, kernel.scope), *kernel.body[at + 1 :]))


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

    def one_loop(self, outer: Counted) -> Stmt:
        """One loop over all steps, in place of the loop over tiles and the loop within a tile."""
        scope = self.scope
        statements = [s for s in outer.body if not (isinstance(s, Declare) and s.name in self.arrays)]
        statements = [s for s in statements if not (isinstance(s, Declare) and s.name in scope.definitions)]
        if statements[0] == BARRIER:
            statements = [*statements[1:], BARRIER]
        if len(statements) < 4 or statements[-3] != BARRIER or statements[-1] != BARRIER:
            raise Declined(UNKNOWN)
        work, active = statements[-2], None
        if isinstance(work, If) and not work.otherwise:
            active, work = scope.inline(work.test), self.without_definitions(work.then)
        inner = counted(work, scope)
        if inner is None or (active and (not scope.is_pure(active) or names(active) & {*scope.mutable, outer.counter})):
            raise Declined(UNKNOWN)
        size, stride = self.form(inner.stop), self.form(outer.step.expr()).constant
        starts = (scope.form(inner.start), scope.form(outer.start))
        if not size.constant or inner.step.constant != 1 or starts != (ZERO, ZERO):
            raise Declined(UNKNOWN)
        if stride not in (1, size.constant) or not scope.is_uniform(outer.stop):
            raise Declined(UNKNOWN)
        reading: Stmt = replace(inner.loop, body=unshared(self.inlined(inner.body, outer)))
        if any(access.kind != "read" and access.space != "local" for access in accesses(scope, (reading,))):
            raise Declined(UNKNOWN)
        (reading,) = forwarded(self.kernel, self.arrays, tuple(statements[:-3]), (reading,), is_refilled=True)
        stop = scope.form(outer.stop).expr()
        tiles = stop if stride == 1 else Binary("/", Binary("+", stop, (size - 1).expr()), size.expr())
        stop, first = Binary("*", tiles, size.expr()), Poly.of(outer.counter) * (size if stride == 1 else 1)

        def against_the_end(node: Node) -> Expr | None:
            """`j < n - first` as `first + j < n`, unless a tile starts past n, where an unsigned length wraps."""
            if not isinstance(node, Binary) or node.op != "<" or not self.slack(node):
                return None
            place, end = self.form(node.left), self.form(node.right) + first
            is_end = place == Poly.of(inner.counter) and scope.is_uniform(end)
            is_end = is_end and self.kernel.facts.at_most(
                stop, Conditional(Binary(">", end.expr(), number(0)), (end + size).expr(), size.expr())
            )
            return Binary("<", (place + first).expr(), end.expr()) if is_end else None

        body = transform(bodies(reading)["body"], against_the_end)
        body = over_own_indices(
            self.kernel, self.before, body, {inner.counter: Poly.of(inner.counter) - first}, outer.counter
        )
        if outer.counter in names(body):
            raise Declined("its staged values do not depend on one running index")
        body, stop = self.without_padding(body, inner.counter, stop)
        if UNSET.name in names(body):
            raise Declined("it may read what an earlier tile has left in shared memory")
        whole = replace(loop(inner.type, inner.counter, number(0), stop, number(1), body), comments=inner.loop.comments)
        return If(active, (whole,)) if active else whole

    def without_definitions(self, body: Body) -> Stmt:
        """Its one statement that is no definition."""
        others = [s for s in body if not (isinstance(s, Declare) and s.name in self.scope.definitions)]
        if len(others) != 1:
            raise Declined(UNKNOWN)
        return others[0]

    def unguarded(self, body: Body) -> Body:
        """Without the branches that every thread takes whose result is used."""

        def change(node: Node) -> Body | None:
            if not isinstance(node, If) or any(isinstance(statement, Declare) for statement in node.then):
                return None
            return node.then if set(operands(self.scope.inline(node.test), "&&")) <= set(self.known) else None

        return transform(body, change)

    def inlined(self, body: Body, outer: Counted) -> Body:
        """Without the temporaries of the outer loop."""
        inside = declared_in(body)
        own = [s.name for s in find(outer.body, Declare) if s.name in self.scope.definitions.keys() - inside]
        if any(has_loads(self.scope.inline(Name(name))) for name in names(body).intersection(own)):
            raise Declined(UNKNOWN)
        return substitute(body, {name: self.scope.inline(Name(name)) for name in own})

    def form(self, expr: Expr) -> Poly:
        """With the block's shape as numbers."""
        return self.scope.form(shaped(self.kernel, expr))

    def slack(self, test: Expr) -> Poly | None:
        return slack(shaped(self.kernel, test), self.scope)

    def without_padding(self, body: Body, counter: str, stop: Expr) -> tuple[Body, Expr]:
        """Drop the tests that always hold, and the last tile's steps that are skipped or add a product of zeros."""
        facts, true = self.kernel.facts, [room for test in self.known if (room := self.slack(test))]
        guard = body[-1] if body and isinstance(body[-1], If) and not body[-1].otherwise else None
        if guard and not all(isinstance(s, Declare) and self.scope.is_pure(s.value, loads=True) for s in body[:-1]):
            guard = None
        skips = operands(guard.test, "&&") if guard and self.scope.is_pure(guard.test, loads=True) else []
        tests = [*skips, *(test for choice in find(body, Conditional) for test in operands(choice.test, "&&"))]
        bounds = [room + Poly.of(counter) for room in map(self.slack, tests) if room]
        for bound in [bound for bound in bounds if self.scope.is_uniform(bound)][:1]:
            room = bound - Poly.of(counter)
            if facts.at_most(bound, stop) and (room in map(self.slack, skips) or self.adds_zero(body, room)):
                true, stop = [*true, room], bound.expr()
        if guard:
            left = [test for test in operands(guard.test, "&&") if self.slack(test) not in true]
            body = (*body[:-1], replace(guard, test=chain("&&", left))) if left else (*body[:-1], *guard.then)

        def simplify(node: Node) -> Node | None:
            if not isinstance(node, Conditional):
                return None
            left = [test for test in operands(node.test, "&&") if self.slack(test) not in true]
            return replace(node, test=chain("&&", left)) if left else node.then

        return transform(body, simplify), stop

    def adds_zero(self, body: Body, room: Poly) -> bool:
        """Whether a trip changes nothing where `room` is not positive."""
        scope = self.scope.within(body)

        def vanishes(expr: Expr) -> bool:
            match expr:
                case Conditional(test, _, otherwise):
                    return is_zero(otherwise) and room in map(self.slack, operands(test, "&&"))
                case Binary("*" | "+" | "-", left, right):
                    return vanishes(left) and vanishes(right)
                case Cast(_, inner) | Call("__half2float" | "__bfloat162float" | "fabsf" | "fabs", (inner,)):
                    return vanishes(inner)
                case Name(name) if name in scope.definitions:
                    return vanishes(scope.definitions[name])
            return False

        updates = [as_update(statement) for statement in body if not isinstance(statement, Declare)]
        return all(update is not None and update.op == "+" and vanishes(update.value) for update in updates)

"""Undoing a kernel's own staging through shared memory, by forwarding what each shared element holds to its readers."""

from dataclasses import dataclass, replace

from optiml.rewrites.contraction.separation import is_zero
from optiml.rewrites.serial.staged_values import UNKNOWN, UNSET, check_loads_stay_as_they_are, forwarded
from optiml.rewrites.serial.tile_loops import with_integer_ceilings, with_tile_counter, with_whole_tiles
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
    without_returns,
    without_unused,
)
from optiml.source.kernel.calls import is_costly
from optiml.source.kernel.comparisons import slack
from optiml.source.kernel.kernel import with_normal_body, with_timed_block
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
    declared_in,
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
    arrays = {d.name for d in find(kernel.body, Declare) if d.is_shared}
    at = next((at for at, s in enumerate(kernel.body) if waits(s)), None)
    if not arrays or at is None:
        return kernel
    kernel = _with_global_indices(kernel.analysed(with_timed_block))
    if kernel.body.count(BARRIER) == 2:
        kernel, arrays = _without_first_stage(kernel, arrays)
    at = next(at for at, s in enumerate(kernel.body) if waits(s))
    body = (
        _once(kernel, arrays, at)
        if kernel.body[at] == BARRIER
        else _tile_by_tile(_with_plain_loop(kernel, at), arrays, at)
    )
    if names(body) & arrays or any(map(waits, body)):
        raise Declined(UNKNOWN)
    return with_normal_body(kernel, without_unused(body))


def _without_first_stage(kernel: Kernel, arrays: set[str]) -> tuple[Kernel, set[str]]:
    """Of arrays that are computed from other arrays, as in a stencil of a stencil. With the arrays that are left."""
    at = kernel.body.index(BARRIER)
    before, scope = kernel.body[:at], kernel.scope
    first = {access.buffer for access in accesses(scope, before) if access.kind != "read"}
    if not first < arrays or any(map(waits, before)) or any(is_costly(call) for call in find(before, Call)):
        raise Declined(UNKNOWN)
    quotients = tuple(node.left for node in find(kernel.body, Binary) if node.op in ("/", "%"))
    if Name("blockIdx.x") in map(scope.resolve, quotients):
        raise Declined("it takes its tile's place from the digits of a block's number", "thread_index")
    check_loads_stay_as_they_are(kernel, before)
    filling = tuple(s for s in before if not (isinstance(s, Declare) and s.dims))
    after = forwarded(kernel, first, filling, kernel.body[at + 1 :], is_refilled=False)
    kept = tuple(s for s in before if isinstance(s, Declare) and s.name not in first)
    if names((*kept, *after)) & first or assigned(before) & scope.depends_on(after) & {s.name for s in kept}:
        raise Declined(UNKNOWN)
    return with_normal_body(kernel, (*kept, *after)), arrays - first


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
        for part in (kernel.body[:at], without_returns(kernel.body[at + 1 :]) or kernel.body[at + 1 :])
    )
    guard = after[-1] if after and isinstance(after[-1], If) and not after[-1].otherwise else None
    if guard and not _is_only_effect(guard, (*before, *after[:-1]), scope):
        guard = None
    forwarder = _Forwarder(kernel, scope, arrays, before, operands(scope.inline(guard.test), "&&") if guard else [])
    loop = forwarder.loop(outer)
    if guard is None:
        after = forwarder.over_own_indices(after, {})
    if guard:
        own = tuple(s for s in (*before, *after[:-1]) if _is_index(s, scope))
        rest = [tuple(s for s in part if s not in own) for part in (before, after[:-1])]
        return (*own, replace(guard, then=(*forwarder.unguarded((*rest[0], loop, *rest[1])), *guard.then)))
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
    kernel = with_normal_body(kernel, (*kernel.body[:at], loop, *kernel.body[at + 1 :]))
    return with_normal_body(kernel, (*kernel.body[:at], with_whole_tiles(loop, kernel.scope), *kernel.body[at + 1 :]))


def _without_zero(node: Node) -> Expr | None:
    if isinstance(node, Binary) and node.op in ("+", "-") and node.right == number(0):
        return node.left
    return node.right if isinstance(node, Binary) and node.op == "+" and node.left == number(0) else None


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

    def loop(self, outer: Counted) -> Stmt:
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
        body = self.over_own_indices(body, {inner.counter: Poly.of(inner.counter) - first}, outer.counter)
        if outer.counter in names(body):
            raise Declined("its staged values do not depend on one running index")
        body, stop = self.without_padding(body, inner.counter, stop)
        if UNSET.name in names(body):
            raise Declined("it may read what an earlier tile has left in shared memory")
        counter = Name(inner.counter)
        head = Declare(inner.type, inner.counter, number(0))
        step = (Assign("+=", counter, number(1)),)
        loop = For((head,), Binary("<", counter, stop), step, body, comments=inner.loop.comments)
        return If(active, (loop,)) if active else loop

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

    def over_own_indices(self, body: Body, values: dict[str, Poly], tile: str = "") -> Body:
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
            if type is None or (size_of(type) or 0) < 4 or moved is None:
                return None
            if (new := moved.at(hardware)) is None:  # the thread is inside a quotient, which keeps its author's name
                is_running = tile in names(node) - moved.names and scope.type_of(Name(tile)) == INT
                return transform(substitute(node, {tile: number(0)}), _without_zero) if is_running else None
            if scope.is_uniform(node) and not isinstance(node, Cast):
                return None
            new = new.at(blocks) or new
            index = new.expr(wide=True) if size_of(type) == 8 else new.narrow_expr()
            return scope.converted(index, type)

        return without_unused(replace_where(body, change))

    def form(self, expr: Expr) -> Poly:
        """With the block's shape as numbers."""
        return self.scope.form(self.shaped(expr))

    def shaped(self, expr: Expr) -> Expr:
        assert self.kernel.block is not None
        shape = {f"blockDim.{d}": number(size) for d, size in zip("xyz", self.kernel.block, strict=True)}
        return substitute(self.scope.resolve(expr), shape)

    def slack(self, test: Expr) -> Poly | None:
        return slack(self.shaped(test), self.scope)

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

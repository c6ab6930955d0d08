"""Undoing a kernel's own staging through shared memory, by forwarding what each shared element holds to its readers."""

from dataclasses import dataclass, replace

from optiml.rewrites.contraction.separation import is_zero
from optiml.rewrites.contraction.tile_loops import with_integer_ceilings, with_tile_counter
from optiml.source.ctype import INT, is_integer, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import ZERO, Counted, Kernel, Poly, Scope, accesses, as_update, counted, without_unused
from optiml.source.kernel.kernel import with_normal_body, with_timed_block
from optiml.source.kernel.loops import MIRRORED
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
    Index,
    Jump,
    Name,
    Node,
    Stmt,
    number,
)
from optiml.source.trees import chain, find, has_loads, names, operands, replace_where, substitute, transform

_THREADS = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
_UNKNOWN = "its use of shared memory is not a plain staging of one element per thread"


@dataclass(frozen=True)
class _Staged:
    """Each thread stores `value` to its own element of a shared array."""

    index: Poly
    value: Expr


def unstaged(kernel: Kernel) -> Kernel:
    """The kernel as if each thread read global memory itself. Its text stays as it is.

    The staging loop must store one element per thread, wait, use the elements in an inner loop, and wait again.
    """
    arrays = {d.name for d in find(kernel.body, Declare) if "__shared__" in d.type.qualifiers}
    at = next((at for at, s in enumerate(kernel.body) if isinstance(s, For) and BARRIER in s.body), None)
    if not arrays or at is None:
        return kernel
    kernel, at = _prepared(with_timed_block(kernel), at)
    scope = kernel.scope
    outer = counted(kernel.body[at], scope)
    if outer is None or find(kernel.body[: at + 1], Jump):
        raise Declined(_UNKNOWN)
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
        body = (*own, replace(guard, then=(*rest[0], loop, *rest[1], *guard.then)))
    else:
        body = (*before, loop, *after)
    if names(body) & arrays:
        raise Declined(_UNKNOWN)
    return with_normal_body(kernel, without_unused(body))


def _prepared(kernel: Kernel, at: int) -> tuple[Kernel, int]:
    """With a plain loop over tiles, at the returned position, and with global indices in case its author has none."""
    loop = kernel.body[at]
    if kernel.block is None or not isinstance(loop, For):
        raise Declined(_UNKNOWN)
    loop = with_tile_counter(with_integer_ceilings(loop, kernel.scope), kernel.fresh("tile"), kernel.scope)
    indices = tuple(
        Declare(INT, kernel.fresh(f"global_{d}"), parse_expression(f"blockIdx.{d} * {size} + threadIdx.{d}"))
        for d, size in zip("xyz", kernel.block, strict=True)
        if size > 1
    )
    return with_normal_body(kernel, (*kernel.body[:at], *indices, loop, *kernel.body[at + 1 :])), at + len(indices)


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
            raise Declined(_UNKNOWN)
        size, stride = inner.trips(scope), outer.step.constant
        starts = (scope.form(inner.start), scope.form(outer.start))
        if not size or not size.constant or inner.step.constant != 1 or starts != (ZERO, ZERO):
            raise Declined(_UNKNOWN)
        if stride not in (1, size.constant) or not scope.is_uniform(outer.stop):
            raise Declined(_UNKNOWN)
        staged = self.stores(tuple(statements[:-3]), {})
        body = self.forwarded(self.inlined(inner.body, outer), staged, inner, size.constant)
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
            raise Declined(_UNKNOWN)
        return substitute(body, {name: self.scope.inline(Name(name)) for name in own})

    def stores(self, body: Body, staged: dict[str, _Staged]) -> dict[str, _Staged]:
        staged = dict(staged)
        for statement in body:
            match statement:
                case Declare(name=name) if name in self.scope.definitions:
                    continue
                case Evaluate(Assign("=", Index() as target, value)):
                    store = accesses(self.scope, (statement,))[-1]
                    value = self.scope.inline(value)
                    if store.buffer not in self.arrays or store.index is None or store.type is None:
                        raise Declined(_UNKNOWN)
                    if store.buffer in staged and staged[store.buffer].index != store.index:
                        raise Declined(_UNKNOWN)
                    same = self.scope.type_of(value) == self.scope.type_of(target)
                    staged[store.buffer] = _Staged(store.index, value if same else Cast(store.type, value))
                case If(test, then, otherwise):
                    a, b = self.stores(then, staged), self.stores(otherwise, staged)
                    if a.keys() != b.keys() or any(a[name].index != b[name].index for name in a):
                        raise Declined("a shared element may keep its value from an earlier tile")
                    for name in a:
                        choice = Conditional(self.scope.inline(test), a[name].value, b[name].value)
                        staged[name] = a[name] if a[name] == b[name] else _Staged(a[name].index, choice)
                case _:
                    raise Declined(_UNKNOWN)
        values = tuple(each.value for each in staged.values())
        if names(values) & (self.arrays | self.scope.mutable) or not self.scope.is_pure(values, loads=True):
            raise Declined(_UNKNOWN)
        return staged

    def forwarded(self, body: Body, staged: dict[str, _Staged], inner: Counted, size: int) -> Body:
        values: dict[int, Expr] = {}
        for access in accesses(self.scope, body):
            if access.kind != "read" or (access.space == "shared" and access.buffer not in staged):
                raise Declined(_UNKNOWN)
            if access.space == "shared":
                store = staged[access.buffer]
                values[id(access.node)] = substitute(store.value, self.writer(store, access.index, inner.counter, size))
        return replace_where(body, lambda node: values.get(id(node)))

    def writer(self, store: _Staged, index: Poly | None, counter: str, size: int) -> dict[str, Expr]:
        """The indices of the thread that stored the element at `index`."""
        assert self.kernel.block is not None
        extents = {name: extent for name, extent in zip(_THREADS, self.kernel.block, strict=True) if extent > 1}
        strides = {name: (store.index.coefficient(name) or ZERO).constant or 0 for name in extents}
        span = 1
        for name in sorted(strides, key=strides.__getitem__):
            if strides[name] < span:
                raise Declined("several threads store to one shared element")
            span += strides[name] * (extents[name] - 1)
        if index is None or store.index.without(*extents).constant is None:
            raise Declined(_UNKNOWN)
        found, rest = {}, index - store.index.without(*extents)
        for name, stride in strides.items():
            ranges = (extents | {counter: size}).items()
            own = [v for v, extent in ranges if index.coefficient(v) == Poly.of(stride) and extent <= extents[name]]
            found[name] = Name(own[0]) if own else number(0)
            rest -= Poly.of(own[0]) * stride if own else ZERO
        if rest != ZERO:
            raise Declined("it reads a shared element whose writer cannot be told")
        return found

    def over_own_indices(self, body: Body, values: dict[str, Poly]) -> Body:
        """With `values` put in, and the author's global indices in place of the hardware's."""
        scope = self.scope
        hardware: dict[str, Poly] = {}
        for declare in self.before:
            if (
                isinstance(declare, Declare)
                and _is_index(declare, scope)
                and is_integer(scope.type_of(Name(declare.name)))
            ):
                form = self.form(Name(declare.name))
                own = [name for name in _THREADS if name in form.names]
                if len(own) == 1 and form.coefficient(own[0]) == Poly.of(1) and len(form.names & THREAD_INDICES) == 2:
                    hardware.setdefault(own[0], Poly.of(declare.name) - form.without(own[0]))

        def rewritten(form: Poly, wide: bool) -> Expr:
            new = (moved := form.at(values)) and moved.at(hardware)
            if new is None:
                raise Declined("its staged values do not depend on one running index")
            return new.expr(wide)

        def change(node: Node) -> Node | None:
            if not isinstance(node, Binary | Name | Cast) or not is_integer(type := scope.type_of(node)):
                return None
            is_arithmetic = not isinstance(node, Binary) or node.op in "+-*"
            if not is_arithmetic or not scope.is_pure(scope.inline(node)) or names(node) & scope.mutable:
                return None
            return rewritten(self.form(node), size_of(type) == 8) if not scope.is_uniform(node) else None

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

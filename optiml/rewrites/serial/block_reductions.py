"""A kernel with a mark in place of each reduction among its block's threads, however that was spelled.

Statements that only exchange partial results are run by `Partials` and leave no code. All others stay, and get the
totals that they read from the marks. Nothing may read a partial result.
"""

import itertools
from dataclasses import dataclass, field, replace

from optiml.rewrites.atomics.updates import as_atomic
from optiml.rewrites.serial.block_threads import BlockThreads
from optiml.rewrites.serial.kept_statements import Keeper, OtherUse, shared_variables
from optiml.rewrites.serial.marks import Marks
from optiml.rewrites.serial.partials import NoExchange, Part, Partials, Source, Threads, is_constant
from optiml.source.ctype import is_floating, is_pointer
from optiml.source.declined import Declined
from optiml.source.kernel import Access, Kernel, accesses, may_share_buffer, without_unused
from optiml.source.kernel.operators import ROUNDING
from optiml.source.kernel.statements import BARRIER, assign
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import (
    Assign,
    Binary,
    Body,
    Call,
    Declare,
    Evaluate,
    Expr,
    For,
    If,
    Name,
    Node,
    Stmt,
    Unary,
    While,
    number,
)
from optiml.source.trees import (
    assigned,
    bodies,
    chain,
    declared_by,
    declared_in,
    find,
    head_of,
    names,
    operands,
    substitute,
)

_MOST_ROUNDS = 1025


def has_block_reductions(kernel: Kernel) -> bool:
    """Whether it has the means for one."""
    return bool(_shared_arrays(kernel)) or _shuffles(kernel.body)


def _shared_arrays(kernel: Kernel) -> frozenset[str]:
    return frozenset(name for name in shared_variables(kernel.scope) if kernel.scope.declarations[name].dims)


def with_marks(kernel: Kernel) -> Body:
    """Declines unless there is a reduction. The body is right in blocks of `kernel.block`."""
    return kernel.analysed(_find_reductions)


def _find_reductions(kernel: Kernel) -> Body:
    if not has_block_reductions(kernel):
        raise Declined("its threads reduce nothing together")
    block, buffers, reason = (
        BlockThreads(kernel),
        _shared_arrays(kernel),
        "nothing in it reduces a value of each thread",
    )
    while True:
        marker = _Marker(Partials(block, buffers), Marks(kernel.taken | set(kernel.scope.declarations)))
        try:
            body = marker.marks.finished(marker.body(kernel.body, tuple(range(len(block)))))
            break
        except OtherUse as other:
            buffers, reason = buffers - {other.args[0]}, f"it uses `{other.args[0]}` for more than a whole reduction"
    if not marker.marks.totals:
        raise Declined(reason)
    if kernel.terms.precision == "exact" and any(
        op in ROUNDING and is_floating(s.type) for s, op in marker.marks.totals
    ):
        raise Declined("another order of summation would change the last bits", "precision")
    if names(body) & buffers:
        raise Declined("it passes the address of its shared memory on")
    return body


def needs_barriers(kernel: Kernel, found: list[Access]) -> bool:
    """Whether a thread may touch memory that another has changed."""
    pairs = itertools.permutations([access for access in found if access.space != "local"], 2)
    return any(a.kind == "write" and may_share_buffer(a, b, kernel.facts) for a, b in pairs)


def _shuffles(tree: Node | Body) -> bool:
    return any(call.function.startswith("__shfl") for call in find(tree, Call))


@dataclass
class _Marker(Keeper):
    taken: list[Source] = field(default_factory=list)  # since the block last stood together
    is_unrolling: bool = False
    has_waited: bool = False

    def body(self, body: Body, active: Threads) -> Body:
        """Of statements ahead of which the block stands together, so that marks can go there."""
        done: list[Stmt] = []
        for statement in body:
            self.taken, self.fresh, self.has_waited = [], set(), False
            new = self.statement(statement, active)
            for each in (*map(self.marks.place, self.taken), *new, *([BARRIER] if self.has_waited else [])):
                done += [] if done[-1:] == [BARRIER] == [each] else [each]
        return tuple(done)

    def nested(self, body: Body, active: Threads) -> Body:
        return without_unused(tuple(new for each in body if active for new in self.statement(each, active)))

    def exchanges(self, tree: Stmt | Expr) -> bool:
        found = accesses(self.scope, (tree if isinstance(tree, Stmt) else Evaluate(tree),))
        is_followed = any(access.buffer in self.partials.buffers for access in found)
        return is_followed or _shuffles(tree) or bool(names(tree) & self.stale)

    def statement(self, statement: Stmt, active: Threads) -> Body:
        kernel = self.partials.block.kernel
        match statement:
            case Evaluate(Call("__syncthreads")):
                self.has_waited |= self.is_unrolling
                return () if self.is_unrolling else (statement,)
            case Evaluate(Call("__syncwarp")) if not self.shares_more(kernel):
                return ()
            case Evaluate(Assign("=", target, Assign(_, Name() as own, _) as inner)) if own.name not in names(target):
                return self.statement(Evaluate(inner), active) + self.statement(assign(target, own), active)
            case Declare(name=name) if self.points_to_followed(name):
                return ()
            case _ if not self.is_unrolling and not self.exchanges(statement) and BARRIER not in find(statement, Stmt):
                return self.kept(statement, active)
            case If() if (new := self.branched(statement, active)) is not None:
                return new
            case For() | While() if self.unrolled(statement, active):
                return ()
        if (new := self.exchanged(statement, active)) is not None:
            return new
        if BARRIER in find(statement, Stmt) or (
            bodies(statement) and _shuffles(statement) and self.is_common(statement)
        ):
            return self.together(statement, active)
        return self.gathered(statement, active) or self.kept(statement, active)

    def shares_more(self, kernel: Kernel) -> bool:
        return needs_barriers(kernel, [each for each in kernel.accesses if each.buffer not in self.partials.buffers])

    def points_to_followed(self, name: str) -> bool:
        is_alias = name in self.scope.definitions and is_pointer(self.scope.type_of(Name(name)))
        return bool(names(self.scope.resolve(Name(name)) if is_alias else Name(name)) & self.partials.buffers)

    def branched(self, statement: If, active: Threads) -> Body | None:
        """If the threads' indices decide its test, or the first part of it."""
        first, *others = operands(statement.test, "&&")
        if (sides := self.partials.where(statement.test, active)) is None:
            if not others or statement.otherwise or self.partials.where(first, active) is None:
                return None
            return self.branched(
                replace(statement, test=first, then=(If(chain("&&", others), statement.then),)), active
            )
        is_stale = bool(names(statement.test) & self.stale)
        then, otherwise = self.nested(statement.then, sides[0]), self.nested(statement.otherwise, sides[1])
        is_decided = not all(sides) and not any(isinstance(each, Declare) for each in then + otherwise)
        if is_decided or all(isinstance(each, If) and each.test == self.is_first for each in then + otherwise):
            return then + otherwise
        if sides[0] == (0,) and not otherwise:
            return (replace(statement, test=self.is_first, then=then, otherwise=()),)
        if is_stale:
            raise Declined("what its threads do depends on how far a reduction has come")
        return (replace(statement, then=then, otherwise=otherwise),)

    @property
    def is_first(self) -> Expr:
        sizes = zip("xyz", self.partials.block.kernel.block or (), strict=True)
        return chain(
            "&&", [Binary("==", Name(f"threadIdx.{d}"), number(0)) for d, size in sizes if size > 1 or d == "x"]
        )

    def unrolled(self, loop: For | While, active: Threads) -> bool:
        """Whether all of its trips, which the threads' indices decide, only exchange values."""
        trial = replace(
            self, partials=self.partials.copy(), stale=set(self.stale), fresh=set(self.fresh), is_unrolling=True
        )
        steps = tuple(map(Evaluate, loop.step)) if isinstance(loop, For) else ()
        work = loop.init if isinstance(loop, For) else loop.body if loop.test_last else ()
        try:
            for _ in range(_MOST_ROUNDS):
                if (
                    trial.nested(work, active)
                    or not loop.test
                    or not (sides := trial.partials.where(loop.test, active))
                ):
                    return False
                active, work = sides[0], loop.body + steps
                if not active:
                    self.partials, self.taken, self.has_waited = trial.partials, trial.taken, trial.has_waited
                    self.stale = trial.stale - declared_in(loop)
                    return True
        except (OtherUse, Declined):
            pass
        return False

    def exchanged(self, statement: Stmt, active: Threads) -> Body | None:
        """What is left of a statement that only moves and combines partial results."""
        match statement:
            case Evaluate(Assign(_, _, value)) | Declare(value=Expr() as value) if not self.is_unrolling:
                if not (self.exchanges(value) or isinstance(value, Name) or is_constant(value, self.scope)):
                    return None
        trial, variables = self.partials.copy(), assigned(statement) | declared_by(statement)
        try:
            trial.run(statement, active)
        except NoExchange:
            return None
        taken = [source for source in trial.sources.values() if source not in self.partials.sources.values()]
        if any(source.variable in self.fresh or self.some_have_left for source in taken):
            return None
        self.partials, self.stale, self.taken = trial, self.stale | variables, self.taken + taken
        if self.is_unrolling or not variables:
            return ()
        (name,) = variables
        held = trial.held(name, active)
        is_total = isinstance(held[0], Part) and held[0].op and self.is_whole(active)
        if total := self.spelled(held, active) if is_total else None:  # so that it keeps the name that it was given
            self.stale.discard(name)
        if total or isinstance(statement, Declare):
            trial.sources.pop(name, None)
            self.fresh.add(name)
        if isinstance(statement, Declare):
            type = statement.type if total else self.scope.type_of(Name(name)) or statement.type
            return (replace(statement, value=total, type=type),)
        return (replace(assign(Name(name), total), comments=statement.comments),) if total else ()

    def gathered(self, statement: Stmt, active: Threads) -> Body:
        """An atomic with which some threads hand in parts of a total, as the first thread's atomic of the total."""
        atomic = as_atomic(statement, self.scope)
        value = atomic and atomic.unscaled(self.scope)[0]
        if not atomic or not isinstance(value, Name) or value.name not in self.stale or 0 not in active:
            return ()
        parts = [part for part in self.partials.held(value.name, active) if isinstance(part, Part)]
        leaves = [part.leaves for part in parts if part == Part(parts[0].source, part.leaves, atomic.op)]
        is_total = sum(leaves) == self.partials.everyone and sum(map(int.bit_count, leaves)) == len(self.partials.block)
        is_scalar = isinstance(atomic.pointer, Unary) and isinstance(atomic.pointer.operand, Name)
        if len(leaves) < len(active) or not is_total or not (is_scalar or self.is_common(Evaluate(atomic.pointer))):
            return ()
        total = self.marks.total(replace(parts[0], leaves=self.partials.everyone))
        return (If(self.is_first, self.kept(substitute(statement, {value.name: total}), (0,))),)

    def together(self, statement: Stmt, active: Threads) -> Body:
        """A loop or a branch that the whole block takes alike. No partial result passes into or out of it."""
        if not self.is_whole(active) or self.is_unrolling:
            raise Declined("not every thread of a block may reach one of its barriers", "divergent_barrier")
        changed = assigned(statement) - declared_in(statement)
        known = {name: self.spelled(self.partials.held(name, active), active) for name in sorted(changed & self.stale)}
        lost = {name for name, value in known.items() if value is None}
        before = [assign(Name(name), value) for name, value in known.items() if value and value != Name(name)]
        written = {access.buffer for access in accesses(self.scope, (statement,)) if access.kind != "read"}
        self.partials.slots = {slot: value for slot, value in self.partials.slots.items() if slot[0] not in written}
        self.note_changes(statement, active)
        self.lose(lost, active)
        (head,) = self.kept(head_of(statement), active)

        def inside(body: Body) -> Body:
            inner = replace(self, partials=self.partials.copy(), stale=set(self.stale))
            new = inner.body(body, active)
            ends = {
                name: inner.spelled(inner.partials.held(name, active), active)
                for name in sorted(changed & inner.stale - lost)
            }
            if None in ends.values() or (ends and own_jumps(body)):
                raise Declined("a part of a reduction passes out of a branch or loop", "dependence")
            self.some_have_left |= inner.some_have_left
            return (*new, *(assign(Name(name), value) for name, value in ends.items() if value and value != Name(name)))

        return (*before, replace(head, **{slot: inside(body) for slot, body in bodies(statement).items()}))  # type: ignore[arg-type]

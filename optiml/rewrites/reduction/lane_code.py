"""The code of one point, for a group of lanes.

Lanes share the trips of each sweep. They all run the code between sweeps, but only the first stores.
"""

from dataclasses import dataclass, field, replace

from optiml.rewrites.loops.folds import Fold
from optiml.rewrites.reduction.groups import Group
from optiml.rewrites.reduction.hazards import LEADER, Touch, conflict, touches_of
from optiml.rewrites.reduction.passes import Pass, Shape
from optiml.rewrites.reduction.split_points import Workspace
from optiml.rewrites.reduction.streams import Stream
from optiml.rewrites.reduction.sweeps import Plan, Sweep
from optiml.source.declined import Declined
from optiml.source.kernel import Access, accesses, may_share_buffer
from optiml.source.kernel.statements import under
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Block, Body, Declare, Expr, For, If, Stmt, While
from optiml.source.trees import assigned, bodies, declared_in, find, head_of, names, replace_where, with_bodies

ROWS_IN_FLIGHT = 4  # of a loop around a sweep


def check_lowers(plan: Plan, group: Group) -> None:
    """Declines if some statement between the sweeps has no form for a group."""
    lowered(plan, group, Shape())


def lowered(plan: Plan, group: Group, shape: Shape, workspace: Workspace | None = None) -> Body:
    body = plan.domain.body
    try:
        return _Block(plan, group, shape, workspace).lower(body)
    except Declined:  # whatever follows the last sweep can be left to the first lane as a whole
        end = 1 + max(at for at, statement in enumerate(body) if plan.within(statement))
        return _Block(plan, group, shape, workspace).lower((*body[:end], Block(body[end:])))


@dataclass
class _Block:
    """Lowers one list of statements. Rows that it holds in registers are stored by its end."""

    plan: Plan
    group: Group
    shape: Shape
    workspace: Workspace | None
    pending: list[Touch] = field(default_factory=list)  # since the last barrier
    deferred: frozenset[Fold] = frozenset()  # joined after a loop around this list
    done: list[Stmt] = field(default_factory=list)
    made: list[Touch] = field(default_factory=list)
    held: dict[Stream, Pass] = field(default_factory=dict)
    dirty: dict[Stream, Pass] = field(default_factory=dict)
    declared: set[Stream] = field(default_factory=set)
    known: dict[str, Expr] = field(default_factory=dict)  # variables that still have their first value

    def lower(self, body: Body) -> Body:
        for statement in body:
            if sweep := self.plan.sweep_of(statement):
                self.sweep(sweep)
            elif self.workspace and isinstance(statement, Block) and self.workspace.has_stage(statement):
                self.done += self.workspace.once(statement)
            else:
                self.between_sweeps(statement)
            self.known = {name: value for name, value in self.known.items() if name not in assigned(statement)}
            if isinstance(statement, Declare) and statement.value:
                self.known[statement.name] = statement.value
        self.store(list(self.dirty))
        return tuple(self.done)

    def emit(self, body: Body, touches: list[Touch]) -> None:
        if conflict(self.pending, touches, self.plan.domain.kernel.facts):
            self.done.append(self.group.sync())
            self.pending = []
        self.done += body
        self.pending += touches
        self.made += touches

    def shares(self, stream: Stream, found: list[Access]) -> bool:
        return any(may_share_buffer(stream.uses[0], access, self.plan.domain.kernel.facts) for access in found)

    def store(self, streams: list[Stream]) -> None:
        for stream in streams:
            own = self.dirty.pop(stream)
            written = [written for written in own.streams if written == stream]
            self.emit(own.tile.each_pack(own.tile.stores(written)), touches_of(own, written[0].uses))

    def settle(self, found: list[Access]) -> None:
        """Before accesses that go to memory: store what they may touch, and forget what they may change."""
        self.store([stream for stream in self.dirty if self.shares(stream, found)])
        changes = [access for access in found if access.kind != "read"]
        self.held = {stream: own for stream, own in self.held.items() if not self.shares(stream, changes)}

    def sweep(self, sweep: Sweep) -> None:
        own, loop = Pass.of(sweep, self.group, self.shape), sweep.loop.loop
        carried = replace(sweep.carried, folds=tuple(f for f in sweep.carried.folds if f not in self.deferred))
        before, body, after, last = self.group.around(sweep.loop, sweep.scope, carried, self.known)
        if self.workspace:  # launches order its accesses
            staged = self.workspace.staged(own, before, body, after)
            self.done += under(loop.comments, staged if self.workspace.ends_with(loop) else staged + last)
            return
        if own.is_resident:
            self.in_registers(own, before, body)
        else:
            self.settle(sweep.accesses)
            self.emit(under(loop.comments, before + own.streaming(body)), touches_of(own, sweep.accesses))
        if loop.remark:
            self.done[-1] = replace(self.done[-1], remark=loop.remark)
        self.done += (*after, *last)

    def in_registers(self, own: Pass, before: Body, body: Body) -> None:
        streams, tile, sweep = own.streams, own.tile, own.sweep
        moved = {id(use.node) for stream in streams for use in stream.uses}
        direct = [access for access in sweep.accesses if id(access.node) not in moved]
        self.settle(direct)
        self.store([old for old in self.dirty if any(new != old and self.shares(old, [*new.uses]) for new in streams)])
        fresh = [stream for stream in streams if stream.is_read and stream not in self.held]
        # What all rows share comes from a cache, so loading it early would only take up registers.
        late = [s for s in fresh if sweep.scope.is_uniform(s.offset) and self.plan.domain.axes and not s.is_written]
        early = [stream for stream in fresh if stream not in late]
        code = (
            *tile.declared([stream for stream in streams if stream not in self.declared]),
            *tile.load_all(early),
            *before,
            *own.work(body, late, ()),
        )
        reads = [use for stream in fresh for use in stream.uses if use.kind == "read"]
        self.emit(under(sweep.loop.loop.comments, code), touches_of(own, direct + reads))
        self.declared.update(streams)
        self.held |= {stream: own for stream in streams if stream not in late}
        for stream in (stream for stream in streams if stream.is_written):
            self.dirty[stream] = own
            self.held = {s: p for s, p in self.held.items() if s == stream or not self.shares(s, [*stream.uses])}
        self.settle([access for access in direct if access.kind != "read"])

    def between_sweeps(self, statement: Stmt) -> None:
        every = accesses(self.plan.domain.scope, (statement,))
        found = [access for access in every if access.space != "local"]
        self.settle(found)
        if own_jumps((statement,)):
            self.store(list(self.dirty))
        local = declared_in(statement)
        changed = assigned(statement) | {a.buffer for a in every if a.space == "local" and a.kind != "read"}
        lasts = bool(changed - local or own_jumps((statement,))) or isinstance(statement, Declare)
        stores = any(access.kind != "read" for access in found)
        if self.plan.within(statement) or (stores and lasts and bodies(statement)):
            self.compound(statement, local)
        elif not stores:
            self.emit((statement,), [Touch(access) for access in found])
        elif lasts:
            raise Declined("one of its statements both stores to memory and sets a variable")
        else:
            self.by_leader(statement, [Touch(access, LEADER) for access in found])

    def by_leader(self, statement: Stmt, touches: list[Touch]) -> None:
        self.emit((), touches)
        last = self.done[-1] if self.done else None
        if isinstance(last, If) and last.test == self.group.is_leader:
            self.done[-1] = replace(last, then=(*last.then, statement))
        else:
            bare = statement.body if isinstance(statement, Block) else (replace(statement, comments=()),)
            self.done.append(If(self.group.is_leader, bare, comments=statement.comments))

    def compound(self, statement: Stmt, local: set[str]) -> None:
        domain, repeats = self.plan.domain, isinstance(statement, For | While)
        head = head_of(statement)
        tests = [Touch(access) for access in accesses(domain.scope, (head,)) if access.space != "local"]
        if any(test.access.kind != "read" for test in tests):
            raise Declined("the test of a branch or loop stores to memory")
        self.emit((), tests)
        joined_here = self.foldable_around(statement) - self.deferred if repeats else frozenset()
        made: list[Touch] = []

        def lower(body: Body, pending: list[Touch]) -> Body:
            inner = _Block(self.plan, self.group, self.shape, None, list(pending), self.deferred | joined_here)
            new = inner.lower(body)
            made.extend(touch.forgetting(local) for touch in inner.made)
            if self.group.width and (self.plan.within(statement) or inner.group.sync() in find(new, Stmt)):
                self.check_is_uniform(statement, head)
            return new

        new = with_bodies(statement, lambda body: lower(body, self.pending))
        if repeats:  # a trip follows the accesses of the one before it
            if conflict(made, tests, domain.kernel.facts):
                raise Declined("the bounds of a loop are loaded from memory that it changes", "dependence")
            new = with_bodies(statement, lambda body: lower(body, self.pending + made))
        if isinstance(new, For) and self.only_folds_whole_rows(statement, self.deferred | joined_here):
            new = replace(new, pragma=new.pragma or f"unroll {ROWS_IN_FLIGHT}")
        folds = sorted(joined_here, key=lambda fold: fold.variable)
        self.done += [line for fold in folds for line in self.group.split(fold, self.known)]
        self.done += [new, *map(self.group.join, folds)]
        self.pending += made
        self.made += made

    def only_folds_whole_rows(self, statement: Stmt, deferred: frozenset[Fold]) -> bool:
        """Whether its trips have no loop over tiles, stores or joins, so that unrolling overlaps their loads."""
        sweeps = self.plan.within(statement)
        is_flat = all(self.plan.sweep_of(inner) for inner in find(statement, For) if inner is not statement)
        only_reads = all(access.kind == "read" for access in accesses(self.plan.domain.scope, (statement,)))
        fit = all(sweep.stop == self.shape.resident and set(sweep.carried.folds) <= deferred for sweep in sweeps)
        return bool(sweeps and deferred) and is_flat and only_reads and fit

    def check_is_uniform(self, statement: Stmt, head: Stmt) -> None:
        scope = self.plan.domain.scope
        varies = scope.depends_on(head) & (scope.varying | scope.mutable)
        if varies or own_jumps((statement,)) or any(map(own_jumps, bodies(statement).values())):
            raise Declined("the columns of a block would not all reach its barriers")

    def foldable_around(self, statement: Stmt) -> frozenset[Fold]:
        """The folds that nothing else in the statement mentions, so that lanes need to join them only after it."""
        sweeps, local = self.plan.within(statement), declared_in(statement)

        def is_private(fold: Fold) -> bool:
            own = {id(sweep.loop.loop) for sweep in sweeps if fold in sweep.carried.folds}
            return fold.variable not in local | names(replace_where(statement, lambda n: () if id(n) in own else None))

        return frozenset(fold for sweep in sweeps for fold in sweep.carried.folds if is_private(fold))

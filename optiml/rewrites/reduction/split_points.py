"""Several blocks to a point, where points are too few to fill the card.

The kernel is launched once for each of its stages: a sweep, statements between sweeps that must not run twice, or what
follows the last sweep. In a sweep's own stage each block leaves its result in a workspace. Later stages skip the sweep,
and join those results in a fixed order. A scan takes two stages: each block sums up its share of the trips, and then
runs them from where the earlier blocks end.
"""

import itertools
from dataclasses import dataclass, field, replace

from optiml.rewrites.emit.pool import pool_keeper
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.loops.folds import Carried, Fold
from optiml.rewrites.reduction.fuse_softmax import fused
from optiml.rewrites.reduction.groups import SLICE, Group
from optiml.rewrites.reduction.passes import Pass
from optiml.rewrites.reduction.sweeps import Plan
from optiml.source.ctype import INT, is_number
from optiml.source.kernel import accesses, may_change
from optiml.source.kernel.operators import IDEMPOTENT, exchanged, identity
from optiml.source.kernel.statements import THREAD, assign, constant, plus, times
from optiml.source.kernel.tidy import own_jumps
from optiml.source.printer import show
from optiml.source.syntax import (
    Binary,
    Block,
    Body,
    Conditional,
    Declare,
    Expr,
    If,
    Index,
    Jump,
    Member,
    Name,
    Stmt,
    Type,
    number,
)
from optiml.source.trees import assigned, chain, declared_in, head_of, names

MOST_BLOCKS = 4096  # with more, the card is full anyway
_RETURN = Jump("return")


def in_stages(plan: Plan) -> Plan | None:
    """With a Block for each run of statements that later stages cannot repeat. None if it cannot have stages."""
    plan = fused(plan)
    body, scope, facts = plan.domain.body, plan.domain.scope, plan.domain.kernel.facts
    places = [at for at, statement in enumerate(body) if plan.sweep_of(statement)]
    changes = [access for access in accesses(scope, body) if access.kind != "read" and access.space != "local"]

    def runs_once(statement: Stmt) -> bool:
        found = accesses(scope, (head_of(statement) if plan.sweep_of(statement) else statement,))
        return may_change(changes, found, facts)

    if any(change.space == "shared" for change in changes):
        return None
    if len(places) < len(plan.sweeps) or own_jumps(body[: places[-1]]) or any(runs_once(body[at]) for at in places):
        return None
    groups = itertools.groupby(body[: places[-1]], runs_once)
    ahead = [each for once, run in groups for each in ((Block(tuple(run)),) if once else run)]
    staged = Plan(replace(plan.domain, body=(*ahead, *body[places[-1] :])), plan.sweeps)
    handed = [name for each in ahead if isinstance(each, Block) for name in _handed_on(each, staged)]
    types = [scope.type_of(Name(name)) for name in handed]
    return staged if all(is_number(type) for type in types) else None


def _handed_on(block: Block, plan: Plan) -> list[str]:
    """The variables that the statements set, and later ones use."""
    body = plan.domain.body
    stores = [access for access in accesses(plan.domain.scope, block.body) if access.kind != "read"]
    inner = declared_in(block) - {each.name for each in block.body if isinstance(each, Declare)}
    changed = assigned(block) | {access.buffer for access in stores if access.space == "local"}
    changed |= {each.name for each in block.body if isinstance(each, Declare)}
    later = body[1 + next(at for at, each in enumerate(body) if each is block) :]
    return sorted((changed - inner) & names(later))


@dataclass
class Workspace:
    plan: Plan  # in stages
    group: Group
    parts: dict[str, tuple[Type, str]] = field(default_factory=dict)  # its members, each with its array's size

    def _constant(self, hint: str) -> Name:
        return self.group.helpers.constant(hint)

    @property
    def slices(self) -> Name:
        return self._constant("SLICES")

    @property
    def _type(self) -> str:
        return self._constant(f"{self.plan.domain.kernel.name}_parts").name

    def _stages(self, statement: Stmt) -> int:
        sweep = self.plan.sweep_of(statement)
        return 1 + bool(sweep.carried.scans) if sweep else isinstance(statement, Block)

    @property
    def _stage_count(self) -> int:
        body = self.plan.domain.body
        return sum(map(self._stages, body)) + (not self.plan.sweep_of(body[-1]))

    def _first_stage(self, statement: Stmt) -> int:
        return sum(map(self._stages, itertools.takewhile(lambda each: each is not statement, self.plan.domain.body)))

    def _is_stage(self, stage: int) -> Expr:
        return Binary("==", self._constant("stage"), number(stage))

    def has_stage(self, statement: Stmt) -> bool:
        return any(each is statement and self._stages(each) for each in self.plan.domain.body)

    def parameters(self) -> dict[str, Expr]:
        pointer, stage = self._constant("workspace"), self._constant("stage")
        own: dict[str, Expr] = {f"{self._type}* {pointer.name}": pointer} if self.parts else {}
        return {**own, **({f"int {stage.name}": stage} if self._stage_count > 1 else {})}

    def definitions(self, count: int) -> str:
        sizes = {"count": count, "lanes": self.group.lanes, "width": self.group.width}
        text = skeleton("slice_constants", slices=self.slices, type=self._type, parts=self.parts, **sizes)
        return f"{text}\n\n{pool_keeper(self.plan.domain.kernel.unit)[1]}".rstrip() if self.parts else text

    def launches(self, blocks: Expr) -> str:
        words = {"parts": self._constant("workspace").name, "stage": self._constant("stage").name}
        words["keep_pool"] = pool_keeper(self.plan.domain.kernel.unit)[0]
        sizes = {"count": self._stage_count, "has_parts": bool(self.parts), "blocks": blocks}
        return skeleton("stages", type=self._type, **sizes, **words)

    def _member(self, variable: str, type: Type, stage: int, *dims: Expr | None) -> Expr:
        name, sizes = self.group.helpers.local(f"{variable}_parts", (variable, stage)), [each for each in dims if each]
        self.parts[name] = exchanged(type), f"[{show(chain('*', sizes))}]" if sizes else ""
        return Member(Index(self._constant("workspace"), Name("blockIdx.x")), name)

    def _part(self, variable: str, type: Type, stage: int, slice: Expr) -> Expr:
        """Where a block leaves a variable's value."""
        width = self.group.width
        member = self._member(variable, type, stage, self.slices, width)
        return Index(member, plus(times(slice, width), THREAD) if width else slice)

    def _leaving(self, stage: int, work: Body, types: dict[str, Type]) -> Stmt:
        stores = tuple(assign(self._part(name, type, stage, SLICE), Name(name)) for name, type in types.items())
        handing = (If(Binary("==", self.group.lane, number(0)), stores),) if types else ()
        return If(self._is_stage(stage), (*work, *handing, _RETURN))

    def once(self, block: Block) -> Body:
        """One thread runs the statements in their own stage, and later stages take over the variables."""
        group, stage, scope = self.group, self._first_stage(block), self.plan.domain.scope
        handed = {name: scope.type_of(Name(name)) or INT for name in _handed_on(block, self.plan)}
        members = {name: self._member(name, type, stage, group.width) for name, type in handed.items()}
        if group.live:  # a column past the last takes the values of the block's first
            members = {name: Index(each, Conditional(group.live, THREAD, number(0))) for name, each in members.items()}
        stores = tuple(assign(member, Name(name)) for name, member in members.items())
        own = {each.name: each.type for each in block.body if isinstance(each, Declare)}
        loads = [
            Declare(own[name], name, member) if name in own else assign(Name(name), member)
            for name, member in members.items()
        ]
        first = If(Binary("&&", Binary("==", SLICE, number(0)), group.is_leader), (*block.body, *stores))
        return (If(self._is_stage(stage), (first, _RETURN)), *loads)

    def staged(self, own: Pass, before: Body, body: Body, after: Body) -> Body:
        """The sweep in its own stage. In a later one, each lane takes over one block's variables, and lanes join."""
        carried, lane, statement = own.sweep.carried, self.group.lane, own.sweep.loop.loop
        stage = self._first_stage(statement) + bool(carried.scans)
        ahead = (*(self._scan_starts(own, stage - 1) if carried.scans else ()), *before)
        if stage == self._stage_count - 1:
            return (*ahead, *own.streaming(body))
        types, resets = _exchanged(carried, before)
        loads = tuple(assign(Name(name), self._part(name, type, stage, lane)) for name, type in types.items())
        is_last = stage == self._stage_count - 2 and not self.plan.sweep_of(self.plan.domain.body[-1])
        return (
            *ahead,
            self._leaving(stage, (*own.streaming(body), *after), types),
            *((If(Binary("!=", SLICE, number(0)), (_RETURN,)),) if is_last else ()),
            *((If(Binary("<", lane, self.slices), loads, resets),) if types else ()),
            *after,
        )

    def ends_with(self, statement: Stmt) -> bool:
        return statement is self.plan.domain.body[-1]

    def _scan_starts(self, own: Pass, stage: int) -> Body:
        """A stage that sums up each block's share. The next starts after the earlier blocks, later ones after all."""
        group, scans = self.group, own.sweep.carried.scans
        flags = [Fold(own.restarted(scan), "|", INT) for scan in scans if scan.restarts]
        work = (
            *(assign(Name(scan.fold.variable), scan.neutral) for scan in scans),
            *(Declare(INT, flag.variable, number(0)) for flag in flags),
            *own.summing_up(),
            *map(group.join, flags),
        )
        types = {fold.variable: fold.type for fold in (*(scan.fold for scan in scans), *flags)}
        is_last = stage + 2 == self._stage_count
        count = SLICE if is_last else Conditional(self._is_stage(stage + 1), SLICE, self.slices)
        is_earlier = Name(group.helpers.owned("is_earlier", own.sweep))

        def part(name: str, neutral: Expr) -> Expr:
            return Conditional(is_earlier, self._part(name, types[name], stage, group.lane), neutral)

        starts = []
        for scan in scans:
            fold, restarts = scan.fold, part(own.restarted(scan), number(0)) if scan.restarts else number(0)
            value = part(fold.variable, scan.neutral)
            starts.append(assign(Name(fold.variable), group.scan(scan, value, restarts)))
        test = constant(Type("bool"), is_earlier.name, Binary("<", group.lane, count))
        return (self._leaving(stage, work, types), test, *starts)


def _exchanged(carried: Carried, before: Body) -> tuple[dict[str, Type], Body]:
    """The variables that a block hands on, and what a lane does that has none to take over."""
    folds = [*carried.folds, *(choice.best for choice in carried.choices)]
    types = {fold.variable: fold.type for fold in folds}
    types |= {name: type for choice in carried.choices for name, type in choice.payloads}
    types |= {each.name: each.type for each in before if isinstance(each, Declare) and not each.type.qualifiers}
    resets = [assign(Name(f.variable), identity(f.op, f.type)) for f in folds if f.op not in IDEMPOTENT]
    if running := carried.running:
        types |= {running.top: running.type, running.total: running.total_type}
        resets.append(assign(Name(running.total), number(0)))
    return types, tuple(resets)

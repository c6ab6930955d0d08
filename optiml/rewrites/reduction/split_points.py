"""Several blocks to a point, where points are too few to fill the card.

The kernel is launched once for each of its sweeps, and once more for what follows the last. In a sweep's own stage each
block leaves its result in a workspace. Later stages skip the sweep, and join those results in a fixed order.
"""

from dataclasses import dataclass, field

from optiml.rewrites.emit.skeleton import KEEP_POOL, render
from optiml.rewrites.reduction.folds import Carried
from optiml.rewrites.reduction.fuse_softmax import fused
from optiml.rewrites.reduction.groups import Group
from optiml.rewrites.reduction.helpers import Helpers, skeleton
from optiml.rewrites.reduction.sweeps import Plan, Sweep
from optiml.source.kernel import accesses, may_share_buffer
from optiml.source.kernel.operators import IDEMPOTENT, exchanged, identity
from optiml.source.kernel.statements import THREAD, assign, plus, times
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Binary, Body, Declare, Expr, If, Index, Jump, Member, Name, Type, number
from optiml.source.trees import with_bodies

SLICE, _RETURN = Name("blockIdx.y"), Jump("return")
MOST_BLOCKS = 4096  # with more, the card is full anyway


def can_slice(plan: Plan) -> bool:
    """Whether every stage can repeat the code ahead of its sweep: that only reads, and what nothing changes."""
    plan, scope = fused(plan), plan.domain.scope
    body = plan.domain.body
    places = [at for at, statement in enumerate(body) if plan.sweep_of(statement)]
    if len(places) < len(plan.sweeps) or any(sweep.carried.scans for sweep in plan.sweeps):
        return False
    ahead = tuple(with_bodies(s, lambda _: ()) if plan.sweep_of(s) else s for s in body[: places[-1] + 1])
    repeated = [access for access in accesses(scope, ahead) if access.space != "local"]
    changes = [access for access in accesses(scope, body) if access.kind != "read" and access.space != "local"]
    is_read_only = all(access.kind == "read" for access in repeated) and not own_jumps(ahead)
    return is_read_only and not any(may_share_buffer(a, b, plan.domain.kernel.facts) for a in repeated for b in changes)


def slices_for(plan: Plan, blocks: int, lanes: int, tile: int, per_sm: int) -> int:
    """For a launch of `blocks` blocks that each take `tile` trips at a time. 1 if more would not help."""
    room = per_sm * plan.domain.kernel.terms.card.sm_count // blocks
    count = min(room, lanes, (plan.longest.trips or 0) // (2 * tile))
    return count if count > 1 and can_slice(plan) else 1


@dataclass
class Workspace:
    helpers: Helpers
    plan: Plan
    parts: dict[str, Type] = field(default_factory=dict)

    @property
    def slices(self) -> Name:
        return self.helpers.constant("SLICES")

    @property
    def stage(self) -> Name:
        return self.helpers.constant("stage")

    @property
    def pointer(self) -> Name:
        return self.helpers.constant("workspace")

    @property
    def type(self) -> str:
        return self.helpers.constant(f"{self.helpers.kernel.name}_parts").name

    @property
    def sweeps(self) -> list[Sweep]:
        return [sweep for statement in self.plan.domain.body if (sweep := self.plan.sweep_of(statement))]

    @property
    def stage_count(self) -> int:
        return len(self.sweeps) + (self.plan.domain.body[-1] is not self.sweeps[-1].loop.loop)

    def parameters(self) -> dict[str, Expr]:
        own = {f"{self.type}* {self.pointer.name}": self.pointer} if self.parts else {}
        return {**own, **({f"int {self.stage.name}": self.stage} if self.stage_count > 1 else {})}

    def definitions(self, group: Group, count: int) -> str:
        sizes = {"count": count, "lanes": group.lanes, "width": group.width}
        text = skeleton("slice_constants", slices=self.slices, type=self.type, parts=self.parts, **sizes)
        return f"{text}\n\n{render(KEEP_POOL, name=self._keep_pool)}" if self.parts else text

    @property
    def _keep_pool(self) -> str:
        return self.helpers.constant("keep_pool_memory").name

    def launches(self, blocks: Expr) -> str:
        names = {"type": self.type, "parts": self.pointer, "stage": self.stage.name, "keep_pool": self._keep_pool}
        return skeleton("stages", count=self.stage_count, has_parts=bool(self.parts), blocks=blocks, **names)

    def staged(self, sweep: Sweep, group: Group, before: Body, work: Body, after: Body) -> Body:
        """The sweep in its own stage. In a later one, each lane takes over one block's variables, and lanes join."""
        at = self.sweeps.index(sweep)
        if at == self.stage_count - 1:
            return work
        types, resets = _exchanged(sweep.carried, before)
        fields = {name: self.helpers.local(f"{name}_parts", (name, at)) for name in types}
        self.parts |= {fields[name]: exchanged(type) for name, type in types.items()}

        def part(name: str, slice: Expr) -> Expr:
            place = plus(times(slice, group.width), THREAD) if group.width else slice
            return Index(Member(Index(self.pointer, Name("blockIdx.x")), fields[name]), place)

        stores = tuple(assign(part(name, SLICE), Name(name)) for name in types)
        loads = tuple(assign(Name(name), part(name, group.lane)) for name in types)
        leaving = (If(Binary("==", group.lane, number(0)), stores),) if types else ()
        own = If(Binary("==", self.stage, number(at)), (*work, *after, *leaving, _RETURN))
        rest = (If(Binary("!=", SLICE, number(0)), (_RETURN,)),) if sweep is self.sweeps[-1] else ()
        return (own, *rest, *((If(Binary("<", group.lane, self.slices), loads, resets),) if types else ()), *after)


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

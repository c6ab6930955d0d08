"""Several blocks to a point, where points are too few to fill the card.

Each block leaves its result in a static workspace, and the last to finish joins them in a fixed order. That keeps
determinism, but two calls may no longer run at once.
"""

from dataclasses import dataclass, field

from optiml.rewrites.reduction.folds import Carried
from optiml.rewrites.reduction.fuse_softmax import fused
from optiml.rewrites.reduction.groups import Group
from optiml.rewrites.reduction.helpers import Helpers, skeleton
from optiml.rewrites.reduction.sweeps import Plan
from optiml.source.kernel import accesses
from optiml.source.kernel.operators import IDEMPOTENT, exchanged, identity
from optiml.source.kernel.statements import THREAD, assign, plus, power_of_two_above, times, under
from optiml.source.syntax import (
    Binary,
    Block,
    Body,
    Call,
    Declare,
    Expr,
    If,
    Index,
    Jump,
    Literal,
    Name,
    Type,
    Unary,
    number,
)
from optiml.source.trees import find

SLICE = Name("blockIdx.y")


def can_slice(plan: Plan) -> bool:
    """Whether a workspace is allowed, and the point is one reduction that only reads, followed by anything."""
    plan, kernel = fused(plan), plan.domain.kernel
    sweep, body = plan.longest, plan.domain.body
    at = next((at for at, statement in enumerate(body) if statement is sweep.loop.loop), None)
    streams = {site.stream for site in kernel.launches}
    is_serial = len(streams) == 1 and all(isinstance(stream, Literal | Name) for stream in streams)
    if "capture" in kernel.terms.keep or not is_serial or any(site.in_loop for site in kernel.launches):
        return False
    if at is None or len(plan.sweeps) > 1 or sweep.carried.scans or sweep.carried == Carried():
        return False
    return all(access.kind == "read" for access in accesses(plan.domain.scope, body[: at + 1]))


def slices_for(plan: Plan, blocks: int, lanes: int, tile: int, per_sm: int) -> int:
    """For a launch of `blocks` blocks that each take `tile` trips at a time. 1 if more would not help."""
    room = per_sm * plan.domain.kernel.terms.card.sm_count // blocks
    count = min(room, lanes, (plan.longest.trips or 0) // (2 * tile))
    return count if count > 1 and can_slice(plan) else 1


@dataclass
class Workspace:
    helpers: Helpers
    parts: dict[str, Type] = field(default_factory=dict)

    @property
    def slices(self) -> Name:
        return self.helpers.constant("SLICES")

    @property
    def most(self) -> Name:
        return self.helpers.constant("MOST_SLICED_BLOCKS")

    def _named(self, hint: str) -> str:
        return self.helpers.kernel.unit.fresh(f"{self.helpers.kernel.name}_{hint}")

    def definitions(self, group: Group, count: int, blocks: int) -> str:
        names = {"slices": self.slices, "most": self.most, "arrivals": self._named("arrivals"), "parts": self.parts}
        sizes = {"count": count, "capacity": 2 * power_of_two_above(blocks), "lanes": group.lanes, "width": group.width}
        return skeleton("slice_constants", **names, **sizes)

    def joined(self, group: Group, carried: Carried, before: Body, after: Body) -> Body:
        """Each lane of the last block takes over one block's variables, and the lanes join theirs once more."""
        folds = [*carried.folds, *(choice.best for choice in carried.choices)]
        types = {fold.variable: fold.type for fold in folds}
        types |= {name: type for choice in carried.choices for name, type in choice.payloads}
        types |= {
            declare.name: declare.type
            for declare in before
            if isinstance(declare, Declare) and not declare.type.qualifiers
        }
        resets = [assign(Name(f.variable), identity(f.op, f.type)) for f in folds if f.op not in IDEMPOTENT]
        if running := carried.running:
            types |= {running.top: running.type, running.total: running.total_type}
            resets.append(assign(Name(running.total), number(0)))
        parts = {name: self._named(f"{name}_parts") for name in types}
        self.parts |= {parts[name]: exchanged(type) for name, type in types.items()}

        def part(name: str, slice: Expr) -> Expr:
            place = plus(times(Name("blockIdx.x"), self.slices), slice)
            return Index(Name(parts[name]), plus(times(place, group.width), THREAD) if group.width else place)

        stores = tuple(assign(part(name, SLICE), Name(name)) for name in types)
        loads = tuple(assign(Name(name), Call("__ldcg", (Unary("&", part(name, group.lane)),))) for name in types)
        arrivals = Unary("&", Index(Name(self._named("arrivals")), Name("blockIdx.x")))
        is_last = Call(self.helpers.function("arrives_last"), (arrivals,))
        exchange = (
            If(Binary("==", group.lane, number(0)), stores),
            If(Unary("!", is_last), (Jump("return"),)),
            If(Binary("<", group.lane, self.slices), loads, tuple(resets)),
        )
        first = (Block(after),) if find(after, Declare) else after
        return (*first, *under(("// The last block to finish joins the results of all.",), exchange), *after)

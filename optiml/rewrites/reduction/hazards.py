"""When lanes that now share a point's accesses must wait for each other."""

from collections.abc import Iterable
from dataclasses import dataclass

from optiml.rewrites.reduction.passes import Pass
from optiml.source.kernel import ZERO, Access, Facts, Poly, may_share_buffer
from optiml.source.trees import declared_in

LEADER = (ZERO,)


@dataclass(frozen=True)
class Touch:
    """An access, and what decides the lane that makes it: equal owners touch an element from the same lane."""

    access: Access
    owner: tuple[Poly, ...] | None = None

    def forgetting(self, variables: set[str]) -> "Touch":
        """As seen from where the variables have other values."""
        return Touch(self.access) if any(part.names & variables for part in self.owner or ()) else self


def touches_of(own: Pass, found: Iterable[Access]) -> list[Touch]:
    loop, scope = own.sweep.loop, own.sweep.scope
    local, start = declared_in(loop.body), scope.form(own.start)

    def owner(index: Poly | None) -> tuple[Poly, ...] | None:
        stride = index and index.coefficient(loop.counter)
        if not index or not stride or stride == ZERO or index.names & local:
            return None
        parts = (index.without(loop.counter), stride, start, Poly.of(own.tile.width))
        return parts if all(map(scope.is_stable, parts)) else None

    return [Touch(access, owner(access.index)) for access in found if access.space != "local"]


def conflict(earlier: Iterable[Touch], later: list[Touch], facts: Facts) -> bool:
    def races(a: Touch, b: Touch) -> bool:
        x, y = a.access, b.access
        if (x.kind == y.kind and x.kind != "write") or not may_share_buffer(x, y, facts):
            return False
        is_same_element = x.buffer == y.buffer or (facts.coincide(x.buffer, y.buffer) and x.type == y.type)
        return a.owner is None or a.owner != b.owner or not (a.owner == LEADER or is_same_element)

    return any(races(a, b) for a in earlier for b in later)

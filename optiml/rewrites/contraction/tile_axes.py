"""A domain whose axes are grouped into rows, columns and batches, and the definitions that its indices rest on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from optiml.rewrites.emit.digits import Digits, timed_extent
from optiml.rewrites.pointwise.register_accumulator import in_registers
from optiml.source.declined import Declined
from optiml.source.kernel import Domain, Poly, Scope, accesses, may_change
from optiml.source.kernel.inductions import without_inductions
from optiml.source.syntax import Body, Declare, Evaluate, Expr, Name, Node
from optiml.source.trees import declared_in, names


@dataclass(frozen=True, eq=False)
class Tiling:
    """A block takes a tile of rows and columns from one batch."""

    domain: Domain
    batches: Digits
    rows: Digits
    columns: Digits  # the output is contiguous along these, if along any
    definitions: tuple[Declare, ...]  # what code that is moved may use, in order

    @property
    def scope(self) -> Scope:
        return self.domain.scope

    def timed(self, group: Digits) -> int:
        return timed_extent(group, self.domain)

    def timed_blocks(self, tile_m: int, tile_n: int) -> int:
        return self.timed(self.batches) * -(-self.timed(self.rows) // tile_m) * -(-self.timed(self.columns) // tile_n)


def inputs(scope: Scope, value: Expr | tuple[Expr, ...] | Poly) -> set[str]:
    """The axes, counters, parameters and changing variables in a value, once all definitions are substituted.

    Unlike Scope.depends_on, a counter does not depend on the branches around its loop.
    """
    found = value.names if isinstance(value, Poly) else names(value)
    return names(tuple(scope.inline(Name(name)) for name in found))


def fixed(body: Body, scope: Scope) -> tuple[Declare, ...]:
    """The variables that keep their first value."""
    return tuple(s for s in body if isinstance(s, Declare) and s.name in scope.definitions)


def needed(definitions: tuple[Declare, ...], uses: tuple[Node, ...]) -> tuple[Declare, ...]:
    """The definitions that `uses` depend on."""
    wanted, found = names(uses), []
    for declare in reversed(definitions):
        if declare.name in wanted:
            found.append(replace(declare, joined=False, comments=()))
            wanted = wanted - {declare.name} | names(declare.value)
    return tuple(reversed(found))


def readings(domain: Domain) -> Iterator[Domain]:
    """The domain as it is and with its flat indices split, each with accumulators in registers and no inductions."""
    for whole in dict.fromkeys((domain, domain.split)):
        yield in_registers(replace(whole, body=without_inductions(whole.body, whole.scope)))


def check_can_move(tiling: Tiling, values: tuple[Expr, ...], given: set[str]) -> None:
    """Decline unless another thread can compute the values, at another time, from the axes and the `given` names."""
    domain, definitions = tiling.domain, needed(tiling.definitions, values)
    local = declared_in(domain.body) - {declare.name for declare in definitions}
    if changing := sorted(names((*values, *definitions)) & (local - given)):
        raise Declined(f"a value that threads would share uses `{changing[0]}`, which has no fixed definition")
    reads = accesses(domain.scope, (*definitions, *map(Evaluate, values)))
    if may_change(domain.accesses, reads, domain.kernel.facts):
        raise Declined("it stores to a buffer that may overlap one of its inputs", "dependence")

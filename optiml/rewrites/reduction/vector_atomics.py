"""The atomics of a loop whose trips go to neighbouring addresses, and those that a pack can issue as one."""

from optiml.rewrites.atomics.updates import Atomic, as_atomic
from optiml.rewrites.reduction.streams import element_type
from optiml.rewrites.reduction.sweeps import Sweep
from optiml.source.ctype import FLOAT
from optiml.source.kernel import ONE, Access, Kernel, may_share_buffer
from optiml.source.kernel.scope import outside
from optiml.source.syntax import Expr
from optiml.source.trees import assigned, declared_in

VECTOR = 4  # floats in one atomic


def along_row(sweep: Sweep) -> list[Access]:
    atomics = [access for access in sweep.accesses if access.kind == "atomic" and access.space == "global"]
    return [access for access in atomics if access.index and access.index.coefficient(sweep.loop.counter) == ONE]


def in_vectors(sweep: Sweep, width: int, kernel: Kernel) -> list[tuple[Atomic, Expr]]:
    """Float sums that every trip makes and that can wait for the end of their pack, each with its address.

    The address is written over the counter and variables from outside the loop.
    """
    if width % VECTOR or kernel.terms.card.capability < (9, 0) or sweep.carried.scans or sweep.second_phase:
        return []
    body, found = sweep.loop.body, []
    local = declared_in(body)
    for atomic in filter(None, (as_atomic(statement, sweep.scope) for statement in body)):
        own = next((access for access in along_row(sweep) if access.node is atomic.statement.expr), None)
        if not own or not own.index or (atomic.function, atomic.type) != ("atomicAdd", FLOAT):
            continue
        is_alone = sum(may_share_buffer(own, access, kernel.facts) for access in sweep.accesses) == 1
        is_fixed = not own.index.names & (local | assigned(body))
        pointer = outside(atomic.pointer, local, sweep.scope)
        if pointer and is_alone and is_fixed and element_type(kernel, own.buffer):
            found.append((atomic, pointer))
    return found

"""The loops of a point whose trips lanes can share, and which of them they should."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from optiml.rewrites.atomics.float_extrema import STAND_IN
from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.emit.threads import lines_at
from optiml.rewrites.loops.folds import Carried, check_carried
from optiml.rewrites.reduction.loop_form import prepared
from optiml.rewrites.reduction.streams import Stream, streams_of
from optiml.source.ctype import is_floating
from optiml.source.declined import Declined
from optiml.source.kernel import (
    ONE,
    ZERO,
    Access,
    Counted,
    Domain,
    Poly,
    Scope,
    accesses,
    as_update,
    carried,
    carried_variables,
    counted,
    may_share_buffer,
)
from optiml.source.kernel.calls import is_atomic
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Assign, Body, Call, Evaluate, For, Index, Name, Stmt, While, number
from optiml.source.trees import bodies, declared_in, find, head_of, map_bodies, names, substitute, with_bodies

INDEPENDENT = "ivdep"  # the pragma of a loop whose trips were threads, so that none depends on another through memory
FEWEST_TRIPS = 8  # for a loop to be worth sharing
GUESSED_TRIPS = 64  # where the data decide
_COMBINING_COST = 4  # of a group's shuffles, in requests


@dataclass(frozen=True, eq=False)
class Sweep:
    """A loop that counts up by one, and whose trips depend on each other only through `carried`."""

    loop: Counted
    scope: Scope
    carried: Carried
    streams: list[Stream]
    trips: int | None  # in the timed workload
    second_phase: int = 0  # of two fused loops: where the second one's statements start

    @property
    def stop(self) -> Poly:
        return self.scope.form(self.loop.stop)

    @property
    def accesses(self) -> list[Access]:
        return accesses(self.scope, (self.loop.loop,))


@dataclass(frozen=True)
class Plan:
    domain: Domain  # with prepared loops
    sweeps: list[Sweep]

    def sweep_of(self, statement: Stmt) -> Sweep | None:
        return next((sweep for sweep in self.sweeps if sweep.loop.loop is statement), None)

    def within(self, statement: Stmt) -> list[Sweep]:
        return [sweep for loop in find(statement, For) if (sweep := self.sweep_of(loop))]

    def loops_around(self, sweep: Sweep) -> list[For]:
        loops = [loop for loop in find(self.domain.body, For) if loop is not sweep.loop.loop]
        return [loop for loop in loops if sweep in self.within(loop)]

    @property
    def longest(self) -> Sweep:
        return max(self.sweeps, key=lambda sweep: sweep.trips or GUESSED_TRIPS)


def check_sweep(statement: Stmt, scope: Scope, domain: Domain) -> Sweep:
    kernel, loop = domain.kernel, counted(statement, scope)
    if loop is None or loop.step != ONE or own_jumps(loop.body):
        raise Declined("the trips of its loop cannot be counted beforehand", "loop")
    if names(loop.start) & carried_variables(loop):
        raise Declined(f"the loop over `{loop.counter}` starts at a variable that it changes", "dependence")
    trips = timed_trips(statement, scope, domain)
    if trips is not None and trips < FEWEST_TRIPS:
        raise Declined(f"the loop over `{loop.counter}` is too short to share", "no_gain")
    local = declared_in(loop.body)
    for access in accesses(scope, loop.body):
        if access.kind != "read" and access.space == "local" and access.buffer not in local:
            raise Declined(f"the loop over `{loop.counter}` changes the local array `{access.buffer}`", "dependence")
        if access.kind == "atomic" and _rounds(access) and "determinism" in kernel.terms.keep:
            raise Declined("sharing its float atomics would give up their fixed order", "determinism")
    if len([c for c in find(loop.body, Call) if is_atomic(c)]) > sum(map(_is_atomic, find(loop.body, Evaluate))):
        raise Declined("its loop uses the result of an atomic", "dependence")
    folds = check_carried(loop, scope, kernel)
    if loop.loop.pragma != INDEPENDENT and (
        reason := carried(_without_appends(loop, folds, scope, domain), scope, kernel.facts)
    ):
        raise Declined(reason, "dependence")
    return Sweep(loop, scope, folds, streams_of(loop, scope, kernel), trips)


def _without_appends(loop: Counted, folds: Carried, scope: Scope, domain: Domain) -> Counted:
    """Without the stores that add to a list: no two meet, as each is at a count that then rises."""
    found, counts = accesses(scope, loop.body), {scan.fold.variable for scan in folds.scans if not scan.restarts}
    local = declared_in(loop.body) | carried_variables(loop) | {loop.counter}
    steps = [update for statement in find(loop.body, Stmt) if (update := as_update(statement))]
    counts -= names(tuple(s.target for s in steps if s.op != "+" or scope.constant(s.value) != 1))

    def is_appended(store: Access, later: Body) -> bool:
        index, others = store.index, [a for a in found if may_share_buffer(a, store, domain.kernel.facts)]
        if index is None or index.has_loads or len(others) > 1 or len(moving := index.names & local) != 1:
            return False
        (count,) = moving
        rises = any((update := as_update(each)) and update.target == Name(count) for each in later)
        return count in counts and rises and ((index.coefficient(count) or ZERO).constant or 0) >= store.width

    def change(body: Body) -> Body:
        kept = list(body)
        for at, statement in enumerate(body):
            match statement:
                case Evaluate(Assign("=", Index(), value)) if is_appended(accesses(scope, (statement,))[-1], body[at:]):
                    kept[at] = Evaluate(value)
        return tuple(kept)

    body = map_bodies(loop.body, change) if counts else loop.body
    return replace(loop, loop=replace(loop.loop, body=body))


def _rounds(atomic: Access) -> bool:
    return is_floating(atomic.type) and isinstance(atomic.node, Call) and not STAND_IN.match(atomic.node.function)


def _is_atomic(statement: Evaluate) -> bool:
    call = statement.expr
    return isinstance(call, Call) and is_atomic(call) and not call.function.startswith(("atomicExch", "atomicCAS"))


def timed_trips(statement: Stmt, scope: Scope, domain: Domain) -> int | None:
    """For a point in the middle of the domain, and in the middle of the loops whose ends are sizes."""
    if (loop := counted(statement, scope)) is None:
        return None
    facts = domain.kernel.facts
    middle = {axis.name: number((facts.timed(axis.upper) or 2) // 2) for axis in domain.axes}
    span = scope.form(loop.stop) - scope.form(loop.start)
    for outer in find(domain.body, For) if span.names & scope.counters else ():
        if (own := counted(outer, domain.scope)) and own.counter != loop.counter:
            ends = facts.timed(substitute((domain.scope.form(own.start) + domain.scope.form(own.stop)).expr(), middle))
            middle |= {} if ends is None else {own.counter: number(ends // 2)}
    length, step = facts.timed(substitute(span.expr(), middle)), facts.timed(loop.step)
    return -(-length // step) if isinstance(length, int) and step else None


def lines(access: Access, variable: str, domain: Domain, scope: Scope) -> float:
    """Roughly the 128-byte lines in one request of a warp whose lanes run along the variable."""
    if access.space != "global" or (access.index and variable not in scope.depends_on(access.index)):
        return 1
    stride = access.index and access.index.coefficient(variable)
    return lines_at(abs(domain.kernel.facts.timed(stride) or 32) if stride and stride != ZERO else None, access)


def requests(body: Body, variable: str, domain: Domain, scope: Scope) -> float:
    """The lines that a warp touches in running the statements, with its lanes along the variable."""
    return sum(
        lines(access, variable, domain, scope)
        * math.prod(timed_trips(loop, scope, domain) or GUESSED_TRIPS for loop in access.loops)
        for access in accesses(scope, body)
    )


def check_plan(domain: Domain, helpers: Helpers, variable_of: Callable[[Sweep], str]) -> tuple[Plan, float]:
    """The cheapest choice of loops to share, and its requests for each point.

    `variable_of` says along which variable the lanes of a warp would run, if a loop were shared.
    """
    reasons: list[Declined] = []

    def cheapest(body: Body) -> tuple[Body, list[Sweep], float]:
        choices = [choose(statement) for statement in body]
        statements = tuple(statement for new, _, _ in choices for statement in new)
        return statements, [sweep for _, sweeps, _ in choices for sweep in sweeps], sum(cost for *_, cost in choices)

    def choose(statement: Stmt) -> tuple[Body, list[Sweep], float]:
        parts = {id(inner): cheapest(inner) for inner in bodies(statement).values()}
        trips = timed_trips(statement, domain.scope, domain) or GUESSED_TRIPS
        cost = sum(cost for *_, cost in parts.values()) * (trips if isinstance(statement, For | While) else 1)
        cost += requests((head_of(statement),), "", domain, domain.scope)
        inside = [sweep for _, sweeps, _ in parts.values() for sweep in sweeps]
        serial = (with_bodies(statement, lambda inner: parts[id(inner)][0]) if inside else statement,), inside, cost
        if not isinstance(statement, For | While):
            return serial
        loop = counted(statement, domain.scope)
        new = prepared(loop, domain.scope, helpers) if loop else (statement,)
        try:
            sweep = check_sweep(new[-1], domain.scope.within(new), domain)
        except Declined as refusal:
            reasons.append(refusal)
            return serial
        shared = requests(new[-1:], variable_of(sweep), domain, sweep.scope) / min(trips, 32) + _COMBINING_COST
        return (new, [sweep], shared) if shared < cost or not inside else serial

    body, sweeps, cost = cheapest(domain.body)
    if not sweeps:
        raise reasons[-1] if reasons else Declined("it has no loop")
    plan = Plan(replace(domain, body=body), sweeps)
    serial, whole = (requests(part, "", domain, plan.domain.scope) for part in (_serial_part(body, sweeps), body))
    if reasons and serial > whole / 4:  # every lane would repeat it
        raise max(reasons, key=lambda reason: reason.code != "no_gain")
    return plan, cost


def _serial_part(body: Body, sweeps: list[Sweep]) -> Body:
    shared = {id(sweep.loop.loop) for sweep in sweeps}
    kept = (statement for statement in body if id(statement) not in shared)
    return tuple(with_bodies(statement, lambda inner: _serial_part(inner, sweeps)) for statement in kept)

"""For a loop whose trips depend on each other but seldom act: lanes test many trips at once, and skip the idle ones.

The trips that act still run one by one and in their order, so the k best, a heap, a list of neighbours or a record
come out as they did, whatever code keeps them.
"""

from dataclasses import dataclass, replace

from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.emit.kernel_edits import install
from optiml.rewrites.reduction.groups import Group
from optiml.rewrites.reduction.idle_trips import ACTS, Trips
from optiml.rewrites.reduction.in_step import InStep
from optiml.rewrites.reduction.layouts import in_rows
from optiml.rewrites.reduction.loop_form import prepared
from optiml.rewrites.reduction.sweeps import check_sweep, requests, timed_trips
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.rewrites.serial.serial_domain import serial_domain
from optiml.source.ctype import INT, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import ONE, Domain, Kernel, accesses, counted, without_unused
from optiml.source.kernel.poly import LONG
from optiml.source.kernel.statements import THREAD, assign, constant, power_of_two_above, under, unrolled
from optiml.source.printer import show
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
    Name,
    number,
)
from optiml.source.trees import find, rename, replace_where

_FEWEST_TRIPS = 128
_GUESSED_TRIPS = 256  # where the data decide
_WARP = 32


@dataclass(frozen=True)
class _Plan:
    domain: Domain
    trips: Trips
    length: int  # of the loop, in the timed workload


def _check_loop(statement: For, domain: Domain) -> _Plan:
    scope, loop = domain.scope, counted(statement, domain.scope)
    if loop is None or loop.step != ONE or (size_of(scope.type_of(Name(loop.counter))) or 0) < 4:
        raise Declined("the trips of its loop cannot be counted beforehand", "loop")
    length = timed_trips(statement, scope, domain) or _GUESSED_TRIPS
    if length < _FEWEST_TRIPS:
        raise Declined(f"the loop over `{loop.counter}` is too short to look ahead in", "no_gain")
    trips = Trips(loop, scope, domain.kernel.facts)
    if any(map(trips.reads_changes, accesses(scope, (Evaluate(loop.stop),)))):
        raise Declined("the bounds of a loop are loaded from memory that it changes", "dependence")
    if trips.probe in ((), (ACTS,)):
        raise Declined(f"which trips of the loop over `{loop.counter}` act cannot be told ahead", "dependence")
    if timed_trips(statement, scope, domain) is None and not trips.asks_state:
        raise Declined(f"nothing suggests that the loop over `{loop.counter}` is long and mostly idle", "no_gain")
    try:
        new = prepared(loop, scope, Helpers.around(domain))
        check_sweep(new[-1], scope.within(new), domain)
    except Declined:
        return _Plan(domain, trips, length)
    raise Declined(f"lanes can share all trips of the loop over `{loop.counter}`", "no_gain")


def check_trips_can_be_skipped(kernel: Kernel) -> _Plan:
    """The longest of the loops in which they can."""
    domain = serial_domain(kernel)
    plans, reasons = [], []
    for statement in find(domain.body, For):
        try:
            plans.append(_check_loop(statement, domain))
        except Declined as refusal:
            reasons.append(refusal)
    if not plans:
        raise max(reasons, key=lambda reason: reason.code == "dependence", default=Declined("it has no loop"))
    plan = max(plans, key=lambda plan: plan.length)
    InStep(domain, Group(Helpers.around(domain), THREAD, THREAD), plan.trips.loop.loop).lowered()
    return plan


def options(kernel: Kernel) -> list[Option]:
    plan, card = kernel.analysed(check_trips_can_be_skipped), kernel.terms.card
    domain, trips = plan.domain, plan.trips
    filling = card.sm_count * card.threads_per_sm // (domain.timed_points or 1)
    along_loop = requests(trips.probe, trips.loop.counter, domain, domain.scope)
    along_points = [requests(trips.probe, axis.name, domain, domain.scope) for axis in domain.axes]
    if filling < 4 and min(along_points, default=along_loop) <= along_loop:
        raise Declined("its threads are many, and their accesses coalesce no worse than those of lanes", "no_gain")
    trust = 1.0 if trips.asks_state else 0.7
    widest = min(1024, power_of_two_above(filling), power_of_two_above(plan.length // 64))
    shapes = [(_WARP, 8 if plan.length >= 8192 else 2, 0.9), (_WARP, 4 if plan.length >= 2048 else 1, 0.6)]
    shapes.append((widest, 4, 0.95 if widest > 8 * _WARP else 0.5) if widest > _WARP else (8, 4, 0.4))
    return [Option({"lanes": lanes, "depth": depth}, prior * trust) for lanes, depth, prior in shapes]


def _skipping(plan: _Plan, group: Group, depth: Name) -> Body:
    """Advances the counter to the first trip in reach that acts, or else to the last in reach."""
    loop, scope = plan.trips.loop, plan.domain.scope
    hints = ("reach", "idle", "turn", "offset", f"{loop.counter}_ahead")
    reach, idle, turn, offset, ahead = (Name(group.helpers.local(hint)) for hint in hints)
    counter, window = Name(loop.counter), Binary("*", group.lanes, depth)
    left: Expr = Binary("-", loop.stop, counter)
    if scope.type_of(left) == INT and (scope.constant(loop.start) is None or scope.form(loop.start).offset < 0):
        left = Binary("-", Cast(LONG, loop.stop), counter)
    found = assign(idle, Call("min", (idle, offset)))
    probe = without_unused(replace_where(plan.trips.probe, lambda node: found if node == ACTS else None))
    own = {declare.name: group.helpers.local(f"{declare.name}_ahead") for declare in find(probe, Declare)}
    test = (
        constant(INT, offset.name, Call("min", (Binary("+", Binary("*", turn, group.lanes), group.lane), reach))),
        constant(loop.type, ahead.name, Binary("+", counter, offset)),
        *rename(probe, {**own, loop.counter: ahead.name}),
    )
    body = (
        constant(INT, reach.name, Binary("-", Conditional(Binary("<", left, window), left, window), number(1))),
        Declare(INT, idle.name, reach),
        unrolled(turn.name, depth, test),
        Evaluate(Assign("+=", counter, group.reduce("min", idle))),
    )
    return under(("// Each lane tests some of the next trips. Those before the first that acts are skipped.",), body)


def transform(kernel: Kernel, settings: Settings) -> str:
    plan = kernel.analysed(check_trips_can_be_skipped)
    domain, helpers, loop = plan.domain, Helpers.around(plan.domain), plan.trips.loop
    meaning = "trips that each of them tests at a time"
    layout = in_rows(domain, helpers, "loop", settings["lanes"], settings["depth"], meaning)
    body = InStep(domain, layout.group, loop.loop, _skipping(plan, layout.group, layout.packs)).lowered()
    note = f"{show(layout.group.lanes)} threads run each point in step, and look ahead in its loop over {loop.counter}."
    return install(domain.kernel, replace(layout.version(body, note), preamble=helpers.preamble(layout.constants)))


REWRITE = KernelRewrite(
    name="look_ahead",
    title="Test a loop's trips side by side, and run only those that act",
    rationale="Few candidates enter a list of the best. Lanes that test them together coalesce their loads and fill "
    "the card.",
    size="algorithm",
    relieves=("uncoalesced", "occupancy", "latency", "l1"),
    options=options,
    transform=transform,
)

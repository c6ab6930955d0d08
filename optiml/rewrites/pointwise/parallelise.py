"""Give a thread of its own to each trip of a loop whose trips are independent."""

from collections.abc import Iterator
from dataclasses import replace

from optiml.rewrites.emit.kernel_edits import install
from optiml.rewrites.emit.threads import by_locality, point_version
from optiml.rewrites.loops.interchange import with_row_outermost
from optiml.rewrites.loops.rectangles import with_fixed_ends, with_unit_steps
from optiml.rewrites.pointwise.register_accumulator import in_registers
from optiml.rewrites.pointwise.vectorize import check_not_yet_tiled
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.rewrites.serial.serial_domain import serial_domain
from optiml.source.declined import Declined, first_of, unless_declined
from optiml.source.kernel import (
    ONE,
    Axis,
    Domain,
    Kernel,
    accesses,
    carried,
    carried_variables,
    counted,
    domain_of,
    may_change,
)
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Declare, For
from optiml.source.trees import find


def check_independent_trips(domain: Domain) -> Domain:
    """The domain with the loop that is all of its work as one more axis."""
    scope, facts, ahead = domain.scope, domain.kernel.facts, domain.body[:-1]
    loop = counted(domain.body[-1], scope) if domain.body else None
    if loop is None or not all(isinstance(s, Declare) and s.name in scope.definitions for s in ahead):
        raise Declined("its work is not one counted loop")
    lower, upper = scope.form(loop.start), scope.form(loop.stop)
    is_regular = loop.step == ONE and not own_jumps(loop.body)
    if not is_regular or not all(map(scope.is_size, (lower, upper))):
        raise Declined(f"the loop over `{loop.counter}` does not take the same single steps at every point", "loop")
    if variables := sorted(carried_variables(loop)):
        raise Declined(f"the loop over `{loop.counter}` carries `{variables[0]}` from trip to trip", "dependence")
    if reason := carried(loop, scope, facts):
        raise Declined(reason, "dependence")
    inside = accesses(scope, loop.body)
    if may_change(inside, accesses(scope, ahead), facts):
        raise Declined(f"the loop over `{loop.counter}` may change what is loaded ahead of it", "dependence")
    if any(access.kind == "atomic" for access in inside):
        raise Declined("it uses atomics", "atomics")
    axis = Axis(loop.counter, replace(loop.type, qualifiers=()), lower, upper, (), comments=loop.loop.comments)
    return replace(domain, axes=(*domain.axes, axis), body=(*ahead, *loop.body))


def _with_one_more_axis(domain: Domain) -> Domain:
    try:
        return check_independent_trips(with_fixed_ends(domain))
    except Declined as refusal:
        if (turned := unless_declined(with_row_outermost, domain)) is None:
            raise refusal
    return in_registers(check_independent_trips(turned))


def with_loops_as_axes(domain: Domain) -> Iterator[Domain]:
    """After one loop, after two, and so on."""
    while wider := unless_declined(_with_one_more_axis, domain.split):
        yield (domain := wider)


def _widened_from(domain: Domain) -> list[Domain]:
    check_not_yet_tiled(domain)
    first = _with_one_more_axis(with_unit_steps(domain))
    return [domain, first, *with_loops_as_axes(first)]


def _widened(kernel: Kernel) -> list[Domain]:
    """Its points as they are, and with each further loop as an axis. A single thread has one point."""
    own = unless_declined(domain_of, kernel)
    has_serial_loops = not kernel.scope.obstacle and (own is None or bool(find(own.body, For)))
    return first_of(
        lambda: _widened_from(domain_of(kernel).split),
        lambda: _widened_from(serial_domain(kernel)) if has_serial_loops else None,
    )


def options(kernel: Kernel) -> list[Option]:
    own, *domains = kernel.analysed(_widened)
    whole, present = domains[-1], own.timed_points or 0
    if (whole.timed_points or 2**40) <= 4 * present:
        raise Declined("its loop is too short to be worth more threads", "no_gain")
    starved = present < kernel.terms.card.threads_per_sm * kernel.terms.card.sm_count
    is_contiguous = by_locality(whole)[0] not in own.axes
    hides_a_loop = bool(find(whole.body, For))  # such as a contraction's, which other rewrites can then reach
    return [Option({"loops": len(domains)}, 0.9 if starved or is_contiguous or hides_a_loop else 0.4)]


def transform(kernel: Kernel, settings: Settings) -> str:
    own, *domains = kernel.analysed(_widened)
    domain = domains[: settings["loops"]][-1]
    new = " and ".join(axis.name for axis in domain.axes[len(own.axes) :])
    note = f"Each value of {new} has a thread of its own, in place of a loop."
    return install(domain.kernel, point_version(domain, by_locality(domain), domain.body, note, 64))


REWRITE = KernelRewrite(
    name="parallelise",
    title="Run a loop's trips in threads of their own",
    rationale="More threads hide more latency, and the lanes of a warp can take the contiguous axis.",
    size="algorithm",
    relieves=("occupancy", "uncoalesced", "latency"),
    options=options,
    transform=transform,
)

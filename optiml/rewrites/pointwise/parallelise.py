"""Give a thread of its own to each trip of a loop whose trips are independent."""

from collections.abc import Iterator
from dataclasses import replace

from optiml.rewrites.emit.kernel_edits import install
from optiml.rewrites.emit.threads import by_locality, point_version
from optiml.rewrites.loops.interchange import with_row_outermost
from optiml.rewrites.pointwise.register_accumulator import in_registers
from optiml.rewrites.pointwise.vectorize import check_not_yet_tiled
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.declined import Declined, unless_declined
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
        return check_independent_trips(domain)
    except Declined as refusal:
        if (turned := unless_declined(with_row_outermost, domain)) is None:
            raise refusal
    return in_registers(check_independent_trips(turned))


def with_loops_as_axes(domain: Domain) -> Iterator[Domain]:
    """After one loop, after two, and so on."""
    while wider := unless_declined(_with_one_more_axis, domain.split):
        yield (domain := wider)


def _widened(kernel: Kernel) -> list[Domain]:
    check_not_yet_tiled(domain_of(kernel))
    first = _with_one_more_axis(domain_of(kernel).split)
    return [first, *with_loops_as_axes(first)]


def options(kernel: Kernel) -> list[Option]:
    domains = _widened(kernel)
    whole, present = domains[-1], domain_of(kernel).timed_points or 0
    if (whole.timed_points or 2**40) <= 4 * present:
        raise Declined("its loop is too short to be worth more threads", "no_gain")
    starved = present < kernel.terms.card.threads_per_sm * kernel.terms.card.sm_count
    is_contiguous = by_locality(whole)[0] not in domain_of(kernel).split.axes
    hides_a_loop = bool(find(whole.body, For))  # such as a contraction's, which other rewrites can then reach
    return [Option({"loops": len(domains)}, 0.9 if starved or is_contiguous or hides_a_loop else 0.4)]


def transform(kernel: Kernel, settings: Settings) -> str:
    domain = _widened(kernel)[: settings["loops"]][-1]
    new = " and ".join(axis.name for axis in domain.axes[len(domain_of(kernel).split.axes) :])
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

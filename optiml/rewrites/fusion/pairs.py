"""Whether each point of one launch needs only the matching point of the launch before it."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from optiml.rewrites.host.runtime_calls import WAITS, runtime_calls, stream_of, uses_managed_variables
from optiml.source.ctype import size_of
from optiml.source.declined import Declined, accepted
from optiml.source.host import LaunchSite
from optiml.source.kernel import ONE, ZERO, Access, Axis, Domain, Facts, Kernel, Poly, Unit, domain_of
from optiml.source.kernel.calls import with_helpers
from optiml.source.kernel.facts import GRID_LIMITS
from optiml.source.syntax import Body, Call, Declare, Expr, If, Jump, Name
from optiml.source.trees import assigned, blocks_of, find, has_stores, names, substitute

LATER = "$later"  # marks the second kernel's names among the facts of both


@dataclass(frozen=True)
class Pair:
    first: Kernel
    second: Kernel
    early: LaunchSite
    late: LaunchSite
    between: Body


@dataclass(frozen=True)
class Dense:
    """A domain whose points an index numbers: from zero and without gaps, unless it is padded."""

    domain: Domain
    access: Access
    digits: tuple[tuple[Axis, Poly], ...]  # each axis with its stride, fastest first
    count: Poly


def consecutive(unit: Unit) -> Iterator[Pair]:
    """Launches that follow each other on one stream, with nothing in between that the first affects or needs."""
    by_statement = {id(site.statement): site for site in unit.launches}
    for early, late in itertools.pairwise(unit.launches):
        kernels = [unit.kernels.get(site.statement.kernel.rpartition("::")[2]) for site in (early, late)]
        once = all(sum(other.statement is site.statement for other in unit.launches) == 1 for site in (early, late))
        if not once or not kernels[0] or not kernels[1] or stream_of(early.statement) != stream_of(late.statement):
            continue
        if not kernels[0].may_be_timed:
            continue
        for block in blocks_of(unit.source.body(early.host)):
            places = {id(statement): at for at, statement in enumerate(block) if id(statement) in by_statement}
            if id(early.statement) in places and id(late.statement) in places:
                between = block[places[id(early.statement)] + 1 : places[id(late.statement)]]
                if _is_idle(between, early, late, kernels[0]) and not uses_managed_variables(
                    (*between, late.statement), unit.source
                ):
                    yield Pair(kernels[0], kernels[1], early, late, between)


def _is_idle(between: Body, early: LaunchSite, late: LaunchSite, kernel: Kernel) -> bool:
    """Whether the early launch may wait until after the statements."""
    unit = kernel.unit
    calls = [runtime_calls(statement, unit.source) for statement in between]
    declared = {statement.name for statement in between if isinstance(statement, Declare)}
    is_aside = all(found is not None and all(_is_aside(call, early, late, kernel) for call in found) for found in calls)
    leaves = any(isinstance(s, If) and not find(s.test, Call) and find(s, Jump) for s in between) or any(
        isinstance(s, Jump) for s in between
    )
    changed = declared | assigned(between) | (assigned(with_helpers(between, unit.source)) & set(unit.source.variables))
    return is_aside and not leaves and not has_stores(early.statement) and not changed & names(early.statement)


def _is_aside(call: Call, early: LaunchSite, late: LaunchSite, kernel: Kernel) -> bool:
    """A wait, an allocation, or the clearing of a buffer that the early launch is not given."""
    match call:
        case Call("cudaMemset" | "cudaMemsetAsync", (Name(cleared), *_)):
            site = replace(early, arguments={**early.arguments, LATER: late.variables.get(cleared, Name(cleared))})
            facts = Facts([site], kernel.facts.entry, kernel.terms, kernel.constants, {}, kernel.facts.private)
            return not any(facts.may_alias(a.buffer, LATER) for a in kernel.accesses if a.space == "global")
    return call.function in (*WAITS, "cudaMalloc", "cudaMallocAsync")


def facts_of_both(pair: Pair) -> Facts:
    late = pair.late
    later = {f"{name}{LATER}": value for name, value in late.arguments.items()}
    for kind, sizes in (("grid", late.grid), ("block", late.block)):
        later |= {f"{kind}_{d}{LATER}": size for d, size in zip("xyz", sizes, strict=True)}
    own = pair.first.facts
    scalars = {**own.scalars, **{f"{name}{LATER}": largest for name, largest in pair.second.facts.scalars.items()}}
    scalars |= dict.fromkeys(list(later)[-6:], GRID_LIMITS[0])
    site = replace(pair.early, arguments=pair.early.arguments | later)
    facts = Facts([site], own.entry, own.terms, pair.first.constants, scalars, own.private)
    facts.implied = own.implied
    return facts


def as_later(size: Poly, kernel: Kernel) -> Expr:
    """A size of the second kernel, for the facts of both."""
    marked = {name: Name(f"{name}{LATER}") for name in kernel.facts.scalars}
    marked |= {f"{kind}Dim.{d}": Name(f"{kind}_{d}{LATER}") for kind in ("grid", "block") for d in "xyz"}
    return substitute(substitute(size.expr(), kernel.facts.implied), marked)


def dense(domain: Domain, access: Access) -> Dense | None:
    index, facts = access.index, domain.kernel.facts
    if index is None or access.width > 1 or not domain.scope.is_stable(index):
        return None
    left = {axis: index.coefficient(axis.name) for axis in domain.axes}
    if index.without(*domain.scope.varying) != ZERO or any(axis.lower != ZERO for axis in left):
        return None
    digits, count = [], ONE.widened(index.wide)
    while left:
        axis = next((axis for axis, stride in left.items() if stride and facts.equal(stride, count)), None)
        if axis is None:
            return None
        digits.append((axis, count))
        count *= axis.extent
        del left[axis]
    return Dense(domain, access, tuple(digits), count)


def check_point_to_point(pair: Pair) -> tuple[Dense, Dense]:
    """The numbering of each kernel's points. Whatever one kernel changes, the other touches at its own number alone."""
    for kernel in (pair.first, pair.second):
        if any(access.kind == "atomic" for access in domain_of(kernel).accesses):
            raise Declined(f"{kernel.name} uses atomics", "atomics")
        if any("." in name for name in kernel.facts.scalars) or any(
            "." in a.buffer for a in domain_of(kernel).accesses
        ):
            raise Declined(f"{kernel.name} takes a struct")
    facts, readings = (
        facts_of_both(pair),
        (dict.fromkeys((domain_of(k), domain_of(k).split)) for k in (pair.first, pair.second)),
    )
    return next(accepted(lambda both: _numberings(both[0], both[1], facts), itertools.product(*readings), ""))


def _padded(domain: Domain, access: Access) -> tuple[Dense, list[Poly]] | None:
    """For a field with gaps, such as ghost cells: its strides, and all the sizes that say where each point is."""
    if access.index is None or access.width > 1 or not domain.is_private(access.buffer):
        return None
    digits = tuple((axis, access.index.coefficient(axis.name) or ZERO) for axis in domain.axes)
    sizes = [size for axis, stride in digits for size in (axis.lower, axis.upper, stride)]
    sizes.append(access.index - sum((stride * Poly.of(axis.name) for axis, stride in digits), ZERO))
    count = math.prod((axis.extent for axis in domain.axes), start=ONE)
    return (Dense(domain, access, digits, count), sizes) if all(map(domain.scope.is_size, sizes)) else None


def _matching(first: Domain, second: Domain, a: Access, b: Access, facts: Facts) -> tuple[Dense, Dense]:
    """Either index numbers as many points without gaps, or both kernels have the same axes and the same index."""
    producer, consumer = dense(first, a), dense(second, b)
    if producer and consumer and facts.equal(producer.count, as_later(consumer.count, second.kernel)):
        return producer, consumer
    early, late = _padded(first, a), _padded(second, b) if len(first.axes) == len(second.axes) else None
    if early and late and all(map(facts.equal, early[1], (as_later(size, second.kernel) for size in late[1]))):
        return early[0], late[0]
    raise Declined(f"the points of {first.kernel.name} and {second.kernel.name} do not match one to one", "dependence")


def _numberings(first: Domain, second: Domain, facts: Facts) -> tuple[Dense, Dense]:
    def partner(access: Access) -> str:
        return access.buffer + LATER * (access.buffer in second.kernel.parameters)

    both = itertools.product(*([a for a in domain.accesses if a.space != "local"] for domain in (first, second)))
    conflicts = [
        (a, b)
        for a, b in both
        if "write" in (a.kind, b.kind) and (b.buffer == "?" or facts.may_alias(a.buffer, partner(b)))
    ]
    links = [(a, b) for a, b in conflicts if a.kind == "write"]
    if not links:
        raise Declined(f"{second.kernel.name} uses nothing that {first.kernel.name} wrote")
    producer, consumer = _matching(first, second, *links[0], facts)
    for a, b in conflicts:
        same_place = a.index == producer.access.index and b.index == consumer.access.index
        if not (same_place and facts.coincide(a.buffer, partner(b)) and size_of(a.type) == size_of(b.type) is not None):
            raise Declined(
                f"a point of {second.kernel.name} touches `{b.buffer}` where another point of {first.kernel.name} does",
                "dependence",
            )
    return producer, consumer

"""The ways to see a kernel as points that each run one nest of loops, whatever its threads do."""

from collections.abc import Iterator
from dataclasses import replace

from optiml.rewrites.contraction.tile_axes import readings
from optiml.rewrites.loops.whole_windows import with_whole_windows
from optiml.rewrites.pointwise.parallelise import with_loops_as_axes
from optiml.rewrites.serial.serial_domain import serial_points
from optiml.source.ctype import is_integer
from optiml.source.kernel import ONE, ZERO, Axis, Domain, Kernel, Poly
from optiml.source.kernel.facts import divisor_tests
from optiml.source.kernel.variants import own_copy
from optiml.source.syntax import Binary, number
from optiml.source.trees import find


def views(kernel: Kernel) -> Iterator[Domain]:
    """The plainest first. Later ones have more axes, and may need more of the launch."""
    for each in _with_more_axes(kernel):
        yield from map(with_whole_windows, readings(each))


def _with_more_axes(kernel: Kernel) -> Iterator[Domain]:
    yield (domain := serial_points(kernel))
    yield from with_loops_as_axes(domain)
    if _timed_division(domain.split):
        yield with_digits(serial_points(own_copy(kernel)))


def widest(domain: Domain) -> Domain:
    """With each loop of independent trips that is all of a point's work as an axis."""
    return [domain, *with_loops_as_axes(domain)][-1]


def with_digits(domain: Domain) -> Domain:
    """Also split where only the timed sizes show that a divisor goes into an axis, as groups do into channels."""
    domain = domain.split
    while found := _timed_division(domain):
        axis, divisor = found
        size, by = axis.upper.expr(), divisor.expr()
        whole = Binary("==", Binary("%", size, by), number(0))
        domain.kernel.needs += [*divisor_tests(by), Binary(">", by, number(0)), whole]
        product = replace(axis, upper=domain.scope.form(Binary("/", size, by)) * divisor)
        split = replace(domain, axes=tuple(product if each is axis else each for each in domain.axes)).split
        if len(split.axes) <= len(domain.axes):
            break
        domain = split
    return domain


def _timed_division(domain: Domain) -> tuple[Axis, Poly] | None:
    scope, facts = domain.scope, domain.kernel.facts
    divisions = [node for node in find(domain.body, Binary) if node.op in "/%" and is_integer(scope.type_of(node))]
    found = [
        (size, axis, divisor)
        for node in divisions
        for axis in domain.axes
        if axis.lower == ZERO and scope.form(node.left) == Poly.of(axis.name)
        if scope.is_size(divisor := scope.form(node.right)) and divisor != ONE
        if (size := facts.timed(divisor) or 0) > 0 and (facts.timed(axis.upper) or 1) % size == 0
    ]
    return max(found, key=lambda each: each[0])[1:] if found else None

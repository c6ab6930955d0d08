"""Which of a kernel's loops and axes are its points, and which the loops that lanes will share."""

import contextlib
from dataclasses import replace

from optiml.rewrites.atomics.updates import Atomic, deferrable, has_fixed_order
from optiml.rewrites.pointwise.parallelise import check_independent_trips
from optiml.rewrites.pointwise.register_accumulator import in_registers
from optiml.rewrites.reduction.repeats import as_loop, without_repeats
from optiml.rewrites.reduction.sweeps import GUESSED_TRIPS, INDEPENDENT, timed_trips
from optiml.rewrites.serial.gathered_atomics import domain_of_atomics
from optiml.rewrites.serial.serial_domain import serial_domain
from optiml.rewrites.serial.simplify import simplified
from optiml.source.ctype import is_floating
from optiml.source.declined import Declined, unless_declined
from optiml.source.kernel import MEMORY, ONE, ZERO, Axis, Domain, Kernel, counted, without_unused
from optiml.source.kernel.comparisons import is_natural
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.normalise import distinct
from optiml.source.kernel.operators import WORDS, identity, updated
from optiml.source.kernel.scope import outside
from optiml.source.kernel.statements import loop, under
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Binary, Braces, Declare, Expr, For, If, Name, Node, Stmt, number
from optiml.source.trees import declared_in, find, replace_where

_FEWEST_INNER_TRIPS = 32


def nest_of(kernel: Kernel) -> Domain:
    return kernel.analysed(_find_nest)


def _find_nest(kernel: Kernel) -> Domain:
    domain = None
    atomics = [access for access in simplified(kernel).accesses if access.kind == "atomic"]
    if kernel.terms.precision == "exact" and any(is_floating(access.type) for access in atomics):
        return serial_domain(kernel)
    if atomics:
        with contextlib.suppress(Declined):
            domain = domain_of_atomics(simplified(kernel)).split
            domain = _by_address(domain)
    domain = in_registers(domain or serial_domain(kernel))
    domain = _with_digits_as_loops(without_repeats(_widened(domain)))
    return unless_declined(_with_totals, domain) or domain


def _widened(domain: Domain) -> Domain:
    """While points are too few for the card, a loop of independent trips around long loops becomes an axis."""
    if (
        domain.timed_points or 0
    ) >= domain.kernel.terms.card.sm_count * domain.kernel.terms.card.threads_per_sm // 1024:
        return domain
    if (wider := unless_declined(check_independent_trips, domain)) is None:
        return domain
    inner = [timed_trips(loop, wider.scope, wider) or GUESSED_TRIPS for loop in find(wider.body, For)]
    return _widened(wider) if max(inner, default=0) >= _FEWEST_INNER_TRIPS else domain


def _with_digits_as_loops(domain: Domain) -> Domain:
    """A loop that takes its counter apart with / and % as a nest, whose rows are contiguous and plainly apart."""
    for at, statement in enumerate(domain.body):
        own, ahead = counted(statement, domain.scope), domain.body[:at]
        if not own or own.step != ONE or own_jumps(own.body) or own.loop.pragma == INDEPENDENT:
            continue
        lower, upper = domain.scope.form(own.start), domain.scope.form(own.stop)
        if lower != ZERO or not domain.scope.is_size(upper):
            continue
        flat = Axis(own.counter, own.type, lower, upper, ())
        nest = Domain(domain.kernel, (flat, *domain.axes), (*domain.prelude, *ahead), own.body).split
        digits = nest.axes[: len(nest.axes) - len(domain.axes)]
        stores = any(access.kind != "read" for access in nest.accesses)
        if len(digits) < 2 or nest.axes[len(digits) :] != domain.axes:
            continue
        if stores or (domain.kernel.facts.timed(digits[0].extent) or 0) >= _FEWEST_INNER_TRIPS:
            body = nest.body
            for digit in digits:
                body = (loop(digit.type, digit.name, number(0), domain.spell(digit.upper), number(1), body),)
            kernel = domain.kernel.needing(*(is_natural(each.upper - 1) for each in digits[:-1] if each.upper.atoms))
            body = (*ahead, *under(own.loop.comments, body), *domain.body[at + 1 :])
            body = distinct(body, domain.scope.within(body).typer, domain.taken | nest.taken, by_value=True)
            return _with_digits_as_loops(replace(domain, kernel=kernel, body=body))
    return domain


def _fixed_pointer(atomic: Atomic, domain: Domain) -> Expr | None:
    """Its address, if that is one for all trips of a point."""
    pointer = outside(atomic.pointer, declared_in(domain.body), domain.scope)
    return None if pointer is None or MEMORY in domain.scope.depends_on(pointer) else pointer


def _by_address(domain: Domain) -> Domain:
    """Where atomics gather along some axes, those become loops of the points that remain.

    One atomic for each block is cheaper than a single point, but does not keep the sum's bits from run to run.
    """
    atomics = [atomic for atomic, _ in deferrable(domain)]
    pointers = [pointer for atomic in atomics if (pointer := _fixed_pointer(atomic, domain))]
    kept = tuple(domain.axes_of(Braces(tuple(pointers))))
    if len(pointers) < len(atomics):
        raise Declined("the address of an atomic depends on data")
    if len(kept) == len(domain.axes) or not (kept or has_fixed_order(domain.kernel, atomics)):
        raise Declined("its atomics do not gather along an axis")
    body = domain.body
    for axis in (axis for axis in domain.axes if axis not in kept):
        body = (as_loop(domain, axis, body),)
    return Domain(domain.kernel, kept, domain.prelude, body)


def _with_totals(domain: Domain) -> Domain:
    """The atomics that a point's loops make on one address as a variable, with one atomic after."""
    taken = domain.taken
    before: dict[Expr, Declare] = {}
    instead: dict[Node, Stmt] = {}
    after: list[Stmt] = []
    for atomic, access in deferrable(domain):
        if not access.loops or (pointer := _fixed_pointer(atomic, domain)) is None:
            continue
        if pointer not in before:
            name, neutral = (
                claim(f"{access.buffer.rpartition('.')[2]}_{WORDS[atomic.op]}", taken),
                identity(atomic.op, atomic.type),
            )
            before[pointer] = Declare(atomic.type, name, neutral)
            after.append(If(Binary("!=", Name(name), neutral), (atomic.call(pointer, Name(name)),)))
        update = updated(atomic.op, Name(before[pointer].name), atomic.value)
        instead[atomic.statement] = replace(update, comments=atomic.statement.comments)
    body = without_unused(replace_where(domain.body, lambda n: instead.get(n) if isinstance(n, Stmt) else None))
    return replace(domain, body=(*before.values(), *body, *after)) if before else domain

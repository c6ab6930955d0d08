"""Points that repeat each other's loops, as the trips of one point that runs each loop once.

What is the same along an axis moves ahead of the new loop: each element's own pass for its row's mean, say. A loop that
goes one trip further at each point takes that one trip in the new loop, so a sum over all earlier elements is a scan.
"""

from dataclasses import dataclass, replace

from optiml.rewrites.loops.bounds import span_of
from optiml.rewrites.loops.folds import Carried, Fold, check_carried
from optiml.rewrites.reduction.sweeps import INDEPENDENT, requests
from optiml.source.ctype import is_floating, is_unsigned
from optiml.source.declined import unless_declined
from optiml.source.kernel import (
    ONE,
    Axis,
    Counted,
    Domain,
    Poly,
    accesses,
    carried_variables,
    counted,
    may_change,
    without_unused,
)
from optiml.source.kernel.calls import is_modelled
from optiml.source.kernel.fresh_names import claim
from optiml.source.kernel.operators import IDEMPOTENT, identity, updated
from optiml.source.kernel.statements import constant, loop
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Binary, Body, Call, Declare, For, If, Name, Node, Stmt, Type, number
from optiml.source.trees import (
    assigned,
    declared_by,
    declared_in,
    find,
    has_loads,
    names,
    rename,
    replace_where,
    substitute,
)

_FEWEST_REPEATS = 32
_LEAST_SAVING = 4  # the loads that are saved, over those that stay


def without_repeats(domain: Domain) -> Domain:
    for axis in domain.axes if find(domain.body, For) else ():
        if (domain.kernel.facts.timed(axis.extent) or 0) >= _FEWEST_REPEATS:
            bounded = _with_tight_bounds(domain, axis)
            if new := _Splitter(bounded, axis).serial() or _Splitter(_with_own_totals(bounded), axis).serial():
                return without_repeats(new)
    return domain


def _with_tight_bounds(domain: Domain, axis: Axis) -> Domain:
    """`for (j = 0; j < n; j++) if (j <= i)` stops at the point, which is below n."""

    def change(node: Node) -> Stmt | None:
        span = span_of(node, domain.scope, domain.kernel.facts) if isinstance(node, For) else None
        for bound in span.bounds if span and len(span.bounds) > 1 else ():
            largest = bound.at({axis.name: axis.upper - 1}) if bound.coefficient(axis.name) == ONE else None
            rooms = (
                [(other - largest).constant for other in span.bounds if other != bound] if span and largest else [None]
            )
            if span and all(room is not None and room >= 0 for room in rooms):
                return replace(span, bounds=(bound,)).loop(domain.scope)
        return None

    return replace(domain, body=replace_where(domain.body, change))


def _with_own_totals(domain: Domain) -> Domain:
    """Each loop of plain folds in variables of its own, which start from nothing and are folded in afterwards."""
    taken = domain.taken

    def change(node: Node) -> Body | None:
        own = counted(node, domain.scope) if isinstance(node, For) else None
        folds = _plain_folds(own, domain) if own else None
        if not own or not folds or any(is_floating(fold.type) and fold.op in IDEMPOTENT for fold in folds):  # for NaNs
            return None
        totals = {fold.variable: claim(f"{fold.variable}_so_far", taken) for fold in folds}
        return (
            *(Declare(fold.type, totals[fold.variable], identity(fold.op, fold.type)) for fold in folds),
            rename(own.loop, totals),
            *(updated(fold.op, Name(fold.variable), Name(totals[fold.variable])) for fold in folds),
        )

    return replace(domain, body=replace_where(domain.body, change))


def _plain_folds(own: Counted, domain: Domain) -> tuple[Fold, ...] | None:
    """All that the loop carries, if its trips may come in any order."""
    folds = (unless_declined(check_carried, own, domain.scope, domain.kernel) or Carried()).folds
    return folds if len([fold for fold in folds if not fold.takes_nan]) == len(carried_variables(own)) else None


def as_loop(domain: Domain, axis: Axis, body: Body) -> Stmt:
    """The points along the axis as trips, which keep their independence."""
    bounds = domain.spell(axis.lower), domain.spell(axis.upper)
    return replace(loop(axis.type, axis.name, *bounds, number(1), body, INDEPENDENT), comments=axis.comments)


@dataclass(frozen=True)
class _Growing:
    """A loop over the trips from a fixed end to `newest`, which moves with the axis."""

    loop: Counted
    rises: bool
    newest: Poly
    fixed: Poly  # the trip at the other end


@dataclass
class _Splitter:
    domain: Domain
    axis: Axis

    def serial(self) -> Domain | None:
        domain, (plain, guarded) = self.domain, _by_guard(self.domain.body)
        statements = (*plain, *guarded)
        fixed = self.invariant(plain, guarded)
        known = {each.name for each in fixed if isinstance(each, Declare)}
        growing = [
            found
            for at, each in enumerate(statements)
            if (found := self.as_growing(each, statements[:at], known))
            and (at < len(plain) or self.loads_like_points(found))
        ]
        growing = [each for each in growing if each.rises == growing[0].rises]
        moved = (*fixed, *(each.loop.loop for each in growing))
        saved, whole = (requests(body, "", domain, domain.scope) for body in (moved, domain.body))
        if saved < max(_LEAST_SAVING * (whole - saved), _FEWEST_REPEATS):
            return None
        body = replace_where(domain.body, lambda node: () if any(node is each for each in fixed) else None)
        ahead, taken = tuple(fixed), domain.taken
        for each in growing:
            more, body = self.running(each, body, taken)
            ahead += more
        if growing and not growing[0].rises:
            trip = replace(self.axis, name=claim(f"{self.axis.name}_trip", taken), comments=())
            mirrored = self.axis.upper + self.axis.lower - 1 - Poly.of(trip.name)
            each_point = as_loop(domain, trip, (self.axis.declare(mirrored.expr()), *body))
        else:
            each_point = as_loop(domain, self.axis, body)
        kernel, lower, upper = domain.kernel, self.axis.lower.expr(), self.axis.upper.expr()
        if has_loads(ahead) and kernel.facts.may_be_below(self.axis.extent, 1):  # with no point, nothing was loaded
            kernel = kernel.needing(Binary("<", lower, upper))
        axes = tuple(axis for axis in domain.axes if axis is not self.axis)
        return Domain(kernel, axes, domain.prelude, without_unused((*ahead, each_point)))

    def only_reads(self, statement: Stmt) -> bool:
        """And only what no point changes."""
        domain = self.domain
        is_known = all(is_modelled(call, domain.kernel.source) for call in find(statement, Call))
        is_changed = may_change(domain.accesses, accesses(domain.scope, (statement,)), domain.kernel.facts)
        return is_known and not is_changed and not own_jumps((statement,))

    def varying(self, known: set[str]) -> set[str]:
        return {self.axis.name, *(each.name for each in find(self.domain.body, Declare))} - known

    def invariant(self, plain: Body, guarded: Body) -> list[Stmt]:
        """The statements that do the same at all points along the axis, and that may go ahead of the others."""
        statements = (*plain, *guarded)
        free = (*plain, *(each for each in guarded if not has_loads(each)))
        fixed = [each for each in free if self.only_reads(each) and not (isinstance(each, Declare) and each.dims)]
        while True:
            known = {each.name for each in fixed if isinstance(each, Declare)}
            stuck: set[str] = set()  # the variables that a statement which stays sets, or reads too early
            for at, statement in enumerate(statements):
                if not any(statement is each for each in fixed):
                    later = tuple(each for each in statements[at:] if any(each is own for own in fixed))
                    stuck |= _outer(statement) & (assigned(statement) | assigned(later))
            varying = self.varying(known) | stuck
            kept = [each for each in fixed if not (_outer(each) | declared_by(each)) & varying]
            if len(kept) == len(fixed):
                return fixed
            fixed = kept

    def as_growing(self, statement: Stmt, before: Body, known: set[str]) -> _Growing | None:
        scope, name = self.domain.scope, self.axis.name
        own = counted(statement, scope)
        if own is None or own.step not in (ONE, -ONE) or not self.only_reads(statement):
            return None
        carried, varying = carried_variables(own), self.varying(known)
        starts = [each for each in before if declared_by(each) & carried]
        if len(starts) != len(carried) or carried & names(before) or names(tuple(starts)) & varying:
            return None
        if names(own.body) & varying - carried - declared_in(statement):
            return None
        if not all(map(self.only_reads, starts)) or (own.step != ONE and is_unsigned(scope.type_of(Name(own.counter)))):
            return None
        first, last = scope.form(own.start), scope.form(own.stop) - own.step
        for newest, fixed, rises in ((last, first, own.step == ONE), (first, last, own.step != ONE)):
            is_fixed = all(scope.is_stable(end) and not end.names & varying for end in (newest - Poly.of(name), fixed))
            growing = _Growing(own, rises, newest, fixed)
            is_in_order = newest is last and (rises or self.lead(growing).constant in (0, -1))
            if is_fixed and (is_in_order or _plain_folds(own, self.domain)):
                return growing
        return None

    def lead(self, growing: _Growing) -> Poly:
        """The trips that the first point makes, less one."""
        shift = growing.newest - Poly.of(self.axis.name)
        if growing.rises:
            return self.axis.lower + shift - growing.fixed
        return growing.fixed - (self.axis.upper - 1 + shift)

    def loads_like_points(self, growing: _Growing) -> bool:
        """Whether each trip, and the one after the newest, loads only what some point loads in any case."""
        domain, own, lead = self.domain, growing.loop, self.lead(growing).constant
        if lead not in (0, -1) or growing.newest != Poly.of(self.axis.name) + (lead if growing.rises else -lead):
            return False
        sure = {(a.buffer, a.index) for a in domain.accesses if a.kind == "read" and not a.conditions and not a.loops}
        loads = [
            (a.buffer, a.index and a.index.at({own.counter: Poly.of(self.axis.name)}))
            for a in accesses(domain.scope, own.body)
        ]
        return all(index and domain.scope.is_stable(index) and (buffer, index) in sure for buffer, index in loads)

    def running(self, growing: _Growing, body: Body, taken: set[str]) -> tuple[Body, Body]:
        """What goes ahead of the new loop, and its body with one trip in place of the growing loop."""
        own, lead, carried = growing.loop, self.lead(growing), carried_variables(growing.loop)
        starts = tuple(each for each in find(body, Declare) if each.name in carried)
        rest = replace_where(body, lambda node: () if node == own.loop or node in starts else None)
        kept = {name: claim(f"{name}_so_far", taken) for name in sorted(carried & assigned(rest))}
        copies = tuple(Declare(each.type, each.name, Name(kept[each.name])) for each in starts if each.name in kept)
        body = replace_where(body, lambda node: copies if node == own.loop else () if node in starts else None)
        ahead: Body = rename(starts, kept)
        work = rename(own.body, kept)
        inner = {each.name: claim(each.name, taken) for each in find(work, Declare) if each.name in names(body)}

        def trip(at: Poly) -> Body:
            is_same = at == Poly.of(self.axis.name) and own.type.name == self.axis.type.name
            counter = Name(self.axis.name if is_same else claim(own.counter, taken, ("newest",)))
            declared = () if is_same else (constant(own.type, counter.name, at.expr()),)
            return (*declared, *substitute(rename(work, inner), {own.counter: counter}))

        if lead.constant == -1 and self.loads_like_points(growing):
            return ahead, (*body, *trip(Poly.of(self.axis.name)))
        if lead.constant is None or lead.constant > 0:
            low = growing.fixed if growing.rises else growing.fixed - lead + 1
            ahead += (
                loop(Type(own.type.name), own.counter, low.expr(), (low + lead).expr(wide=True), number(1), work),
            )
        if lead.constant is not None and lead.constant >= 0:
            return ahead, (*trip(growing.newest), *body)
        ends = [
            end.expr(wide=is_unsigned(self.domain.scope.type_of(end.expr()))) for end in (growing.newest, growing.fixed)
        ]
        return ahead, (If(Binary(">=" if growing.rises else "<=", *ends), trip(growing.newest)), *body)


def _by_guard(body: Body) -> tuple[Body, Body]:
    """The statements that every point runs, and those under the guards that end the body."""
    match body:
        case (*ahead, If(_, then, ()) as guard):
            return (*ahead, replace(guard, then=())), sum(_by_guard(then), ())
    return body, ()


def _outer(statement: Stmt) -> set[str]:
    return names(statement) - declared_in(statement)

"""Rows of uneven length that lie end to end, as those of a sparse matrix or a graph do.

A warp loads for its 32 rows as if they were one, so its lanes all have loads in flight, whatever the rows' lengths.
Each thread then runs its own trips, in their order, on values from shared memory.
"""

from dataclasses import dataclass

from optiml.rewrites.emit.helpers import Helpers
from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.emit.skeleton import skeleton
from optiml.rewrites.reduction.layouts import blocks_for
from optiml.rewrites.reduction.points import no_shared_bytes
from optiml.rewrites.rewrite import KernelRewrite, Option, Settings
from optiml.source.ctype import DOUBLE, common_type, is_number, size_of
from optiml.source.declined import Declined
from optiml.source.kernel import (
    ONE,
    ZERO,
    Counted,
    Domain,
    Kernel,
    accesses,
    as_update,
    counted,
    domain_of,
    may_change,
    without_unused,
)
from optiml.source.kernel.statements import loop as counting
from optiml.source.syntax import (
    Binary,
    Call,
    Conditional,
    Declare,
    Evaluate,
    Expr,
    If,
    Index,
    Name,
    Node,
    Type,
    Unary,
    number,
)
from optiml.source.trees import find, names, outermost, replace_where

_WINDOW_BYTES = 64  # of each lane
_MOST_TERM_BYTES = 32


@dataclass(frozen=True)
class _Plan:
    domain: Domain
    at: int  # the loop's place in the body
    loop: Counted
    terms: dict[Expr, Type]  # the loaded values that depend on the counter alone


def _lie_end_to_end(loop: Counted, domain: Domain) -> bool:
    """Whether a point's trips stop where those of the next point start."""
    scope, type = domain.scope, domain.scope.type_of(Name(loop.counter))
    bounds = [scope.inline(bound) for bound in (loop.start, loop.stop)]
    loads = accesses(scope, tuple(map(Evaluate, bounds)))
    if loop.step != ONE or [load.node for load in loads] != bounds or (size_of(type) or 0) < 4:
        return False
    (start, stop), axis = loads, domain.axes[0].name
    if start.index is None or stop.index is None or (start.buffer, start.type) != (stop.buffer, stop.type):
        return False
    stride, rest = start.index.coefficient(axis), start.index.without(axis)
    is_next = stride is not None and stop.index - start.index == stride and scope.is_uniform(stride + rest)
    return is_next and common_type(type, stop.type) == type


def _terms(loop: Counted, domain: Domain) -> dict[Expr, Type]:
    """The largest such values among those that every trip loads."""
    scope, facts, inside = domain.scope, domain.kernel.facts, accesses(domain.scope, loop.body)
    certain = {scope.inline(each.node) for each in inside if not (each.conditions or each.loops)}
    others = {*scope.declarations, *scope.varying, *scope.mutable} - {loop.counter}

    def as_term(node: Node) -> Expr | None:
        if not isinstance(node, Expr) or not is_number(scope.type_of(node)) or not scope.is_pure(node, loads=True):
            return None
        loads = accesses(scope, (Evaluate(value := scope.inline(node)),))
        is_free = loads and loop.counter in names(value) and names(value).isdisjoint(others)
        is_safe = all(load.node in certain for load in loads) and not may_change(domain.accesses, loads, facts)
        return node if is_free and is_safe else None

    # A variable that only other terms use needs no place of its own.
    marks = {term: Name(f"${at}") for at, term in enumerate(outermost(loop.body, as_term))}
    used = names(without_unused(replace_where(loop.body, marks.get)))
    return {term: scope.type_of(term) or DOUBLE for term, mark in marks.items() if mark.name in used}


def check_rows_lie_end_to_end(kernel: Kernel) -> _Plan:
    domain = domain_of(kernel)
    scope, body = domain.scope, domain.body
    at = next((at for at, each in enumerate(body) if not isinstance(each, Declare)), 0)
    loop = counted(body[at], scope) if body and len(domain.axes) == 1 and domain.axes[0].lower == ZERO else None
    if loop is None or not _lie_end_to_end(loop, domain):
        raise Declined("its points do not start with a loop between two neighbours in a table of offsets")
    values = tuple(each.value for each in find(body[:at], Declare) if each.value)
    offsets = accesses(scope, (Evaluate(scope.inline(loop.stop)),))
    if not scope.is_pure(values, loads=True) or may_change(domain.accesses, offsets, kernel.facts):
        raise Declined("the offsets, or what comes before its loop, may change", "dependence")
    if kernel.terms.precision == "exact":
        raise Declined("a product that is staged is no longer fused with its sum", "precision")
    terms = _terms(loop, domain)
    if not 0 < _bytes(terms) <= _MOST_TERM_BYTES:
        raise Declined("no loads that every trip makes depend on the loop's counter alone, or too many", "no_gain")
    return _Plan(domain, at, loop, terms)


def _bytes(terms: dict[Expr, Type]) -> int:
    return sum(size_of(type) or 0 for type in terms.values())


def _total(plan: _Plan) -> Declare | None:
    """The variable, if all that a trip does is to add its one term to that."""
    scope, (term, *others) = plan.domain.scope, plan.terms
    *heads, last = plan.loop.body
    update = as_update(last, scope)
    if others or not update or (update.op, update.value) != ("+", term) or not isinstance(update.target, Name):
        return None
    type = scope.type_of(update.target)
    is_plain = all(isinstance(each, Declare) and scope.is_pure(each.value, loads=True) for each in heads)
    is_wide = (size_of(type) or 0) >= 4 and common_type(type, plan.terms[term]) == type
    return Declare(type, update.target.name) if type and is_plain and is_wide else None


def options(kernel: Kernel) -> list[Option]:
    plan = kernel.analysed(check_rows_lie_end_to_end)
    packs = min(8, _WINDOW_BYTES // _bytes(plan.terms))
    shared = [Option({"packs": packs, "long_rows": 1}, 0.95), Option({"packs": 2 * packs, "long_rows": 1}, 0.9)]
    return [*(shared if _total(plan) else ()), Option({"packs": packs}, 0.8)]


def _streamed(term: Expr, plan: _Plan) -> Expr:
    """What is read once, in order, leaves the caches first. They then keep more of what is gathered."""
    scope, value = plan.domain.scope, plan.domain.scope.inline(term)
    loads = [each for each in accesses(scope, (Evaluate(value),)) if each.space == "global" and not each.member]
    in_order = [each for each in loads if each.index and each.index.coefficient(plan.loop.counter) == ONE]
    once = {e.node for e in in_order if isinstance(e.node, Index) and is_number(e.type) and (size_of(e.type) or 0) >= 4}
    return replace_where(value, lambda node: Call("__ldcs", (Unary("&", node),)) if node in once else None)


def transform(kernel: Kernel, settings: Settings) -> str:
    plan = kernel.analysed(check_rows_lie_end_to_end)
    domain, loop, helpers, (axis,) = plan.domain, plan.loop, Helpers.around(plan.domain), plan.domain.axes
    hints = "lane warp place live window stop warp_stop next leader first leader_stop count turn part apart end"
    own = {hint: Name(helpers.local(hint)) for hint in hints.split()}
    constants = {"threads": helpers.constant("SEGMENT_THREADS"), "packs": helpers.constant("SEGMENT_PACKS")}
    terms, staged, slot = [], {}, Binary("-", Name(loop.counter), own["first"])
    for term, type in plan.terms.items():
        hint = term.name if isinstance(term, Name) else "term"
        name, registers = (helpers.owned(f"{hint}_{kind}", term) for kind in ("window", "own"))
        terms.append({"type": type, "name": name, "own": registers, "value": _streamed(term, plan)})
        staged[term] = Index(Index(Name(name), own["warp"]), slot)
    trip = without_unused(replace_where(loop.body, staged.get))
    points, tail = domain.spell(axis.upper), domain.body[plan.at + 1 :]
    body = skeleton(
        "staged_segments",
        prelude=without_unused(domain.prelude, names((*domain.body, points))),
        points=points,
        point=axis.declare(Conditional(own["live"], own["place"], Binary("-", points, number(1)))),
        head=domain.body[: plan.at],
        comments="\n".join(filter(None, loop.loop.comments)),
        loop=loop,
        type=Type(loop.type.name),
        terms=terms,
        total=settings.get("long_rows") and _total(plan),
        trips=counting(loop.type, loop.counter, own["next"], own["end"], number(1), trip),
        tail=(If(own["live"], tail),) if tail else (),
        **own,
        **constants,
    )
    threads = constants["threads"]
    version = Version(
        body,
        "A warp loads for its 32 rows together, and each thread then runs its own trips from shared memory.",
        (blocks_for(domain, axis.upper, threads),),
        (threads,),
        no_shared_bytes(kernel),
        launch_bounds=threads.name,
        preamble=skeleton("segment_constants", pack_count=settings["packs"], **constants),
    )
    return install(kernel, version)


REWRITE = KernelRewrite(
    name="staged_segments",
    title="Load for a warp's uneven rows together",
    rationale="Short rows leave lanes without a load in flight, and long ones keep the others waiting.",
    size="algorithm",
    relieves=("uncoalesced", "latency", "occupancy", "l1", "l2", "dram"),
    options=options,
    transform=transform,
)

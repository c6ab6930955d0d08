"""A pass for the maximum and a pass for the sum of exponentials, as one pass that rescales the sum."""

from dataclasses import replace

from optiml.rewrites.loops.folds import Carried, Fold
from optiml.rewrites.loops.online_softmax import Running
from optiml.rewrites.loops.symbolic_trip import EXPONENTIALS
from optiml.rewrites.reduction.streams import streams_of
from optiml.rewrites.reduction.sweeps import Plan, Sweep
from optiml.source.ctype import DOUBLE, FLOAT
from optiml.source.evaluate import evaluate
from optiml.source.kernel import as_update, counted
from optiml.source.syntax import Binary, Body, Call, Cast, Declare, Expr, For, Name
from optiml.source.trees import assigned, find, names, rename, substitute, with_bodies


def fused(plan: Plan) -> Plan:
    """The plan with each such pair of passes fused, or the plan itself if it has none."""
    new: list[Sweep] = []

    def fuse(body: Body) -> Body:
        body = tuple(each if plan.sweep_of(each) else with_bodies(each, fuse) for each in body)
        for at, statement in enumerate(body):
            end = next((k for k in range(at + 1, len(body)) if not _is_constant(body[k : k + 1])), at)
            first, second = plan.sweep_of(statement), plan.sweep_of(body[end])
            between = body[at + 1 : end]
            if end > at and first and second and (both := _fused(first, second, body[:at] + between, plan)):
                new.append(both)
                return (*body[:at], *between, both.loop.loop, *body[end + 1 :])
        return body

    body = fuse(plan.domain.body)
    left = {id(loop) for loop in find(body, For)}
    sweeps = [sweep for sweep in (*plan.sweeps, *new) if id(sweep.loop.loop) in left]
    return Plan(replace(plan.domain, body=body), sweeps) if new else plan


def _is_constant(body: Body) -> bool:
    return all(isinstance(each, Declare) and each.value and evaluate(each.value) is not None for each in body)


def _fused(first: Sweep, second: Sweep, before: Body, plan: Plan) -> Sweep | None:
    top, total = _only_fold(first, "max"), _only_fold(second, "+")
    bounds = {(sweep.loop.type, sweep.scope.form(sweep.loop.start), sweep.stop) for sweep in (first, second)}
    if not top or not total or len(bounds) > 1 or top[0].variable in second.scope.depends_on(second.stop):
        return None
    (highest, value), (summed, term) = top, total
    starts = [s.value for s in before if isinstance(s, Declare) and s.name == summed.variable and s.value]
    if not starts or evaluate(starts[0]) != 0 or summed.variable in assigned(before) | names(first.loop.loop):
        return None
    exponent = Binary("-", substitute(value, {first.loop.counter: Name(second.loop.counter)}), Name(highest.variable))
    if not (isinstance(term, Call) and term.function in EXPONENTIALS and term.arguments == (exponent,)):
        return None
    statement = replace(
        first.loop.loop,
        body=first.loop.body + rename(second.loop.body, {second.loop.counter: first.loop.counter}),
        comments=first.loop.loop.comments + second.loop.loop.comments,
    )
    scope = first.scope.within((statement,))
    loop = counted(statement, scope)
    if loop is None or first.loop.counter in names(second.loop.body) - {second.loop.counter}:
        return None
    carried = Carried(running=Running(highest.variable, summed.variable, highest.type, summed.type, term.function))
    return Sweep(loop, scope, carried, streams_of(loop, scope, plan.domain.kernel), first.trips, len(first.loop.body))


def _only_fold(sweep: Sweep, op: str) -> tuple[Fold, Expr] | None:
    """The fold and its value, for a loop that defines some variables and then makes one update."""
    *head, last = sweep.loop.body
    update, folds = as_update(last), sweep.carried.folds
    if not update or len(folds) != 1 or folds[0].op != op or folds[0].type not in (FLOAT, DOUBLE):
        return None
    value = update.value
    for declare in reversed(head):
        if not isinstance(declare, Declare) or not declare.value:
            return None
        if sweep.scope.type_of(declare.value) != sweep.scope.type_of(Name(declare.name)):
            value = substitute(value, {declare.name: Cast(declare.type.bare, declare.value)})
        value = substitute(value, {declare.name: declare.value})
    is_pure = all(access.kind == "read" for access in sweep.accesses)
    return (folds[0], value) if is_pure and update.target == Name(folds[0].variable) else None

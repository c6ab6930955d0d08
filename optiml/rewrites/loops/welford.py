"""Welford's running mean and variance as two passes, which lanes can share and which are at least as accurate."""

import itertools
from dataclasses import replace

from optiml.rewrites.loops.symbolic_trip import Ratio, Trip, symbol
from optiml.source.ctype import DOUBLE, FLOAT
from optiml.source.evaluate import evaluate
from optiml.source.kernel import ONE, ZERO, Counted, Kernel, Scope, accesses, carried_variables, counted, without_unused
from optiml.source.kernel.statements import assign, constant
from optiml.source.syntax import Assign, Binary, Body, Cast, Declare, Evaluate, Expr, If, Name, Stmt, number
from optiml.source.trees import assigned, map_bodies, names


def in_two_passes(kernel: Kernel) -> Body:
    def change(body: Body) -> Body:
        done: list[Stmt] = []
        for at, statement in enumerate(body):
            zeros = {d.name for d in body[:at] if isinstance(d, Declare) and d.value and evaluate(d.value) == 0}
            own = counted(statement, kernel.scope)
            zeros -= assigned(body[:at])
            is_fresh = own is not None and carried_variables(own) <= zeros
            done += (own and is_fresh and _two_passes(own, zeros, kernel)) or (statement,)
        return tuple(done)

    return kernel.body if kernel.terms.precision == "exact" else map_bodies(kernel.body, change)


def _two_passes(own: Counted, zeros: set[str], kernel: Kernel) -> Body | None:
    scope, carried = kernel.scope, sorted(carried_variables(own))
    reads_only = all(access.kind == "read" for access in accesses(scope, own.body))
    if len(carried) not in (2, 3) or own.step != ONE or own.start != number(0) or not reads_only:
        return None
    for mean, squares, *count in itertools.permutations(carried):
        types = [scope.type_of(Name(name)) for name in (mean, squares)]
        if (
            not {*types} <= {FLOAT, DOUBLE}
            or (value := _value_if_welford(own, scope, (mean, squares, *count), zeros)) is None
        ):
            continue
        inputs = tuple(each for each in own.body if isinstance(each, Declare))
        apart = constant(types[0] or FLOAT, kernel.fresh("deviation"), Binary("-", value, Name(mean)))
        share = Binary("/", Cast(types[0] or FLOAT, number(1)), own.stop)  # a plain sum could overflow
        adding = (Evaluate(Assign("+=", Name(mean), Binary("*", value, share))),)
        squaring = (apart, Evaluate(Assign("+=", Name(squares), Binary("*", Name(apart.name), Name(apart.name)))))
        first, second = (replace(own.loop, body=without_unused(inputs + work)) for work in (adding, squaring))
        counts = tuple(If(Binary(">", own.stop, number(0)), (assign(Name(name), own.stop),)) for name in count)
        if not names(first.body[:-1]) & set(carried) and all(
            isinstance(s, Declare) or names(s) & set(carried) for s in own.body
        ):
            return first, *counts, replace(second, comments=())
    return None


def _value_if_welford(own: Counted, scope: Scope, variables: tuple[str, ...], zeros: set[str]) -> Expr | None:
    """The loop's one input, if a trip takes it into the earlier ones' mean, squared deviations and number."""
    mean, squares, count, value = map(symbol, ("mean", "squares", "count", "value"))
    counters = {**dict.fromkeys(zeros - {*variables}, Ratio(ZERO)), own.counter: count}
    trip = Trip(dict(zip(variables, (mean, squares, count), strict=False)), value, scope, counters=counters)
    found, apart, more = trip.input_of(own.body), value - mean, count + Ratio(ONE)
    expected = zip(variables, (mean + apart / more, squares + apart * apart * count / more, more), strict=False)
    return found if all(trip.state[name].equals(wanted) for name, wanted in expected) else None

"""Loops that are short enough to unroll in full."""

import math

from optiml.source.kernel import Scope, counted
from optiml.source.kernel.tidy import own_jumps
from optiml.source.syntax import Body, If, Stmt

LONGEST_UNROLLED = 128  # trips of a whole nest


def constant_range(loop: Stmt, scope: Scope) -> range | None:
    """The counter's values, if the loop and all loops in it are short enough to unroll in full."""
    found = counted(loop, scope)
    if found is None or own_jumps(found.body):
        return None
    start, stop, step = scope.form(found.start).constant, scope.form(found.stop).constant, found.step.constant
    if start is None or stop is None or not step:
        return None
    values = range(start, stop, step)
    return values if values and len(values) * _unrolled_size(found.body, scope) <= LONGEST_UNROLLED else None


def _unrolled_size(body: Body, scope: Scope) -> float:
    sizes: list[float] = [1]
    for statement in body:
        if isinstance(statement, If):
            sizes.append(_unrolled_size(statement.then + statement.otherwise, scope))
        elif inner := getattr(statement, "body", None):
            values = constant_range(statement, scope)
            sizes.append(len(values) * _unrolled_size(inner, scope) if values else math.inf)
    return max(sizes)

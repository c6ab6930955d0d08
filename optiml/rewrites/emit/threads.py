"""Assigning threads to the points of a domain."""

import math
from collections.abc import Sequence
from dataclasses import replace

from optiml.rewrites.emit.kernel_edits import Version
from optiml.source.ctype import INT, UNSIGNED, size_of
from optiml.source.kernel import ONE, ZERO, Access, Axis, Domain, Poly, ceil_div, without_unused
from optiml.source.kernel.facts import GRID_LIMITS
from optiml.source.kernel.poly import LONG
from optiml.source.kernel.statements import digits_of, plus, power_of_two_above
from optiml.source.parser import parse_expression
from optiml.source.syntax import Assign, Binary, Body, Call, Cast, Conditional, Expr, For, If, Literal, Name, number
from optiml.source.trees import chain, substitute


def point_version(
    domain: Domain, axes: Sequence[Axis], body: Body, note: str, width: int, threads: int = 256
) -> Version:
    """With a thread for each point, in blocks of about `threads`, `width` of them along the first axis."""
    axes, body = folded(domain, axes, 3, body)
    return thread_per_point(domain, axes, shape_for(domain, axes, width, threads), body, note)


def thread_per_point(domain: Domain, axes: Sequence[Axis], block: Sequence[int], body: Body, note: str) -> Version:
    """A kernel that runs `body` for each value of up to three axes, which take x, y and z in their order.

    Where the grid's y or z could exceed what CUDA allows, it is capped and threads loop.
    """
    facts = domain.kernel.facts
    heads, tests, loops, grid = [], [], [], []
    for axis, d, size, limit in zip(axes, "xyz", block, GRID_LIMITS, strict=False):
        # Starting at zero, and not at a small lower bound, keeps a warp's accesses within whole lines.
        first = ZERO if axis.lower.constant is not None and 0 <= axis.lower.offset < 8 else axis.lower
        start = _thread_index(domain, axis, d, size)
        start = start if first == ZERO else Binary("+", start, domain.spell(first))
        blocks = ceil_div((axis.upper - first).widened(size > 1), size)
        below = Binary("<", Name(axis.name), domain.spell(axis.upper))
        if first != axis.lower:
            tests.append(Binary(">=", Name(axis.name), domain.spell(axis.lower)))
        if d == "x" or facts.at_most(blocks, limit):
            heads.append(axis.declare(start))
            tests += [below] if size > 1 else []
            grid.append(blocks)
        else:
            step = parse_expression(f"gridDim.{d} * blockDim.{d}" if size > 1 else f"gridDim.{d}")
            init = replace(axis.declare(start), comments=(), remark="")
            loops.append(For((init,), below, (Assign("+=", Name(axis.name), step),), (), braces=True))
            grid.append(smaller(domain, blocks, limit))
    body = (If(chain("&&", tests), body, braces=len(body) > 1),) if tests else body
    for loop in loops:
        body = (replace(loop, body=body),)
    return Version(without_unused((*domain.prelude, *heads, *body)), note, tuple(grid), tuple(block[: len(axes)]))


def smaller(domain: Domain, size: Expr, limit: int) -> Expr:
    """For the host, whose `min` is ambiguous unless both sides have one type."""
    type = domain.scope.type_of(size)
    if type == INT or (type == LONG and isinstance(size, Binary) and size.op == "/"):
        return Call("min", (size, number(limit) if type == INT else Literal(f"{limit}LL")))
    return Conditional(Binary("<", size, number(limit)), size, number(limit))


def _thread_index(domain: Domain, axis: Axis, d: str, size: int) -> Expr:
    block: Expr = Name(f"blockIdx.{d}")
    if size == 1:
        return block
    if size_of(domain.scope.typer.standard(axis.type)) == 8:
        block = Cast(axis.type, block)
    return Binary("+", Binary("*", block, Name(f"blockDim.{d}")), Name(f"threadIdx.{d}"))


def folded(
    domain: Domain, axes: Sequence[Axis], most: int, body: Body, narrow: bool = False
) -> tuple[list[Axis], Body]:
    """At most `most` axes: the slowest ones become the digits of one, and the body starts by taking it apart.

    With `narrow`, the caller makes sure that the new axis fits in an int, and it is taken apart in 32 bits.
    """
    if len(axes) <= most:
        return list(axes), body
    digits, name = axes[most - 1 :], domain.kernel.fresh("flat")
    extents = [axis.extent.narrow_expr() if narrow else domain.spell(axis.extent) for axis in digits]
    heads = axes_from(domain, digits, name, extents)
    count = math.prod((axis.extent for axis in digits), start=ONE.widened(not narrow))
    # Two negative extents would make a positive count.
    doubtful = [axis for axis in digits if not domain.kernel.facts.at_most(0, axis.extent)]
    if len(doubtful) > 1:
        body = (If(chain("&&", [Binary("<", Name(a.name), domain.spell(a.upper)) for a in doubtful]), body),)
    return [*axes[: most - 1], Axis(name, UNSIGNED if narrow else domain.count_type, ZERO, count, ())], (*heads, *body)


def axes_from(domain: Domain, axes: Sequence[Axis], flat: str, extents: Sequence[Expr]) -> Body:
    """Their declarations, as the digits of one index."""
    digits = zip(axes, digits_of(Name(flat), extents), strict=False)
    return tuple(axis.declare(plus(digit, domain.spell(axis.lower))) for axis, digit in digits)


def timed_stride(domain: Domain, index: Poly | None, axis: Axis) -> float | None:
    """How many elements the index moves with a step along the axis, in the middle of the timed domain."""
    if index is None or index.has_loads:
        return None
    if axis.name not in index.names:
        return None if axis in domain.axes_of(index) else 0
    if (step := index.coefficient(axis.name)) is not None and domain.scope.is_uniform(step):
        return abs(known) if (known := domain.kernel.facts.timed(step)) is not None else 1000.0 ** len(step.terms[0][0])
    middle = dict.fromkeys(index.names & set(domain.scope.declarations), 1)
    middle |= {other.name: timed_extent(domain, other) // 2 for other in domain.axes}
    places = ({name: number(at + step * (name == axis.name)) for name, at in middle.items()} for step in (0, 4))
    first, second = (domain.kernel.facts.timed(substitute(index.expr(), place)) for place in places)
    return None if first is None or second is None else abs(second - first) / 4


def lines_at(stride: float | None, access: Access) -> float:
    """Roughly the 128-byte lines in one request of a warp whose lanes are `stride` elements apart, or scattered."""
    return 8.0 if stride is None else min(32.0, max(1.0, stride * (size_of(access.type) or 4) / 4))


def memory_cost(domain: Domain, axis: Axis) -> float:
    """Roughly the lines that a warp touches per point's worth of accesses, if its lanes run along `axis`."""
    total = 0.0
    for access in [access for access in domain.accesses if access.space == "global"]:
        lines = lines_at(timed_stride(domain, access.index, axis), access)
        total += lines * 16 ** len(access.loops) * (1 if access.kind == "read" else 2)
    return total


def by_locality(domain: Domain) -> list[Axis]:
    """The axes, the best one for a warp's lanes first, and then by how near in memory their neighbours are."""

    def reach(axis: Axis) -> float:
        return sum(timed_stride(domain, access.index, axis) or 0 for access in domain.accesses)

    if len(domain.axes) == 1:
        return list(domain.axes)
    best = min(domain.axes, key=lambda axis: memory_cost(domain, axis) * (1 if timed_extent(domain, axis) >= 8 else 4))
    return [best, *sorted((axis for axis in domain.axes if axis is not best), key=reach)]


def timed_extent(domain: Domain, axis: Axis) -> int:
    return domain.kernel.facts.timed(axis.extent) or 4096


def shape_for(domain: Domain, axes: Sequence[Axis], width: int, threads: int) -> tuple[int, ...]:
    """A block of about `threads` threads, `width` of them along x, and no larger than the timed extents need."""
    shape = []
    for at, axis in enumerate(axes):
        most = width if at == 0 and len(axes) > 1 else min(threads, 64) if at == 2 else threads
        shape.append(min(most, threads, power_of_two_above(timed_extent(domain, axis))))
        threads //= shape[-1]
    return (shape[0] * threads, *shape[1:])

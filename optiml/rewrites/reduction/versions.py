"""Choosing the versions of a kernel whose sweeps are shared: a fast one behind a guard, and a general one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from optiml.rewrites.reduction.building import times
from optiml.rewrites.reduction.fusing import fused
from optiml.rewrites.reduction.passes import Shape, in_packs, starts_near_zero
from optiml.rewrites.reduction.streams import divisible, is_size, pack_width
from optiml.rewrites.reduction.sweeps import Plan
from optiml.rewrites.rewrite import Option
from optiml.rewrites.view import aligned
from optiml.source.parser import parse_expression
from optiml.source.syntax import Binary, Expr, number
from optiml.source.trees import chain


@dataclass(frozen=True)
class Variant:
    plan: Plan
    shape: Shape
    when: Expr | None


def widest_pack(plan: Plan) -> int:
    """The elements in a pack, or 1 if the longest sweep cannot have packs at the timed sizes."""
    streams = [stream for sweep in plan.sweeps for stream in sweep.streams]
    own = [stream for stream in streams if not plan.longest.scope.is_uniform(stream.offset)]
    widths = [width for width in (16, 8, 4, 2) if width <= pack_width(own or streams)]
    return next((width for width in widths if in_packs(plan.longest, width, plan.domain.kernel)), 1)


def reused_streams(plan: Plan, width: int) -> int:
    """How many streams several passes over the longest row touch, if that row could stay in registers."""
    longest = plan.longest
    if not is_size(longest.stop, longest.scope) or longest.trips is None:
        return 0
    alike = [sweep for sweep in plan.sweeps if sweep.stop == longest.stop and starts_near_zero(sweep, width)]
    return sum(count > 1 for count in Counter(stream for sweep in alike for stream in sweep.streams).values())


def variants(plan: Plan, lanes: Expr, packs: Expr, width: int, is_resident: bool) -> list[Variant]:
    """In the order in which the host tries them. The last has no condition."""
    kernel, stop = plan.domain.kernel, plan.longest.stop
    is_resident = is_resident and reused_streams(plan, width) > 0
    fast = plan if is_resident or kernel.terms.precision == "exact" else fused(plan)
    packed = [found for sweep in fast.sweeps if (found := in_packs(sweep, width, kernel))]
    buffers = dict.fromkeys(stream.buffer for streams, _ in packed for stream in streams)
    tests = [parse_expression(aligned(*buffers))] if buffers else []
    tests += divisible([size for _, sizes in packed for size in sizes], width)
    tests += [Binary("<=", stop.expr(), times(times(lanes, packs), number(width)))] * is_resident
    first = Variant(fast, Shape(packs, width, stop if is_resident else None), chain("&&", tests) if tests else None)
    return [first, Variant(plan, Shape(), None)] if tests else [first]


def best_options(keys: tuple[str, ...], shapes: Sequence[tuple[float, ...]], trust: float) -> list[Option]:
    """From values for the keys, each followed by a prior. A rewrite that is a long shot offers only two."""
    best: dict[tuple[int, ...], float] = {}
    for *values, prior in sorted(shapes, key=lambda shape: -shape[-1]):
        best.setdefault(tuple(map(int, values)), round(prior * trust, 2))
    options = [Option(dict(zip(keys, values, strict=True)), prior) for values, prior in best.items()]
    return options[: 6 if trust > 0.5 else 2]

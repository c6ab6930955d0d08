"""Choosing the versions of a kernel whose sweeps are shared: a fast one behind a guard, and a general one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from optiml.rewrites.atomics.float_extrema import restored
from optiml.rewrites.emit.alignment import alignment_tests
from optiml.rewrites.emit.kernel_edits import Version, install
from optiml.rewrites.reduction.fuse_softmax import fused
from optiml.rewrites.reduction.lane_code import lowered
from optiml.rewrites.reduction.layouts import Layout
from optiml.rewrites.reduction.passes import Shape, in_packs, starts_near_zero
from optiml.rewrites.reduction.split_points import MOST_BLOCKS, Workspace, in_stages
from optiml.rewrites.reduction.streams import pack_width
from optiml.rewrites.reduction.sweeps import Plan
from optiml.rewrites.rewrite import Option, Settings
from optiml.source.ctype import size_of
from optiml.source.kernel.statements import times
from optiml.source.parser import parse_expression
from optiml.source.printer import show
from optiml.source.syntax import Binary, Expr, number
from optiml.source.trees import all_of

_LONGEST_ROW = parse_expression("1 << 30")  # so that a step past its end fits an int


def widest_pack(plan: Plan) -> int:
    """The elements in a pack, or 1 if the longest sweep cannot have packs at the timed sizes."""
    streams = [stream for sweep in plan.sweeps for stream in sweep.streams]
    own = [stream for stream in streams if not plan.longest.scope.is_uniform(stream.offset)]
    widths = [width for width in (16, 8, 4, 2) if width <= pack_width(own or streams)]
    return next((width for width in widths if in_packs(plan.longest, width, plan.domain.kernel)), 1)


def reused_streams(plan: Plan, width: int) -> int:
    """How many streams several passes over the longest row touch, if that row could stay in registers."""
    longest = plan.longest
    if not longest.scope.is_size(longest.stop) or longest.trips is None:
        return 0
    alike = [sweep for sweep in plan.sweeps if sweep.stop == longest.stop and starts_near_zero(sweep, width)]
    return sum(count > 1 for count in Counter(stream for sweep in alike for stream in sweep.streams).values())


def has_many_rows(plan: Plan) -> bool:
    """Whether a point folds row after row, of a length that the host knows."""
    longest = plan.longest
    return bool(plan.loops_around(longest) and longest.carried.folds) and longest.scope.is_size(longest.stop)


def slices_for(plan: Plan, blocks: int, lanes: int, tile: int, per_sm: int) -> int:
    """For a launch of `blocks` blocks that each take `tile` trips at a time. 1 if more would not help."""
    room = per_sm * plan.domain.kernel.terms.card.sm_count // blocks
    count = min(room, lanes, -(-(plan.longest.trips or 0) // tile))
    return count if count > 1 and in_stages(plan) else 1


def installed(plan: Plan, layout: Layout, width: int, settings: Settings) -> str:
    """The file with the fast version, and with a general one if the fast one has conditions."""
    kernel, group, stop = plan.domain.kernel, layout.group, plan.longest.stop
    is_resident = bool(settings["resident"]) and (reused_streams(plan, width) > 0 or has_many_rows(plan))
    staged = in_stages(plan) if settings.get("slices", 1) > 1 and not is_resident else None
    fast = plan if is_resident else staged or fused(plan)
    packed = [found for sweep in fast.sweeps if (found := in_packs(sweep, width, kernel))]
    pointers = ((stream.buffer, 16) for streams, _ in packed for stream in streams)
    tests = alignment_tests(pointers, ((size, width) for _, sizes in packed for size in sizes))
    if is_resident:
        tests.append(Binary("<=", stop.expr(), times(times(group.lanes, layout.packs), number(width))))
    bounded = [sweep.stop for sweep in fast.sweeps if tests and sweep.scope.is_size(sweep.stop) and sweep.stop.atoms]
    for size in dict.fromkeys(bounded):
        if size_of(plan.domain.scope.type_of(size.narrow_expr())) == 4 and not (is_resident and size == stop):
            tests.append(Binary("<=", size.expr(), _LONGEST_ROW))
    note = f"{show(group.lanes)} threads share the loops of each {layout.noun}"
    more = f", and move {width} elements at a time" if width > 1 else ""
    if is_resident and has_many_rows(plan):
        more += ". One tile covers an inner loop"
    elif is_resident:
        more += f". The {layout.noun} stays in registers between passes"
    shape, constants = Shape(layout.packs, width, stop if is_resident else None, frozenset(bounded)), layout.constants
    when = all_of(tests)
    if staged:
        workspace, note = Workspace(staged, group), f"In each of several blocks, {note}"
        versions = [_sliced(workspace, layout, shape, f"{note}{more}.", tests)]
        if tests:
            versions.append(replace(_sliced(workspace, layout, Shape(layout.packs), f"{note}.", []), suffix="general"))
        constants += "\n" + workspace.definitions(settings["slices"])
    else:
        versions = [replace(layout.version(lowered(fast, group, shape), f"{note}{more}."), when=when)]
        if is_resident and has_many_rows(plan):  # else ptxas saves registers for more blocks by delaying the loads
            versions[0] = replace(versions[0], launch_bounds=f"{versions[0].launch_bounds}, 1")
        if tests:
            versions.append(replace(layout.version(lowered(plan, group, Shape()), f"{note}."), suffix="general"))
    preamble = group.helpers.preamble(constants)
    return restored(install(kernel, *(replace(version, preamble=preamble) for version in versions)))


def _sliced(workspace: Workspace, layout: Layout, shape: Shape, note: str, tests: list[Expr]) -> Version:
    body = lowered(workspace.plan, replace(layout.group, slices=workspace.slices), shape, workspace)
    if layout.blocks != number(1):
        tests = [*tests, Binary("<=", layout.blocks, number(MOST_BLOCKS))]
    return replace(
        layout.version(body, note),
        grid=(layout.blocks, workspace.slices),
        when=all_of(tests),
        extra=workspace.parameters(),
        around=workspace.launches(layout.blocks),
    )


def best_options(keys: tuple[str, ...], shapes: Sequence[tuple[float, ...]], trust: float) -> list[Option]:
    """From values for the first few keys, each followed by a prior. A rewrite that is a long shot offers only two."""
    best: dict[tuple[int, ...], float] = {}
    for *values, prior in sorted(shapes, key=lambda shape: -shape[-1]):
        best.setdefault(tuple(map(int, values)), round(prior * trust, 2))
    options = [Option(dict(zip(keys, values, strict=False)), prior) for values, prior in best.items()]
    return options[: 6 if trust > 0.5 else 2]

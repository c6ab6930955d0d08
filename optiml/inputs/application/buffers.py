"""What an application's allocations hold, as the kernels that are given them say."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from optiml.inputs.application.comparison import Region
from optiml.inputs.application.host_names import Parameter
from optiml.inputs.application.leaves import Leaf, all_leaves, lanes
from optiml.inputs.application.units import Kernel, LeftAlone
from optiml.workers.capture.records import Floats, Observation

_NUDGED = ("float16", "float32", "float64")
_MOST_NUDGED_BYTES = 128 << 20


def cuts_of(seen: Observation) -> dict[int, tuple[int, ...]]:
    """Where launches point in each allocation, and its end."""
    offsets: defaultdict[int, set[int]] = defaultdict(set)
    for allocation, offset in (place for launch in seen.launches for place in launch.places.values()):
        offsets[allocation] |= {offset, seen.allocations[allocation]}
    return {allocation: tuple(sorted(each)) for allocation, each in offsets.items()}


def regions_of(seen: Observation, kernels: Mapping[str, Kernel]) -> list[Region]:
    pointers: dict[str, list[Leaf]] = {}
    for symbol, kernel in kernels.items():
        with contextlib.suppress(LeftAlone):
            pointers[symbol] = [leaf for leaf in all_leaves(kernel) if leaf.is_pointer]
    users: defaultdict[tuple[int, int], dict[Parameter, Leaf]] = defaultdict(dict)
    for launch in (each for each in seen.launches if each.arguments):
        for leaf in pointers.get(launch.symbol, ()):
            if place := launch.places.get(leaf.address(launch)):
                users[place][launch.symbol, leaf.path] = leaf
    regions = []
    for allocation, cuts in cuts_of(seen).items():
        for start, end in itertools.pairwise(cuts):
            own = users[allocation, start]
            leaves = own.values()
            typed = [(leaf, element) for leaf in leaves if (element := leaf.layout.element) and element.size]
            # Memory that kernels take for different types cannot be judged by either.
            if len({tuple(lanes(element)) for _, element in typed}) == 1:
                (leaf, element), is_written = typed[0], any(leaf.may_be_written for leaf in leaves)
                regions.append(
                    Region(
                        leaf.path,
                        allocation,
                        start,
                        end,
                        element.size,
                        tuple(lanes(element)),
                        is_written,
                        frozenset(own),
                    )
                )
    return regions


def nudged(regions: Sequence[Region]) -> tuple[Floats, ...]:
    """Those that hold floating-point numbers of one type, and nothing else."""
    uniform = (each for each in regions if len({lane.dtype for lane in each.lanes}) == 1)
    chosen = (
        each for each in uniform if each.lanes[0].dtype in _NUDGED and each.end - each.start <= _MOST_NUDGED_BYTES
    )
    return tuple(Floats(each.allocation, each.start, each.end - each.start, each.lanes[0].dtype) for each in chosen)

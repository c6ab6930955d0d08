"""Choosing the launches that stand for a kernel: a few of one kind, spread as its time is."""

import bisect
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from optiml.core.scalars import SMALL
from optiml.inputs.application.launch_sites import LATER
from optiml.inputs.application.leaves import Leaf
from optiml.workers.capture.records import Launched

MOST_SAMPLES = 3
_ALIKE = 1.1  # launches at one size whose times are this close do the same work, whatever their other numbers


@dataclass(frozen=True)
class Likeness:
    """How a launch's arguments relate. Leaves are known by their names."""

    nulls: frozenset[str]
    twins: tuple[tuple[str, str], ...]  # one that is the same as another, which stands for both


def pointers_of(launch: Launched, leaves: Sequence[Leaf]) -> Likeness:
    """Pointers that are only read need not stay the same."""
    pointers = [leaf for leaf in leaves if leaf.is_pointer]
    homes: defaultdict[int, list[Leaf]] = defaultdict(list)
    for leaf in pointers:
        homes[leaf.address(launch)].append(leaf)
    nulls = frozenset(leaf.name for leaf in homes.pop(0, ()))
    twins = []
    for group in homes.values():
        first, *others = sorted(group, key=lambda leaf: not leaf.may_be_written)
        twins += [(other.name, first.name) for other in others if first.may_be_written]
    return Likeness(nulls, tuple(twins))


def likeness_of(launches: Sequence[Launched], leaves: Sequence[Leaf]) -> Likeness:
    """Of launches whose pointers relate alike. Kernels in a row fuse only if they are known to get the same sizes."""
    starts = list(itertools.accumulate(len(step.arguments) for step in launches[0].steps))
    earlier, twins = dict[Hashable, Leaf](), list[tuple[str, str]]()
    for leaf in (each for each in leaves if each.layout.kind == "number"):
        values = [leaf.value(launch) for launch in launches]
        is_telling = all(isinstance(value, int) and value > SMALL for value in values)  # small ones agree by chance
        names = [re.sub(rf"_({'|'.join(LATER)}|\d+)$", "", leaf.name), *([""] if is_telling else [])]
        alike = [earlier.setdefault((leaf.layout.spelling, name, repr(values)), leaf) for name in names]
        step = bisect.bisect(starts, leaf.argument)
        if first := next((each for each in alike if bisect.bisect(starts, each.argument) < step), None):
            twins.append((leaf.name, dict(twins).get(first.name, first.name)))  # its namesake, if sizes are square
    pointers = pointers_of(launches[0], leaves)
    return Likeness(pointers.nulls, (*pointers.twins, *twins))


def weight(launches: Sequence[Launched]) -> float:
    return sum(launch.ms * launch.stands_for for launch in launches)


def commonest(launches: Sequence[Launched], kind: Callable[[Launched], Hashable]) -> list[Launched]:
    """Those of the kind that takes the most time."""
    return max(_grouped(launches, kind), key=weight)


def spread(launches: Sequence[Launched], leaves: Sequence[Leaf], count: int, *, earliest: bool) -> list[Launched]:
    """With different numbers, each standing for an equal share of the time. The slowest comes first.

    Of those with the same numbers, one from the middle of the run has data that is typical, and the `earliest` one
    is soonest reached.
    """

    def numbers(launch: Launched) -> Hashable:
        return launch.grid, launch.block, repr([leaf.value(launch) for leaf in leaves if not leaf.is_pointer])

    def sizes(launch: Launched) -> Hashable:
        return launch.grid, launch.block, repr([leaf.value(launch) for leaf in leaves if leaf.is_integer])

    groups = sorted(_grouped(launches, numbers), key=lambda group: -weight(group) / sum(e.stands_for for e in group))
    ends = list(itertools.accumulate(map(weight, groups)))
    marks = [(at + 0.5) / count * ends[-1] for at in range(count)]
    chosen = dict.fromkeys(next(at for at, end in enumerate(ends) if end >= mark) for mark in marks)
    kept: list[Launched] = []
    for launch in (groups[at][0 if earliest else len(groups[at]) // 2] for at in chosen):
        if not any(sizes(each) == sizes(launch) and each.ms <= _ALIKE * launch.ms for each in kept):
            kept.append(launch)
    if count > 1 and len(chosen) == 1 and kept[0].ordinal == 0:
        # A kernel's first launch may hold the time only by its page faults, so it does not stand for others as large.
        later = [each for group in groups if kept[0] not in group for each in group if each.grid == kept[0].grid]
        others = spread(later, leaves, count - 1, earliest=earliest) if later else []
        kept += [each for each in others if sizes(each) != sizes(kept[0])]
    return kept


def _grouped(launches: Sequence[Launched], kind: Callable[[Launched], Hashable]) -> list[list[Launched]]:
    groups: defaultdict[Hashable, list[Launched]] = defaultdict(list)
    for launch in launches:
        groups[kind(launch)].append(launch)
    return list(groups.values())

"""Choosing the launches that stand for a kernel: a few of one kind, spread as its time is."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from optiml.inputs.application.leaves import Leaf
from optiml.workers.capture.records import Launched

MOST_SAMPLES = 3


@dataclass(frozen=True)
class Pointers:
    """How a launch's pointers relate. Leaves are known by their names."""

    nulls: frozenset[str]
    twins: tuple[tuple[str, str], ...]  # a later one that is the same as an earlier one, where either may be written


def pointers_of(launch: Launched, leaves: Sequence[Leaf]) -> Pointers:
    pointers = [leaf for leaf in leaves if leaf.is_pointer]
    homes: defaultdict[int, list[Leaf]] = defaultdict(list)
    for leaf in pointers:
        homes[leaf.address(launch)].append(leaf)
    nulls = frozenset(leaf.name for leaf in homes.pop(0, ()))
    twins = []
    for group in homes.values():
        first, *others = sorted(group, key=lambda leaf: not leaf.may_be_written)
        twins += [(other.name, first.name) for other in others if first.may_be_written]
    return Pointers(nulls, tuple(twins))


def weight(launches: Sequence[Launched]) -> float:
    return sum(launch.ms * launch.stands_for for launch in launches)


def commonest(launches: Sequence[Launched], kind: Callable[[Launched], Hashable]) -> list[Launched]:
    """Those of the kind that takes the most time."""
    return max(_grouped(launches, kind), key=weight)


def spread(launches: Sequence[Launched], leaves: Sequence[Leaf], count: int, *, earliest: bool) -> list[Launched]:
    """With different numbers, each standing for an equal share of the time. The slowest comes first.

    Of those with the same numbers, one from the middle of the run has data that is typical, and the `earliest` one
    has the best chance that the emulator got that far.
    """

    def numbers(launch: Launched) -> Hashable:
        return launch.grid, repr([leaf.value(launch) for leaf in leaves if not leaf.is_pointer])

    groups = sorted(_grouped(launches, numbers), key=lambda group: -weight(group) / sum(e.stands_for for e in group))
    ends = list(itertools.accumulate(map(weight, groups)))
    marks = [(at + 0.5) / count * ends[-1] for at in range(count)]
    chosen = dict.fromkeys(next(at for at, end in enumerate(ends) if end >= mark) for mark in marks)
    return [groups[at][0 if earliest else len(groups[at]) // 2] for at in chosen]


def _grouped(launches: Sequence[Launched], kind: Callable[[Launched], Hashable]) -> list[list[Launched]]:
    groups: defaultdict[Hashable, list[Launched]] = defaultdict(list)
    for launch in launches:
        groups[kind(launch)].append(launch)
    return list(groups.values())

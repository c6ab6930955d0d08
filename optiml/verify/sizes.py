"""The other sizes at which candidates are tested: awkward ones, small enough to emulate, that the original handles."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from optiml.core.probe import Probe, Sighting
from optiml.core.scalars import SMALL, is_leading_dimension, satisfying
from optiml.core.task import Task
from optiml.core.workload import Number, Workload

TEST_SECONDS = 0.15  # of the emulator's time for the original, so that a full check takes seconds
MOST_SECONDS = 20.0  # of the emulator, for both programs on the one test that reaches some code
_OF_A_PART = 0.7  # of a size that cannot grow, which leaves room to round it up to a power of two
_VECTOR = 16  # elements in the widest one
_NEGLIGIBLE_SECONDS, _WORTHWHILE = 0.04, 0.9

# By the number of sizes: a few tiles each way, and never square.
_MAGNITUDES = {1: (5000,), 2: (150, 270), 3: (70, 140, 45), 4: (13, 37, 21, 9)}
_MANY = (9, 19, 13, 6, 11)
_FLAVOURS: dict[str, Callable[[float, int], int]] = {
    "odd": lambda size, _: int(size) | 1,
    "fours": lambda size, _: int(size) // 8 * 8 + 4,
    "eights": lambda size, _: int(size) // 16 * 16 + 8,
    "aligned": lambda size, _: 1 << round(math.log2(max(size, 1))),
    "edges": lambda size, index: max(1, (1 << round(math.log2(max(size, 2)))) + (1, -1)[index % 2]),
    "evens": lambda size, _: int(size) // 4 * 4 + 2,
}


@dataclass(frozen=True)
class Wish:
    name: str
    flavour: str
    magnitudes: dict[str, float]  # these shrink until the test is affordable
    fixed: dict[str, Number] = field(default_factory=dict)
    large: bool = False  # for a GPU only


@dataclass(frozen=True)
class Size:
    name: str
    workload: Workload
    seen: Sighting  # the original on it


def wishes(task: Task, *, on_gpu: bool, values: Collection[str] = ()) -> list[Wish]:
    """`values` are integers that are no amounts of anything, such as a seed or a mask. Most sizes leave them alone."""
    timed = task.workloads[0].scalars
    integers = [each.name for each in task.subject.signature if each.is_integer and each.name not in values]
    large = [name for name in integers if timed[name] > SMALL and name not in task.shapes.windows]
    small = [name for name in integers if name not in large]
    if not task.shapes.resizable or not integers:
        return []
    scale = _MAGNITUDES.get(max(1, len(task.shapes.sizes.intersection(large))), _MANY)

    def spread(turn: int = 0, factor: float = 1) -> dict[str, float]:
        wished = {name: scale[(index + turn) % len(scale)] for index, name in enumerate(large)}
        return {
            name: factor * min(size, _OF_A_PART * task.shapes.parts.get(name, math.inf))
            for name, size in wished.items()
        }

    def near(turn: int) -> dict[str, Number]:
        """Counts of heads shrink to save work; windows and strides change so that their own paths are left."""
        steps = (-2, 1, -1, 2)
        if turn == 0:
            return {name: min(timed[name], 3) if timed[name] > 7 else timed[name] for name in small}
        return {n: max(int(timed[n] > 0), min(timed[n], 5) + steps[(turn + i) % 4]) for i, n in enumerate(small)}

    own = {name: timed[name] for name in small}
    few = dict.fromkeys(large, 5.0 + 2 * max([0, *near(0).values()]))
    found = [
        Wish("odd", "odd", spread(), near(0)),
        Wish("aligned", "aligned", spread(1), own),
        Wish("fours", "fours", spread(2), near(0)),
        Wish("eights", "eights", spread(1), near(1)),
        Wish("edges", "edges", spread(), near(2)),
        Wish("evens", "evens", spread(1, 0.4), near(3)),
        Wish("other windows", "odd", spread(1, 0.6), near(4)),
        Wish("few", "odd", {name: 2.0 + 2 * index for index, name in enumerate(large)}, near(0)),
        Wish("ones", "odd", {}, dict.fromkeys(large, 1) | {name: min(timed[name], 1) for name in small}),
    ]
    found += [Wish(f"small {name}", "odd", spread(1, 0.6), near(0) | {name: 37}) for name in values]
    for name in integers:
        others = {other: size for other, size in few.items() if other != name}
        found.append(
            Wish(f"long {name}", "odd", others | {name: 4200 if name in large else 70}, _without(near(0), name))
        )
        if name in large and len(large) > 1:
            found.append(Wish(f"timed {name}", "fours", others, own | {name: timed[name]}))
    if on_gpu and large:
        for flavour, factor in (("odd", 0.3), ("aligned", 0.125), ("eights", 0.55), ("edges", 1)):
            magnitudes = {name: timed[name] * factor ** (1 if timed[name] > 256 else 0) for name in large}
            found.append(Wish(f"large {flavour}", flavour, magnitudes, own, large=True))
    return found


def granted(task: Task, wish: Wish, probe: Probe) -> Size | None:
    """The nearest affordable workload that meets the preconditions, unless the original fails on it."""
    magnitudes, last = dict(wish.magnitudes), None
    for _ in range(8):
        sizes = {name: _FLAVOURS[wish.flavour](size, index) for index, (name, size) in enumerate(magnitudes.items())}
        workload = resized(task, {**wish.fixed, **sizes})
        if workload is None:
            return None
        if last is None or last.workload != workload:
            last = Size(wish.name, workload, _estimated(workload, probe))
        if last.seen.fault:
            return None
        if wish.large or last.seen.unsupported:
            return last
        excess = last.seen.emulated_seconds / TEST_SECONDS
        if excess <= 1:
            break
        # Only the longest sizes shrink, so that a long dimension is not bought by making the others 1.
        longest = max(magnitudes.values(), default=0)
        step = min(3.0, max(1.3, excess ** (1 / max(1, len(magnitudes)))))
        magnitudes = {name: max(1, size / step) if size > longest / 4 else size for name, size in magnitudes.items()}
    if last is None or last.seen.emulated_seconds > 5 * TEST_SECONDS:
        return None
    seen = probe(last.workload, "races")
    return None if seen.fault else replace(last, seen=seen)


def _estimated(workload: Workload, probe: Probe) -> Sighting:
    seen = probe(workload, "glance")
    return probe(workload, "trace") if seen.suspect or seen.cut_short else seen


def resized(task: Task, changes: Mapping[str, Number], workload: Workload | None = None) -> Workload | None:
    """A timed workload at about these scalars, if their parameters' types can hold them."""
    workload, shapes = workload or task.workloads[0], task.shapes
    types = {each.name: each.element.name for each in task.subject.signature if each.is_integer}
    rows = (condition.partition(" >= ")[::2] for condition in shapes.conditions)
    leading = {name: changes[row] for name, row in rows if is_leading_dimension(name) and row in changes}
    wish, conditions = workload.scalars | leading | dict(changes), shapes.conditions + shapes.caps
    # A divisor that is asked for alone keeps its value if its multiple can give way: the code may compare with it.
    free = [name for name in types if changes.keys() != {name} or not any(f"% {name} " in each for each in conditions)]
    met = satisfying(wish, conditions, free, workload.scalars)
    met = met if met is not None else satisfying(wish, conditions, list(types), workload.scalars)
    if met is None or any(met.get(name, 0) > np.iinfo(types[name]).max for name in shapes.sizes & types.keys()):
        return None
    return shapes.resized(workload, met, task.seed)


def smallest(
    task: Task, workload: Workload, reaches: Callable[[Workload], bool], seconds: Callable[[Workload], float]
) -> Workload:
    """Shrink one size at a time, for as long as `reaches` holds and that saves time worth saving."""
    names = [each.name for each in task.subject.signature if each.is_integer and each.name in task.shapes.sizes]
    for divisor in (64, 8, 2):
        for name in sorted(names, key=lambda name: -workload.scalars[name]):
            while workload.scalars[name] >= divisor and seconds(workload) > _NEGLIGIBLE_SECONDS * divisor / 2:
                smaller = resized(task, {name: _divided(int(workload.scalars[name]), divisor)}, workload)
                if smaller is None or seconds(smaller) > _WORTHWHILE * seconds(workload) or not reaches(smaller):
                    break
                workload = smaller
    return workload


def _divided(size: int, divisor: int) -> int:
    """With the same remainder, where there is room, since launchers choose their paths by it."""
    part = size // divisor
    return part - (part - size) % _VECTOR if part >= 2 * _VECTOR else part


def _without(scalars: dict[str, Number], name: str) -> dict[str, Number]:
    return {other: value for other, value in scalars.items() if other != name}

"""Smaller tests for a call whose buffers cannot be made up: fewer of its rows, on its own data."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from optiml.core.probe import Map, Probe, Sighting
from optiml.core.records import launches
from optiml.core.scalars import SMALL
from optiml.core.task import Task
from optiml.core.workload import Allocation, Stored, Workload
from optiml.inputs.kernel.arrays import store_bytes

_PART_SECONDS = 0.8  # of the emulator, for the largest part that has buffers of its own
_PART_THREADS = 1 << 14
_FURTHER = (1, 2, 6, 30)  # since the emulator's time falls more slowly than the work


def with_parts(task: Task, probe: Probe, map: Map) -> Task:
    """The task itself, unless it is such a call and some sizes decide its grid."""
    whole, shapes = task.workloads[0], task.shapes
    is_captured = bool(task.origin.groups) and all(isinstance(a.contents, Stored) for a in whole.allocations)
    has_own_indices = bool(shapes.pinned) and not task.origin.groups and len(task.workloads) == 1 and not task.tests
    if shapes.resizable or not (is_captured or has_own_indices):
        return task
    large = [each.name for each in task.subject.signature if each.is_integer and whole.scalars[each.name] > SMALL]
    halves = [whole.with_arguments({name: whole.scalars[name] // 2}) for name in large]
    seen, *others = map(lambda each: probe(each, "counters"), [whole, *halves])
    halved = dict(zip(large, others, strict=True))
    limits = {
        n: int(whole.scalars[n]) for n, half in halved.items() if not half.problem and _threads(half) < _threads(seen)
    }
    if not limits or seen.problem:
        return task
    extents = {each.name: str(each.count) for each in whole.allocations}
    shapes = replace(shapes, extents=extents, resizable=True, parts=limits, part=_part(whole, seen, limits, probe, map))
    names = " and ".join(f"`{name}`" for name in limits)
    notes = [note for note in task.assumptions if not note.startswith("Only the given sizes")]
    notes.append(f"Smaller values of {names} were tested on the given buffers, and no other sizes.")
    return replace(task, shapes=shapes, assumptions=tuple(notes))


def _part(workload: Workload, seen: Sighting, names: dict[str, int], probe: Probe, map: Map) -> Workload | None:
    """A call that is quick to emulate, without the long ends of buffers that it never reaches."""

    def excess(seen: Sighting) -> float:
        return max(seen.emulated_seconds / _PART_SECONDS, _threads(seen) / _PART_THREADS)

    def divided(factor: float) -> Workload:
        step = factor ** (1 / len(names))
        return workload.with_arguments({name: max(1, int(workload.scalars[name] / step)) for name in names})

    ladder = [divided(max(1.0, excess(seen)) * factor) for factor in _FURTHER]
    sightings = map(lambda each: probe(each, "counters"), ladder)
    part = next((each for each, own in zip(ladder, sightings, strict=True) if excess(own) <= 1), None)
    if part is None or (whole := probe(part, "run")).problem:
        return None
    return replace(part, allocations=tuple(_trimmed(each, whole.extents[each.name]) for each in part.allocations))


def _trimmed(allocation: Allocation, touched: int) -> Allocation:
    """One that is touched far in may be indexed by data, which other values would lead further still."""
    if not 0 < touched < allocation.count // 4 or allocation.nbytes < 1 << 20:
        return allocation
    if not isinstance(allocation.contents, Stored):
        return replace(allocation, count=2 * touched)
    path, count = Path(allocation.contents.path), 2 * touched
    start = np.load(path, mmap_mode="r")[: count * allocation.element.size]
    return replace(allocation, count=count, contents=Stored(str(store_bytes(np.array(start), path.parent))))


def _threads(seen: Sighting) -> int:
    return sum(math.prod(launch.grid) * math.prod(launch.block) for launch in launches(seen.calls))

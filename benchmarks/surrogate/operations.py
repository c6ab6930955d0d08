"""The operations that measurements are collected on, and the sizes at which they are timed."""

import math
import random
from dataclasses import dataclass
from pathlib import Path

from benchmarks.workloads import HARD, SUITE, UNSEEN, scalars
from optiml.core.task import Task
from optiml.core.workload import Workload

FOLDERS = (SUITE, UNSEEN, Path(__file__).with_name("kernels"), HARD)
# The other sizes: about what share of the given size's bytes each has, and what its scalars are multiples of.
_VARIANTS = ((0.6, 8), (0.25, 64), (0.08, 1), (0.02, 16))
_SMALLEST_AXIS = 48


@dataclass(frozen=True)
class Operation:
    name: str
    folder: Path

    @property
    def tuned(self) -> Path:
        """Where a model-written version lies, if there is one."""
        return self.folder / "oneshot" / f"{self.name}.cu"


def operations() -> list[Operation]:
    return [Operation(name, folder) for folder in FOLDERS for name in scalars(folder)]


def other_sizes(task: Task, seed: str) -> list[Workload]:
    """Smaller workloads of other proportions. They depend on the seed alone, so that legs agree."""
    given, draw = task.workloads[0], random.Random(seed)
    axes = {k: v for k, v in given.scalars.items() if k in task.shapes.sizes and v >= _SMALLEST_AXIS}
    found = {}
    for share, multiple in _VARIANTS:
        options = []
        for attempt in range(60):
            drawn = {name: value * share ** draw.uniform(-0.1, 1.1) for name, value in sorted(axes.items())}
            if attempt % 10:
                changes = {name: max(1, round(value / multiple)) * multiple for name, value in drawn.items()}
            else:  # some operations take nothing else
                changes = {name: 2 ** round(math.log2(value)) for name, value in drawn.items()}
            workload = task.shapes.resized(given, changes)
            if workload and 0 < workload.nbytes < given.nbytes and min(changes.values()) >= 16:
                options.append(workload)
        if options:
            nearest = min(options, key=lambda each: abs(math.log(each.nbytes / given.nbytes / share)))
            found[nearest.label] = nearest
    return list(found.values())

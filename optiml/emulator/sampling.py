"""Running only some blocks of a launch, and knowing afterwards which results can be believed."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from optiml.core.records import Dim3
from optiml.emulator.footprint import NOWHERE, Footprint, Spans, union
from optiml.emulator.memory import Buffer


def corners_and_middle(grid: Dim3) -> np.ndarray:
    x, y, _ = grid
    points = [*itertools.product(*((0, size - 1) for size in grid)), [size // 2 for size in grid]]
    return np.unique([i + x * (j + y * k) for i, j, k in points])


@dataclass
class Completeness:
    partial: bool = False  # some launch or copy was cut short
    unfinished: set[Buffer] = field(default_factory=set)  # written by such work, or from what it wrote
    final: dict[Buffer, Spans] = field(
        default_factory=dict
    )  # stored, with nothing left out that might store there later
    settled: bool = True  # no result so far depends on what was left out

    def unfinished_inputs(self, footprint: Footprint) -> list[str]:
        return sorted(buffer.name for buffer in footprint.buffers("read", "update") & self.unfinished)

    def update(self, footprint: Footprint, partial: bool) -> None:
        outputs = footprint.buffers("write", "update")
        if footprint.exact:
            self.settled &= not (partial and footprint.buffers("update"))
            for buffer in footprint.buffers("read", "update") & self.unfinished:
                self.settled &= self.final.get(buffer, NOWHERE).covers(footprint.spans(buffer, "read", "update"))
            for buffer in outputs:
                earlier = NOWHERE if partial else self.final.get(buffer, NOWHERE)
                self.final[buffer] = union(earlier, footprint.spans(buffer, "write", "update"))
        if partial or self.unfinished_inputs(footprint):
            self.unfinished |= outputs
        self.partial |= partial

"""How much of the whole launch each executed block of a trace stands for."""

import numpy as np

from optiml.emulator.state import Batch
from optiml.emulator.tracing.forward import Skipper


class Weights:
    """Arrays are indexed [executed block, warp]."""

    def __init__(self, batch: Batch, skipper: Skipper, shares: np.ndarray) -> None:
        self.shares = shares  # how many blocks of the grid each traced one stands for
        self.warp_shares = shares.repeat(batch.width // 32)
        self.lanes = np.bitwise_count(np.array([executed.lanes.bits for executed in skipper.recorder.executed]))
        self.repeats = (self.lanes > 0).astype(float)  # executions by that very warp
        self.density = np.ones(self.lanes.shape)
        self.growth = np.ones(self.lanes.shape)  # how many addresses each new address stands for
        for start, end, factor, density in skipper.samples:
            self.repeats[start:end] *= factor
            self.density[start:end] *= density
        for start, end, factor, density in skipper.advances:
            self.growth[start:end] *= np.maximum(factor * density, 1)
        self.issues = self.repeats * self.warp_shares  # executions in the whole grid
        self.threads = (self.issues * self.density * self.lanes).sum(axis=1)  # by executed block alone

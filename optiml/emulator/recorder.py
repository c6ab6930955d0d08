"""What a traced batch did: the blocks that it executed, and its accesses."""

from typing import NamedTuple

import numpy as np

from optiml.emulator.access import Access
from optiml.emulator.flow import Block, Graph
from optiml.emulator.lanes import Lanes
from optiml.emulator.memory import Buffer


class Executed(NamedTuple):
    graph: Graph
    block: Block
    lanes: Lanes


class Accessed(NamedTuple):
    event: int  # the position of its block among those executed
    phase: int  # grows with each outermost loop
    access: Access
    buffer: Buffer
    lanes: np.ndarray
    offsets: np.ndarray


class Recorder:
    def __init__(self) -> None:
        self.executed: list[Executed] = []
        self.accessed: list[Accessed] = []
        self.strayed = False  # some access lay outside every buffer
        self._phase = 0

    def execute(self, graph: Graph, block: Block, lanes: Lanes) -> None:
        self.executed.append(Executed(graph, block, lanes))
        self._phase += bool(block.enters and block.enters.outermost and graph.function.is_kernel)

    def keep_first(self, blocks: int) -> None:
        del self.executed[blocks:]
        self.accessed = [each for each in self.accessed if each.event < blocks]

    def access(self, access: Access, buffer: Buffer, lanes: np.ndarray, offsets: np.ndarray) -> None:
        self.accessed.append(Accessed(len(self.executed) - 1, self._phase, access, buffer, lanes, offsets))

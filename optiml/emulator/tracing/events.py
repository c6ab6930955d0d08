"""What a traced batch did: the blocks that it executed, its accesses, and what each of them stands for."""

from typing import NamedTuple

import numpy as np

from optiml.emulator.access import Access
from optiml.emulator.flow import Block, Graph, Loop
from optiml.emulator.memory import Buffer
from optiml.emulator.state import Group, Lanes
from optiml.emulator.tracing.forward import Stretch, Watch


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
        self.samples: list[Stretch] = []  # trips whose cost stands for that of the skipped ones
        self.advances: list[Stretch] = []  # trips whose new addresses stand for those of the skipped ones
        self.strayed = False  # some access lay outside every buffer
        self._phase = 0
        self._watches: dict[tuple[tuple[int, ...], Loop], Watch] = {}

    def before(self, group: Group) -> None:
        self.executed.append(Executed(group.graph, group.block, group.lanes))

    def after(self, group: Group) -> None:
        block = group.block
        if block.enters:
            self._phase += block.enters.outermost and not group.callers
            self._watches[group.path, block.enters] = Watch(group, block.enters, self.samples, self.advances)
        elif block.loop and (watch := self._watches.get((group.path, block.loop))):
            if block.repeats:
                watch.end_trip(group, len(self.executed))
            else:
                watch.observe(group)

    def access(self, access: Access, buffer: Buffer, lanes: np.ndarray, offsets: np.ndarray) -> None:
        self.accessed.append(Accessed(len(self.executed) - 1, self._phase, access, buffer, lanes, offsets))

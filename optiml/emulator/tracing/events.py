"""What a traced batch did."""

import numpy as np

from optiml.emulator.access import Access
from optiml.emulator.flow import Loop
from optiml.emulator.memory import Buffer
from optiml.emulator.state import Group


class Recorder:
    strays = 0

    def block(self, group: Group) -> None: ...
    def access(self, access: Access, buffer: Buffer, lanes: np.ndarray, offsets: np.ndarray) -> None: ...
    def enter(self, group: Group, loop: Loop) -> None: ...
    def branch(self, group: Group) -> None: ...
    def repeat(self, group: Group, loop: Loop) -> None: ...

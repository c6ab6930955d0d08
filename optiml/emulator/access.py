"""How an instruction touches memory, and where."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from optiml.emulator.memory import WINDOWS, Buffer
from optiml.emulator.ptx import Instruction

Kind = Literal["read", "write", "update"]
VERBS = {"read": "reads", "write": "writes", "update": "atomically updates"}


@dataclass(slots=True, eq=False)
class Access:
    """How one instruction touches memory."""

    instruction: Instruction
    kind: Kind
    space: str  # "" for a generic address
    dtype: np.dtype
    count: int = 1  # of elements in a lane's vector
    strong: bool = False  # atomic, or a volatile signal between threads, and so no race with its like
    asynchronous: bool = False  # cp.async
    bulk: bool = False  # by the copy engine or by wgmma, many places for one lane
    observed: bool = False  # an atomic whose old value the program uses
    variable: str = ""  # the only one that its address derives from, if there is one
    local_array: range | None = None  # the same, in the stack frame
    unused: tuple[int, int] = (0, 0)  # bytes at either end of a vector that nothing reads, which may lie outside
    size: int = field(init=False)
    shift: np.ndarray = field(init=False)  # log2 of the size; numpy would convert an int on every use
    window: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = self.dtype.itemsize * self.count
        self.shift = np.array(self.size.bit_length() - 1)
        self.window = WINDOWS.get(self.space, 0)

    @property
    def volatile(self) -> bool:
        return "volatile" in self.instruction.modifiers


class Addresses:
    """Where some lanes point. An unrolled loop uses the same ones with many offsets, so their summary is kept."""

    __slots__ = ("_in_copies", "agents", "bits", "highest", "lanes", "lowest", "owners", "values")

    def __init__(self, lanes: np.ndarray, values: np.ndarray, agents: np.ndarray | None = None) -> None:
        self.lanes = lanes
        self.owners = lanes  # of the shared memory that is meant
        self.agents = agents  # that make the accesses on the lanes' behalf; see Ordering
        self.values = values  # a single one if all lanes agree
        self.lowest: int = values.item(values.argmin())
        self.highest: int = values.item(values.argmax())
        self.bits = self.lowest if self.lowest == self.highest else int(np.bitwise_or.reduce(values))
        self._in_copies: tuple[np.ndarray | None, np.ndarray] = None, values

    def in_copies(self, bases: np.ndarray | None) -> np.ndarray:
        """Moved into each lane's own copy of shared or local memory."""
        if bases is None:
            return self.values
        if bases is not self._in_copies[0]:
            self._in_copies = bases, self.values + bases.take(self.owners)
        return self._in_copies[1]

    def for_each_lane(self) -> "Addresses":
        count = len(self.lanes)
        return self if len(self.values) == count else Addresses(self.lanes, self.values.repeat(count), self.agents)


@dataclass(slots=True)
class Place:
    """The part of an access that falls in one buffer."""

    buffer: Buffer
    offsets: np.ndarray  # into the buffer's data; a single one if all lanes agree
    lanes: np.ndarray
    start: int  # bounds of the offsets, as one block or thread sees them
    end: int
    agents: np.ndarray | None
    chosen: np.ndarray | None = None  # its positions among the access's lanes; None for all of them

"""What a watched process is told, and what it reports."""

from dataclasses import dataclass, field
from typing import Any

from optiml.core.records import Card
from optiml.workers.capture.records import Total

ORDERS = "OPTIML_WATCH"  # the variable that holds them, as JSON
REPORT = "watched.msgpack"


@dataclass(frozen=True)
class Orders:
    given: str  # the user's folder
    folder: str  # its copy, in which patches are made
    out: str  # each process reports in a folder of its own there, numbered in the order they began
    emulated: Card | None
    emulated_seconds: float  # after which launches are only forecast
    nudges: bool  # what the entries return moves by a last bit


@dataclass
class Calls:
    """Those with the same shapes, types and modes, as the first of them was made."""

    args: dict[str, Any]  # floats are text for a random tensor, and integers are in {"file": ...}
    nbytes: int  # of the tensors of one
    count: int = 0

    @property
    def weight(self) -> int:
        return self.count * self.nbytes


@dataclass
class Entry:
    file: str  # from the folder
    name: str  # of a function, or of an autograd function's class
    has_backward: bool = False  # that ran
    calls: dict[str, Calls] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return f"{self.file}:{self.name}"


@dataclass
class Kernel:
    file: str  # empty if it is not in the folder
    line: int
    entries: set[str] = field(default_factory=set)  # that launch it, by key


@dataclass(frozen=True)
class Returned:
    """The start of a tensor that one of an entry's later calls returned."""

    file: str
    dtype: str
    nbytes: int


@dataclass
class Watched:
    entries: dict[str, Entry] = field(default_factory=dict)
    kernels: dict[str, Kernel] = field(default_factory=dict)  # by name
    totals: dict[str, Total] = field(default_factory=dict)  # likewise, of the emulator's launches
    returned: dict[str, Returned] = field(default_factory=dict)
    has_tuned: bool = False  # an autotuner tried its configurations out
    fault: str = ""
    skipped: str = ""  # why the emulator left launches out, from some point on

"""What a run of a user's command is asked to keep, and what it showed."""

from dataclasses import dataclass, field
from pathlib import Path

from optiml.core.records import Dim3

MEMSET = "memset"  # stands among the kernels' symbols
EMULATED_SECONDS = 10.0  # estimated from counts, so the same launches run on every machine
LaunchKey = tuple[int, str, int]


@dataclass(frozen=True)
class Launched:
    """One launch of a kernel. Processes, allocations and a kernel's launches are numbered in the order they came."""

    process: int
    symbol: str
    ordinal: int
    grid: Dim3
    block: Dim3
    shared_bytes: int
    arguments: tuple[bytes, ...]
    places: dict[int, tuple[int, int]] = field(default_factory=dict)  # the allocation and offset of each address there
    ms: float = 0.0
    stands_for: int = 1  # itself, and the launches up to the next one that was looked at
    command: int = 0  # which of the user's made it
    parts: tuple["Launched", ...] = ()  # if it stands for several in a row, whose arguments it has one after another

    @property
    def steps(self) -> tuple["Launched", ...]:
        return self.parts or (self,)

    @property
    def key(self) -> LaunchKey:
        return self.process, self.symbol, self.ordinal

    def address(self, argument: int, offset: int) -> int:
        return int.from_bytes(self.arguments[argument][offset : offset + 8], "little")


@dataclass(frozen=True)
class WantedPointer:
    argument: int
    offset: int  # in the argument
    element_bytes: int
    has_integers: bool  # in its elements. They may be indices, which a part of the buffer would not do justice to


@dataclass(frozen=True)
class Wanted:
    """The memory to save before a launch."""

    pointers: tuple[WantedPointer, ...]
    variables: tuple[str, ...]  # by symbol
    counts: tuple[int, ...] = ()  # its integer arguments, any of which may be the length of a buffer


@dataclass(frozen=True)
class Piece:
    address: int
    nbytes: int
    allocation: int
    file: str  # the path of a .npy file of bytes: all of them, or a part from the middle that stands for all


@dataclass(frozen=True)
class Snapshot:
    """A launch with the memory that it met. A piece begins at each of its pointers."""

    launch: Launched
    pieces: tuple[Piece, ...] = ()
    variables: dict[str, str] = field(default_factory=dict)  # the file of each
    problem: str = ""  # why the memory was not saved


@dataclass(frozen=True)
class Floats:
    allocation: int
    offset: int
    nbytes: int
    dtype: str


@dataclass(frozen=True)
class Plan:
    folder: Path  # for the memory that is saved
    sampled: frozenset[str] = frozenset()  # the kernels whose launches are looked at
    wanted: dict[LaunchKey, Wanted] = field(default_factory=dict)  # the run ends once it has these
    cuts: dict[int, tuple[int, ...]] = field(default_factory=dict)  # the offsets at which an allocation's parts begin
    # For a run that is compared with an earlier one: the sizes of that one's allocations, and those that it saved.
    allocations: tuple[int, ...] | None = None
    finals: frozenset[int] = frozenset()
    nudged: tuple[Floats, ...] = ()  # these move by a last bit
    emulated_seconds: float = EMULATED_SECONDS  # after which launches are only forecast


@dataclass(frozen=True)
class Total:
    launches: int = 0
    ms: float = 0.0

    def __add__(self, other: "Total") -> "Total":
        return Total(self.launches + other.launches, self.ms + other.ms)


@dataclass
class Observation:
    folder: Path
    status: int | None = None  # None if it did not end in time
    output: str = ""
    seconds: float = 0.0  # without those for which it waited on OptiML
    totals: dict[str, Total] = field(default_factory=dict)  # by symbol
    launches: list[Launched] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)
    allocations: list[int] = field(default_factory=list)  # the sizes of the first ones
    finals: set[int] = field(default_factory=set)  # the allocations that were saved as they were freed
    executables: set[Path] = field(default_factory=set)
    other_ranks: int = 0  # MPI processes that were not watched
    gpus: int = 1  # the most that one process launched kernels on
    fault: str = ""  # of a kernel
    unsupported: str = ""  # why it could not be watched
    skipped: str = ""  # why the emulator left launches out, from some point on

    @property
    def gpu_ms(self) -> float:
        return sum(total.ms for total in self.totals.values())

    def final(self, allocation: int) -> Path:
        return self.folder / f"final-{allocation}"

"""What a worker is told of a version of the file, and what it reports of a call."""

import functools
import re
from dataclasses import dataclass, field

from optiml.core.records import Dim3, KernelResources, Program
from optiml.core.workload import Number
from optiml.languages.triton.interface import Interface
from optiml.languages.triton.script import Branch

Config = dict[str, bool | int | float | str | None]  # of `triton.autotune`: its constants, warps and stages
IMPORT_SECONDS = 300
ANY_BLOCK = 4096  # elements for each thread, as a bound on the calls that the user makes


@dataclass(frozen=True)
class Launched:
    kernel: str
    line: int  # of the launch, in the main file
    grid: Dim3
    numbers: dict[str, int]  # its integer arguments by name, with num_warps and num_stages
    lines: frozenset[int]  # those of the main file that were compiled for it
    per_thread: int  # elements of its largest block
    resources: KernelResources
    ptx: str


@dataclass(frozen=True)
class Returned:
    name: str
    text: str  # its type, or its value if it is no new tensor
    shape: tuple[int, ...] | None = None  # of a new tensor
    allocation: str = ""  # where that was allocated, unless it is a view or PyTorch's result


@dataclass
class Rehearsal:
    """What one call did on the host."""

    scalars: dict[str, Number | bool]
    launches: list[Launched] = field(default_factory=list)
    returned: list[Returned] = field(default_factory=list)
    operations: dict[str, int] = field(default_factory=dict)  # PyTorch's, with the bytes that each moved
    offered: dict[str, list[Config]] = field(default_factory=dict)  # by each autotuned kernel
    chosen: dict[str, Config] = field(default_factory=dict)
    raised: str = ""

    @property
    def returns(self) -> str:
        return ", ".join(f"{each.name}: {each.text}{list(each.shape) if each.shape else ''}" for each in self.returned)


@dataclass(frozen=True)
class Spec:
    program: Program
    original: str  # the text of its main file
    root: str  # the folder in which the user's file lies, or nothing
    interface: Interface
    assembles: bool  # every kernel goes through ptxas, though it is only emulated
    most_per_thread: int  # larger blocks take minutes to compile
    timed: tuple[Rehearsal, ...] = ()  # autotuners keep to what these chose, and to the first's at other sizes
    known: dict[str, list[Config]] = field(default_factory=dict)  # any configuration that is not here comes first
    tunes: bool = False  # each call is like a first one, in which autotuners try their kernels out
    reached: frozenset[tuple[str, int]] = frozenset()  # the branches that have been tested in other kinds of call

    def key_of(self, branch: Branch) -> tuple[str, int]:
        """A line that the edit wrote, if there is one."""
        return self.program.main, next(iter([*self._new_lines(branch), *branch.lines]), branch.owner.lineno)

    def is_new(self, branch: Branch) -> bool:
        return bool(self._new_lines(branch))

    def _new_lines(self, branch: Branch) -> list[int]:
        lines, old = _squeezed(self.program.source), _squeezed(self.original)
        return [line for line in branch.lines if lines[line - 1] not in old]


@functools.lru_cache(16)
def _squeezed(text: str) -> list[str]:
    return [re.sub(r"\s", "", line) for line in text.split("\n")]

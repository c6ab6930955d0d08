"""What the emulator is given, and what it reports."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from optiml.core.records import Profile
from optiml.emulator.ptx import Site

Fatal = Literal[
    "out_of_bounds", "misaligned", "uninitialised_shared", "invalid_launch", "endless_loop", "barrier", "trap"
]
Undefined = Literal["member_mask", "divergent_barrier", "lockstep", "overrun", "asynchronous"]
FaultKind = Fatal | Undefined
_SECONDS_PER_STEP, _SECONDS_PER_INSTRUCTION = 1e-5, 6e-9


def seconds_for(steps: float, instructions: float) -> float:
    """About what a slow core takes. All limits are in these counted seconds, so that no verdict depends on a clock."""
    return steps * _SECONDS_PER_STEP + instructions * _SECONDS_PER_INSTRUCTION


@dataclass(frozen=True)
class Region:
    """Host memory that the caller owns, and that the program may treat as device memory."""

    name: str
    address: int
    nbytes: int


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    message: str  # a whole sentence, which names the line too
    file: str = ""
    line: int = 0


@dataclass(frozen=True)
class Race:
    space: Literal["shared", "global"]
    buffer: str
    message: str
    file: str = ""
    line: int = 0


@dataclass
class Findings:
    """What a run has met without ending, once for each place."""

    races: dict[tuple[str, str, Site | str], Race] = field(default_factory=dict)
    undefined: dict[tuple[FaultKind, Site], Fault] = field(default_factory=dict)
    uninitialised: dict[Site, Fault] = field(default_factory=dict)


@dataclass(frozen=True)
class Touched:
    """One past the highest byte offset that was read and written, or 0."""

    read_end: int
    write_end: int


@dataclass(frozen=True)
class Execution:
    fault: Fault | None = None
    unsupported: str = ""  # what could not be run; the run then neither passed nor failed
    races: tuple[Race, ...] = ()
    undefined: tuple[Fault, ...] = ()  # what the PTX ISA leaves undefined, though the run could go on
    uninitialised: tuple[Fault, ...] = ()  # reads of undefined values, which are harmless if they are discarded
    touched: dict[str, Touched] = field(default_factory=dict)
    covered: frozenset[tuple[str, int]] = frozenset()  # basic blocks, and the outcomes of tests on parameters
    repeated: frozenset[tuple[str, int]] = frozenset()  # the loops that made a second trip
    instructions: int = 0  # summed over threads
    steps: int = 0  # of the interpreter, each for a whole batch of blocks
    profile: Profile | None = None
    suspect: bool = False  # a trace met a fault, which only a run can confirm
    cut_short: bool = False  # a trace did not follow every launch to its end
    partial: bool = False  # some launch ran only a sample of its blocks
    written: dict[str, np.ndarray] = field(default_factory=dict)  # in a sampled run: offsets of bytes, by region
    settled: bool = True  # in a sampled run: those bytes hold what a full run would leave
    host_touched: str = ""  # a buffer on the device that host code read or wrote, in a fenced run


class FaultError(Exception):
    """Ends a run because the program is wrong."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.message)
        self.fault = fault


class CannotRunError(Exception):
    """Ends a run because the emulator cannot follow the program."""


class OutOfTimeError(CannotRunError):
    pass

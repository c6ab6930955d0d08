"""What the checker needs from a device."""

import ctypes
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from optiml.core.records import Calls, launches
from optiml.device.arrays import Arrays
from optiml.device.buffers import Arguments, Stage
from optiml.device.python_build import RAISED, PythonLibrary
from optiml.toolchain.build import Build, source_name


@dataclass(frozen=True)
class Outcome:
    """How one call of an entry point went."""

    calls: Calls = ()
    fault: str = ""
    refused: bool = False  # the fault is only that a launch was refused
    unsupported: str = ""
    races: tuple[tuple[str, str], ...] = ()  # where (a buffer, or "shared") and what; the emulator alone sees races
    undefined: tuple[tuple[str, str], ...] = ()  # likewise, by kind, what else the PTX ISA leaves undefined
    hints: tuple[str, ...] = ()  # what may explain a wrong output
    covered: frozenset[tuple[str, int]] = frozenset()  # the basic blocks that ran, on the emulator
    strays: bool = False  # the emulator's fault is an access out of bounds
    host_touched: str = ""  # device memory that host code read or wrote, which on a GPU is a crash
    settled: bool = True  # False if a sampled run's results are not those of a whole one
    sample: dict[str, np.ndarray] = field(default_factory=dict)  # the elements that it kept of each long buffer

    @property
    def kernels(self) -> frozenset[str]:
        return frozenset(launch.name for launch in launches(self.calls))


@dataclass(frozen=True)
class Manner:
    """How the emulator is to run a call. A GPU heeds only `leftovers`."""

    seconds: float = 20.0
    races: bool = True
    shuffle: int = 0  # varies the order of blocks and atomics
    leftovers: int | None = None  # the byte that uninitialised memory holds, in place of NaNs


class Loaded(Protocol):
    @property
    def library(self) -> ctypes.CDLL | PythonLibrary: ...

    def close(self) -> None: ...


class Device(Protocol):
    arrays: Arrays
    stream: int  # what an entry point that takes a stream is given
    is_gpu: bool

    @property
    def is_broken(self) -> bool:
        """True once a fault has made it refuse all work."""

    def load(self, built: Build) -> Loaded:
        """A fresh copy of the program, or UnsupportedError."""

    def call(self, program: Loaded, stage: Stage, arguments: Arguments, manner: Manner) -> Outcome:
        """Run the entry point, and wait for all its work."""


def copy_globals(program: Loaded, arguments: Arguments, *, to_device: bool) -> None:
    """Move the workload's device globals between their buffers and the program's variables."""
    if len(arguments.globals) and isinstance(program.library, ctypes.CDLL):
        program.library.optiml_copy_globals(arguments.globals, to_device)
        program.library.optiml_take_calls()


def refused_launch(calls: Calls) -> str:
    """By CUDA, or by Python host code that raised."""
    for launch in launches(calls):
        if launch.error:
            return (
                f"the launch of `{source_name(launch.name)}` with grid {launch.grid}, block {launch.block} and "
                f"{launch.shared_bytes} bytes of dynamic shared memory was refused (CUDA error {launch.error})"
            )
    return next((call.name for call in calls if call.kind == RAISED), "")

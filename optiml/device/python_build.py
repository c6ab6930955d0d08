"""A build whose host code is Python. It stands where a compiled library does, and takes the same `void**`."""

import abc
import ctypes
from typing import TYPE_CHECKING

from optiml.core.records import Calls, Card
from optiml.toolchain.build import Build

if TYPE_CHECKING:
    from optiml.emulator import Module

RAISED = "raised"  # the kind of the call that stands for an exception; its name is the message


class PythonLibrary(abc.ABC):
    """What the devices use of a shared library."""

    def __init__(self) -> None:
        self.optiml_call = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p))(self.call)
        self.poison = ctypes.c_int(-1)  # the byte that new allocations hold on a GPU
        self.host_ms = 0.0  # what the last call's Python took
        self.is_warm = False  # the last call was not the first with its sizes, which compiles and loads kernels

    @abc.abstractmethod
    def call(self, arguments: "ctypes._Pointer[ctypes.c_void_p]") -> None: ...

    @abc.abstractmethod
    def take_calls(self) -> Calls:
        """On a GPU it also puts what the call returned into the workload's buffers, which is not to be timed."""

    @abc.abstractmethod
    def close(self) -> None: ...


class PythonBuild(Build, abc.ABC):
    """Its kernels are compiled as calls need them, so `ptx` holds only those of the timed workloads."""

    @property
    @abc.abstractmethod
    def host_constants(self) -> tuple[frozenset[int], frozenset[float]]:
        """Those that its source compares with."""

    @property
    @abc.abstractmethod
    def new_branches(self) -> frozenset[tuple[str, int]]:
        """A file and a line for each branch that the original lacks. A run that takes one has it among its blocks."""

    @abc.abstractmethod
    def on_emulator(self, card: Card) -> "Module": ...

    @abc.abstractmethod
    def on_gpu(self, card: Card, ordinal: int) -> PythonLibrary: ...

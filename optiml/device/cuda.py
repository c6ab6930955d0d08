"""A real GPU."""

import _ctypes
import ctypes
import math
from dataclasses import dataclass
from pathlib import Path

from optiml.core.errors import UnsupportedError
from optiml.core.records import Card
from optiml.device.arrays import Arrays, DeviceError
from optiml.device.base import Loaded, Manner, Outcome, copy_globals, refused_launch
from optiml.device.buffers import Arguments, Stage
from optiml.device.calls import link_recorded, take_calls
from optiml.device.python_build import PythonBuild, PythonLibrary
from optiml.toolchain.build import Build
from optiml.toolchain.find import toolchain
from optiml.toolchain.libraries import library_options
from optiml.toolchain.native import device_library

TIMING = Path(__file__).with_name("timing.cu")
_SHORTEST_HEAD_START_MS, _LONGEST_HEAD_START_MS = 2.0, 30.0
_IN_USE = "In exclusive-process mode it admits one process: end the one that nvidia-smi lists"


def timing_library(arch: str) -> Path:
    return device_library(TIMING, arch)


def gpu_library(built: Build) -> Path:
    return link_recorded(built, toolchain().cudart, *library_options(built))


@dataclass(frozen=True)
class Library:
    library: ctypes.CDLL | PythonLibrary

    def close(self) -> None:
        if isinstance(self.library, PythonLibrary):
            self.library.close()
        else:
            _ctypes.dlclose(self.library._handle)


def head_start_ms(last_ms: float) -> float:
    """For Python host code. It at least doubles after a late call, so no more than four in a row can be late."""
    return min(max(2 * last_ms, _SHORTEST_HEAD_START_MS), _LONGEST_HEAD_START_MS)


def _poison_of(library: ctypes.CDLL | PythonLibrary) -> ctypes.c_int:
    return library.poison if isinstance(library, PythonLibrary) else ctypes.c_int.in_dll(library, "optiml_poison")


class CudaDevice:
    is_gpu = True

    def __init__(self, card: Card, ordinal: int) -> None:
        self.native = ctypes.CDLL(str(timing_library(card.arch)))
        self.native.error_text.restype = ctypes.c_char_p
        stream = ctypes.c_void_p()
        if error := self.native.open_device(ordinal, ctypes.c_size_t(card.l2_bytes), ctypes.byref(stream)):
            text = self._text(error)
            advice = _IN_USE if "busy or unavailable" in text else "Run `optiml doctor`"
            raise UnsupportedError(f"The GPU cannot be used: {text}. {advice}, or pass device='cpu'.")
        self.stream = int(stream.value or 0)
        self.card, self.ordinal, self.arrays = card, ordinal, Arrays(card.arch)

    def load(self, built: Build) -> Loaded:
        if isinstance(built, PythonBuild):
            return Library(built.on_gpu(self.card, self.ordinal))
        try:
            return Library(ctypes.CDLL(str(gpu_library(built))))
        except OSError as error:
            missing = str(error).rpartition(": ")[2]
            raise UnsupportedError(f"it needs `{missing}`, from a library that is not linked") from None

    def call(self, program: Loaded, stage: Stage, arguments: Arguments, manner: Manner) -> Outcome:
        byte = 0xFF if manner.leftovers is None else manner.leftovers
        self.native.poison_shared_memory(2 * self.card.sm_count, self.card.shared_bytes_per_block, byte)
        self._begin(program, arguments)
        for_allocations = _poison_of(program.library)
        for_allocations.value = byte
        program.library.optiml_call(arguments.pointers)
        for_allocations.value = -1
        return self._end(program, arguments)

    def timed_call(self, program: Loaded, arguments: Arguments, warm: Stage | None = None) -> tuple[Outcome, float]:
        """With a cold L2 cache, or with as much of `warm` in it as fits.

        The time is infinite if the GPU had to wait for Python host code, which compiled kernels or was held up.
        """
        self._begin(program, arguments)
        for buffer in warm.buffers.values() if warm else ():
            self.native.warm_cache(ctypes.c_void_p(buffer.block.address), ctypes.c_size_t(buffer.block.nbytes))
        milliseconds = ctypes.c_float()
        stream, call = ctypes.c_void_p(arguments.stream), program.library.optiml_call
        python = program.library if isinstance(program.library, PythonLibrary) else None
        wait = ctypes.c_float(head_start_ms(python.host_ms) if python else 0)
        self.native.time_call(call, arguments.pointers, stream, warm is None, wait, ctypes.byref(milliseconds))
        is_late = python and (not python.is_warm or wait.value < min(python.host_ms, _LONGEST_HEAD_START_MS))
        return self._end(program, arguments), math.inf if is_late else milliseconds.value

    def profiled_call(self, program: Loaded, arguments: Arguments) -> Outcome:
        self._begin(program, arguments)
        self.native.set_profiling(True)
        program.library.optiml_call(arguments.pointers)
        outcome = self._end(program, arguments)
        self.native.set_profiling(False)
        return outcome

    def share_of_others(self) -> float:
        """The share of the next 20 ms in which other processes have the GPU."""
        self.native.share_of_others.restype = ctypes.c_float
        return float(self.native.share_of_others())

    def clock_ghz(self) -> float:
        """How fast an SM runs in the next 50 µs."""
        self.native.clock_ghz.restype = ctypes.c_float
        return float(self.native.clock_ghz())

    @property
    def is_broken(self) -> bool:
        """After a fault in a kernel, CUDA refuses all work until the process ends."""
        return bool(self.native.finish())

    def _begin(self, program: Loaded, arguments: Arguments) -> None:
        copy_globals(program, arguments, to_device=True)
        if error := self.native.finish():
            raise DeviceError(self._text(error))

    def _end(self, program: Loaded, arguments: Arguments) -> Outcome:
        error = self.native.finish()
        calls = take_calls(program.library)
        if error and self.is_broken:
            return Outcome(calls, fault=f"a kernel faulted: {self._text(error)}")
        copy_globals(program, arguments, to_device=False)
        if refusal := refused_launch(calls):
            return Outcome(calls, fault=refusal, refused=True)
        return Outcome(calls, fault=f"a CUDA call failed: {self._text(error)}" if error else "")

    def _text(self, error: int) -> str:
        return str(self.native.error_text(error).decode())

"""Serving a whole program from the emulator: every launch is forecast, and run for as long as that is affordable."""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from optiml.core.records import Card
from optiml.device.cpu import emulated_seconds
from optiml.emulator import Machine
from optiml.emulator.grid import run_grid
from optiml.emulator.kernel import Kernel, Launch
from optiml.emulator.results import FaultError
from optiml.emulator.state import Run
from optiml.surrogate import forecast
from optiml.toolchain.build import Build

EMULATED_SECONDS = 30.0  # estimated from counts, so the same launches run on every machine
_LAUNCH_SECONDS = 0.001
_GEOMETRIES = 4  # of one kernel; further ones are scaled from the last
_MOST_SKIPPED = 20_000  # launches, after which a loop that waits for their results is taken to be endless
_HANG_SECONDS = 20 * EMULATED_SECONDS

Log = Callable[[str, str], None]


@dataclass
class _Server:
    machine: Machine
    library: ctypes.CDLL
    log: Log
    costs: dict[Kernel, dict[object, tuple[int, float, float]]] = field(default_factory=dict)
    spent: float = 0.0
    skipped: int = 0

    def execute(self, run: Run, launch: Launch) -> None:
        milliseconds, seconds = self._cost(run, launch)
        ctypes.c_double.in_dll(self.library, "optiml_emulated_ms").value = milliseconds
        self.spent += seconds + _LAUNCH_SECONDS
        if self.spent <= EMULATED_SECONDS:
            run_grid(run, launch)
            return
        if not self.skipped:
            self.log("skipped", launch.kernel.name)
        self.skipped += 1
        if self.skipped > _MOST_SKIPPED:
            self.library.optiml_finish()
            os._exit(0)

    def stop(self, reason: BaseException) -> None:
        self.log("fault" if isinstance(reason, FaultError) else "unsupported", str(reason))
        os._exit(1)

    def _cost(self, run: Run, launch: Launch) -> tuple[float, float]:
        """Its time on the card in milliseconds, and on the emulator in seconds."""
        known = self.costs.setdefault(launch.kernel, {})
        geometry = launch.grid, launch.block
        if geometry not in known and len(known) < _GEOMETRIES:
            traced = self.machine.trace_launch(run, launch)
            assert traced.profile is not None
            known[geometry] = launch.blocks, forecast(traced.profile, run.card).milliseconds, emulated_seconds(traced)
        blocks, milliseconds, seconds = known.get(geometry) or next(reversed(known.values()))
        return milliseconds * launch.blocks / blocks, seconds * launch.blocks / blocks


@contextlib.contextmanager
def serving(library: Path, built: Build, card: Card, log: Log) -> Iterator[ctypes.CDLL]:
    """A fault ends the process, after it has been logged."""
    machine = Machine(card)
    module = machine.load(library, built.ptx, built.resources)
    ctypes.c_double.in_dll(module.library, "optiml_emulated_ms").value = 0
    server = _Server(machine, module.library, log)
    with machine.serving(module, server.execute, server.stop, _HANG_SECONDS):
        yield module.library

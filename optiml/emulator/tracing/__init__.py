"""Counters from a few blocks of each launch."""

from optiml.emulator.grid import run_grid
from optiml.emulator.kernel import Launch
from optiml.emulator.state import Run
from optiml.records import KernelProfile


class Tracer:
    def __init__(self) -> None:
        self.kernels: tuple[KernelProfile, ...] = ()
        self.complete = False
        self.instructions = self.steps = 0

    def launch(self, run: Run, launch: Launch) -> None:
        run.sampled, before = True, run.instructions
        run_grid(run, launch)
        self.instructions += (run.instructions - before) * max(launch.blocks // 3, 1)
        self.steps = run.steps
        self.kernels += (KernelProfile(launch.kernel.name, launch.grid, launch.block, 1, {}),)

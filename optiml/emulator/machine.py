"""The emulated card: loads programs, runs them and traces them."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from optiml.core.errors import UnsupportedError
from optiml.core.records import Card, KernelResources, Profile
from optiml.emulator.grid import run_grid
from optiml.emulator.kernel import Launch
from optiml.emulator.memory import Buffer, Memory
from optiml.emulator.module import Module
from optiml.emulator.results import CannotRunError, Execution, FaultError, OutOfTimeError, Region, Touched
from optiml.emulator.runtime import Runtime
from optiml.emulator.state import Run
from optiml.emulator.tracing import Tracer

_LOAD_SECONDS = 20.0  # for the constructors of a program's static objects


class Machine:
    """One process can run one call at a time, because the stand-in runtime is global."""

    def __init__(self, card: Card) -> None:
        self.card = card

    def load(self, library: Path, ptx: str, resources: tuple[KernelResources, ...] = ()) -> Module:
        """`library` is linked against `runtime_library()`. Given `resources`, registers limit launches too."""
        module = Module(ptx)
        module.learn(resources)
        runtime = Runtime(module, Run(self.card, _memory(module, []), _LOAD_SECONDS), run_grid, tracing=False)
        with runtime.serving():
            module.open(library)
        if runtime.stopped:
            module.close()
            raise UnsupportedError(f"The program's static initialisers cannot run on the CPU. {runtime.stopped}")
        return module

    def run(
        self,
        module: Module,
        call: Callable[[], None],
        regions: Iterable[Region],
        *,
        races: bool = True,
        sampled: bool = False,
        shuffle: int = 0,
        leftovers: int | None = None,
        error_seed: int | None = 0,
        fenced: bool = False,
        seconds: float = 20.0,
    ) -> Execution:
        """Runs what `call` launches, in program order.

        `races` also turns on the check for uninitialised shared memory. `sampled` runs only the corners and the
        middle of each grid. A `shuffle` other than 0 seeds the order of blocks and of atomics. `leftovers` is a byte
        for undefined values. `error_seed` chooses the errors of approximate instructions, and None leaves them out.
        `fenced` notices host code that touches device memory; each region then needs a spare page on either side.
        """
        shuffler = np.random.default_rng(abs(shuffle)) if shuffle else None
        run = Run(self.card, _memory(module, regions), seconds, races, sampled, shuffler, leftovers, error_seed)
        runtime = Runtime(module, run, run_grid, tracing=False)
        with runtime.serving(), runtime.fence.standing() if fenced else contextlib.nullcontext():
            call()
        return _execution(runtime)

    def trace(
        self,
        module: Module,
        call: Callable[[], None],
        regions: Iterable[Region],
        resources: tuple[KernelResources, ...],
        *,
        seconds: float = 5.0,
        counters: bool = True,
    ) -> Execution:
        """Counts what a few blocks of each launch do, skipping through loops. It leaves garbage in memory.

        Without `counters`, which are half of its cost, the profile says little more than what was launched.
        """
        module.learn(resources)
        tracer = Tracer(counters=counters)
        runtime = Runtime(module, Run(self.card, _memory(module, regions), seconds), tracer.launch, tracing=True)
        with runtime.serving():
            call()
        execution, stopped = _execution(runtime), bool(runtime.stopped or runtime.refusal)
        return dataclasses.replace(
            execution,
            unsupported="" if isinstance(runtime.stopped, OutOfTimeError) else execution.unsupported,
            instructions=tracer.instructions,
            steps=tracer.steps,
            suspect=tracer.met_fault,
            cut_short=tracer.cut_short or stopped,
            profile=Profile("trace", tracer.kernels, tracer.complete and not stopped),
        )

    def trace_launch(self, run: Run, launch: Launch, *, seconds: float = 10.0) -> Execution:
        """The trace of one launch of a run under way, whose memory is put back as it was."""
        saved = [(each.data, each.data.copy()) for each in run.memory.buffers if each.space == "global"]
        tracer = Tracer()
        with contextlib.suppress(OutOfTimeError):
            tracer.launch(Run(self.card, run.memory, seconds), launch)
        for data, copy in saved:
            data[:] = copy
        profile = Profile("trace", tracer.kernels, tracer.complete)
        return Execution(instructions=tracer.instructions, steps=tracer.steps, profile=profile)


def _memory(module: Module, regions: Iterable[Region]) -> Memory:
    buffers = [Buffer(region.name, "global", region.address, region.nbytes) for region in regions]
    for buffer in buffers:
        buffer.is_region = buffer.is_fenced = True
    return Memory([*buffers, *module.variables.values(), *module.allocations.values()])


def _execution(runtime: Runtime) -> Execution:
    run, stopped = runtime.run, runtime.stopped
    fault = stopped.fault if isinstance(stopped, FaultError) else None
    if fault and runtime.refusal:  # probably its cause
        fault = dataclasses.replace(fault, message=f"{runtime.refusal.message} {fault.message}")
    return Execution(
        fault=fault or runtime.refusal,
        unsupported=str(stopped) if isinstance(stopped, CannotRunError) else "",
        races=tuple(run.findings.races.values()),
        undefined=tuple(run.findings.undefined.values()),
        uninitialised=tuple(run.findings.uninitialised.values()),
        touched={
            buffer.name: Touched(max(buffer.read_end - buffer.start, 0), max(buffer.write_end - buffer.start, 0))
            for buffer in run.memory.buffers
            if buffer.is_region
        },
        covered=frozenset((graph.function.name, block.number) for graph, block in run.covered if block.code)
        | {(f"{graph.function.name} predicate {slot}", outcome) for graph, slot, outcome in run.chosen}
        | run.taken,
        repeated=frozenset((graph.function.name, block.number) for graph, block in run.covered if block.repeats),
        instructions=run.instructions,
        steps=run.steps,
        partial=run.completeness.partial,
        written={
            buffer.name: spans.offsets() - buffer.start
            for buffer, spans in run.completeness.final.items()
            if buffer.is_region and run.sampled
        },
        settled=run.completeness.settled,
        host_touched=runtime.fence.touched,
    )

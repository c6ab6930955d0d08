"""The emulator as a device."""

import contextlib
import functools
import mmap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import cast

import numpy as np

from optiml.core.errors import OptimlError, UnsupportedError
from optiml.core.probe import Mode, Sighting
from optiml.core.records import Call, Calls, Card
from optiml.core.signature import Signature
from optiml.core.workload import Workload
from optiml.device.arrays import Arrays, views
from optiml.device.base import Loaded, Manner, Outcome, copy_globals, refused_launch
from optiml.device.buffers import GUARD_BYTES, Arguments, Stage
from optiml.device.calls import link_recorded, take_calls
from optiml.device.python_build import PythonBuild
from optiml.device.tiled_buffers import TiledBuffer
from optiml.emulator import Execution, Machine, Module, Region, runtime_library
from optiml.emulator.memory import host_bytes
from optiml.emulator.results import seconds_for
from optiml.toolchain.build import Build
from optiml.toolchain.native import BuildError

_TRACE_SECONDS = {"trace": 20, "counters": 20, "glance": 2}
_SAMPLED_SECONDS, _RUN_SECONDS = 4, 20


def emulated_seconds(execution: Execution) -> float:
    return seconds_for(execution.steps, execution.instructions)


@contextlib.contextmanager
def _contained() -> Iterator[None]:
    """PTX that trips the emulator up costs that one candidate, and not the search."""
    try:
        yield
    except (OptimlError, BuildError, MemoryError):
        raise
    except Exception as error:
        raise UnsupportedError(f"The emulator failed on it, which is a bug in OptiML: {error!r}.") from error


class EmulatedDevice:
    is_gpu = False
    is_broken = False
    stream = 0x57EA0

    def __init__(self, card: Card) -> None:
        self.machine = Machine(card)
        self.arrays = Arrays(None)

    @_contained()
    def load(self, built: Build) -> Module:
        if isinstance(built, PythonBuild):
            return built.on_emulator(self.machine.card)
        return self.machine.load(link_recorded(built, runtime_library()), built.ptx, built.resources)

    @_contained()
    def call(self, program: Loaded, stage: Stage, arguments: Arguments, manner: Manner) -> Outcome:
        regions = [Region(name, each.address, each.allocation.nbytes) for name, each in stage.buffers.items()]
        return self._run(cast(Module, program), arguments, regions, manner, sampled=False)[1]

    @_contained()
    def call_sampled(
        self,
        program: Loaded,
        signature: Signature,
        workload: Workload,
        stage: Stage,
        manner: Manner,
        wanted: Mapping[str, np.ndarray] | None,
    ) -> Outcome:
        """Run a few blocks of each launch. `stage` holds the workload folded: one tile of each long buffer.

        Of the elements written, the `wanted` ones go back into their tiles, each to the place that it repeats.
        """
        tiles = {n: each for n, each in stage.buffers.items() if each.allocation.count < workload.allocation(n).count}
        long = {
            name: TiledBuffer(self.arrays, workload.allocation(name), host_bytes(tile.address, tile.allocation.nbytes))
            for name, tile in tiles.items()
        }
        addresses = stage.addresses | {name: each.address for name, each in long.items()}
        regions = [Region(each.name, addresses[each.name], each.nbytes) for each in workload.allocations]
        arguments = Arguments(signature, workload, addresses, self.stream)
        execution, outcome = self._run(cast(Module, program), arguments, regions, manner, sampled=True)
        sample = {}
        for name, tile in tiles.items():
            size, count = tile.allocation.element.size, tile.allocation.count
            written = np.unique(execution.written.get(name, np.empty(0, int)) // size)
            if wanted is None:
                sample[name] = written[np.unique(written % count, return_index=True)[1]]
            else:
                sample[name] = np.intersect1d(written, wanted[name], assume_unique=True)
            whole = host_bytes(addresses[name], workload.allocation(name).nbytes).reshape(-1, size)
            host_bytes(tile.address, count * size).reshape(-1, size)[sample[name] % count] = whole[sample[name]]
        return replace(outcome, settled=execution.settled, sample=sample)

    def _run(
        self, module: Module, arguments: Arguments, regions: list[Region], manner: Manner, *, sampled: bool
    ) -> tuple[Execution, Outcome]:
        self._copy_globals(module, arguments, regions, to_device=True)
        execution = self.machine.run(
            module,
            lambda: module.library.optiml_call(arguments.pointers),
            regions,
            races=manner.races,
            sampled=sampled,
            shuffle=manner.shuffle,
            leftovers=manner.leftovers,
            fenced=mmap.PAGESIZE <= GUARD_BYTES and not sampled,
            seconds=manner.seconds,
        )
        outcome = _outcome(execution, take_calls(module.library))
        self._copy_globals(module, arguments, regions, to_device=False)
        return execution, outcome

    def probe(self, built: Build, signature: Signature, workload: Workload, mode: Mode) -> Sighting:
        """Watch a call whose outputs do not matter."""
        tiled = self._tiled(workload)
        execution, outcome = self._watch(built, signature, workload, tiled, mode)
        if execution.suspect and mode == "trace" and not outcome.fault:
            confirmed = self._watch(built, signature, workload, self._tiled(workload), "sampled")[1]
            outcome = replace(outcome, fault=confirmed.fault, strays=confirmed.strays)
        read, written, firsts = {}, {}, {}
        for each in workload.allocations:
            touched = execution.touched.get(each.name)
            ends = (touched.read_end, touched.write_end) if touched else (0, 0)
            read[each.name], written[each.name] = (-(-end // each.element.size) for end in ends)
            if written[each.name] and each.element.lanes:
                firsts[each.name] = float(self.arrays.sample(views(tiled[each.name].address, each.element, 1)[0], 1)[0])
        return Sighting(
            outcome.fault,
            outcome.refused,
            outcome.unsupported,
            outcome.races,
            read,
            written,
            execution.instructions,
            emulated_seconds(execution),
            execution.covered,
            outcome.calls,
            execution.profile,
            execution.cut_short,
            outcome.strays,
            execution.suspect,
            outcome.undefined,
            bool(outcome.hints),
            firsts,
            execution.repeated,
        )

    def _tiled(self, workload: Workload) -> dict[str, TiledBuffer]:
        """Buffers that cost memory only where they are touched."""
        return {each.name: TiledBuffer(self.arrays, each) for each in workload.allocations}

    @_contained()
    def _watch(
        self, built: Build, signature: Signature, workload: Workload, tiled: Mapping[str, TiledBuffer], mode: str
    ) -> tuple[Execution, Outcome]:
        """One call of a fresh copy of the program."""
        regions = [Region(each.name, tiled[each.name].address, each.nbytes) for each in workload.allocations]
        arguments = Arguments(signature, workload, {name: each.address for name, each in tiled.items()}, self.stream)
        with contextlib.closing(self.load(built)) as module:
            self._copy_globals(module, arguments, regions, to_device=True)
            call = functools.partial(module.library.optiml_call, arguments.pointers)
            if mode in _TRACE_SECONDS:
                seconds, counters = _TRACE_SECONDS[mode], mode != "glance"
                execution = self.machine.trace(
                    module, call, regions, built.resources, seconds=seconds, counters=counters
                )
            else:
                races, sampled = mode.endswith("races"), mode.startswith("sampled")
                seconds = _SAMPLED_SECONDS if sampled else _RUN_SECONDS
                execution = self.machine.run(module, call, regions, races=races, sampled=sampled, seconds=seconds)
            return execution, _outcome(execution, take_calls(module.library))

    def _copy_globals(
        self, module: Module, arguments: Arguments, regions: Iterable[Region], *, to_device: bool
    ) -> None:
        if len(arguments.globals):
            self.machine.run(module, lambda: copy_globals(module, arguments, to_device=to_device), list(regions))


def _outcome(execution: Execution, calls: Calls) -> Outcome:
    fault = execution.fault
    missing = (f"the emulator lacks {call.name}" for call in calls if isinstance(call, Call) and call.kind == "missing")
    unsupported = next(missing, execution.unsupported)
    return Outcome(
        calls,
        fault="" if unsupported else fault.message if fault else refused_launch(calls),
        refused=fault is not None and fault.kind == "invalid_launch",
        unsupported=unsupported,
        races=tuple(("shared" if race.space == "shared" else race.buffer, race.message) for race in execution.races),
        undefined=tuple((each.kind, each.message) for each in execution.undefined),
        hints=tuple(each.message for each in execution.uninitialised),
        covered=execution.covered,
        strays=fault is not None and fault.kind == "out_of_bounds" and not unsupported,
        host_touched=execution.host_touched,
    )

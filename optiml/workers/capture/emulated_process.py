"""Serving a process from the emulator: every launch is forecast, and run for as long as that is affordable."""

import ctypes
import functools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from optiml.core.records import Card, Dim3
from optiml.device.cpu import emulated_seconds
from optiml.emulator import Machine, Module
from optiml.emulator.grid import run_grid
from optiml.emulator.kernel import Kernel, Launch
from optiml.emulator.memory import Memory
from optiml.emulator.results import CannotRunError, FaultError
from optiml.emulator.runtime import FROM_DEVICE, INVALID_VALUE, OUT_OF_MEMORY, TO_DEVICE, Runtime
from optiml.emulator.state import Run
from optiml.surrogate import forecast
from optiml.workers.capture.channel import Channel
from optiml.workers.capture.recorder import PlanComplete, Recorder
from optiml.workers.capture.records import Launched
from optiml.workers.capture.shared_memory import SharedMemory

_LAUNCH_SECONDS = 0.001
_TRACED = 8  # kinds of launch of one kernel; of further ones, only the 16th, the 32nd and so on
_MOST_SKIPPED = 50_000  # launches, after which a loop that waits for their results is taken to be endless


@dataclass(frozen=True)
class _Cost:
    blocks: int
    ms: float  # on the card
    seconds: float  # on the emulator


class EmulatedProcess(Runtime):
    """It is the recorder's view of the device's memory too."""

    def __init__(self, channel: Channel, recorder: Recorder, card: Card, ptx: str, shared: SharedMemory) -> None:
        module = Module(ptx)
        run = Run(card, Memory(module.variables.values()), 20 * recorder.plan.emulated_seconds, error_seed=0)
        super().__init__(module, run, self._execute, tracing=False)
        self.host, self.recorder, self._shared = channel, recorder, shared
        recorder.memory = self
        self._costs: defaultdict[Kernel, dict[object, _Cost]] = defaultdict(dict)
        self._counts: Counter[str] = Counter()
        self._next: Counter[str] = Counter()
        self._times: dict[tuple[str, int], float] = {}
        self._graphs: list[list[Callable[[], object]]] = []
        self._is_recording_graph = False
        self._spent, self._skipped = 0.0, 0
        self._arguments: tuple[bytes, ...] = ()

    def fetch(self, address: int, nbytes: int) -> bytes:
        return ctypes.string_at(address, nbytes)

    def store(self, address: int, data: bytes) -> None:
        ctypes.memmove(address, data, len(data))

    def variable(self, symbol: str) -> tuple[int, int]:
        buffer = self.module.variables.get(symbol)
        return (buffer.address, buffer.nbytes) if buffer else (0, 0)

    def on_share_memory(self, description: int) -> None:
        self.host.write(description, self._shared.description)

    def on_register_managed(self, host_pointer: int, name: int) -> None:
        symbol = self.host.text(name)
        own = self.module.variables[symbol]
        shared = self.module.variables[symbol] = self._shared.allocate(own.name, own.space, own.nbytes)
        shared.data[:] = own.data
        self.module.symbols[symbol] = shared.address
        self.run.memory.add(shared)
        super().on_register_managed(host_pointer, name)

    def on_allocate(self, pointer: int, nbytes: int, is_for_device: int) -> int:
        if nbytes > self.run.card.memory_bytes:
            return OUT_OF_MEMORY
        buffer = self._shared.allocate(f"cudaMalloc #{len(self.module.allocations) + 1}", "global", nbytes)
        self.module.allocations[buffer.address] = buffer
        self.run.memory.add(buffer)
        self.recorder.allocated(buffer.address, nbytes)
        self.put(pointer, buffer.address)
        return 0

    def on_free(self, address: int) -> int:
        if address not in self.module.allocations:
            return INVALID_VALUE if address else 0
        if not self._is_recording_graph:  # else each launch of the graph needs it
            self.recorder.freeing(address)
            super().on_free(address)
            self._shared.free(address)
        return 0

    def on_fill(self, *rows: int) -> None:
        if not self._recorded(self.on_fill, *rows):
            super().on_fill(*rows)

    def on_copy(self, to: int, to_pitch: int, source: int, pitch: int, width: int, height: int, kind: int) -> None:
        if self._recorded(self.on_copy, to, to_pitch, source, pitch, width, height, kind) or not width * height:
            return
        if source and kind not in FROM_DEVICE and not self.run.memory.find(source):
            sent = np.frombuffer(self.host.read(source, pitch * (height - 1) + width), np.uint8)
            source = sent.ctypes.data
        if not to or kind in TO_DEVICE or self.run.memory.find(to):
            return super().on_copy(to, to_pitch, source, pitch, width, height, kind)
        rows = np.empty((height, width), np.uint8)
        super().on_copy(rows.ctypes.data, width, source, pitch, width, height, kind)
        for at, row in enumerate(rows):
            self.host.write(to + at * to_pitch, row.tobytes())

    def launch(self, kernel: Kernel, grid: Dim3, block: Dim3, dynamic_bytes: int, arguments: list[bytes]) -> int:
        """A launch that CUDA refuses is the program's to notice."""
        if self._recorded(self.launch, kernel, grid, block, dynamic_bytes, arguments):
            return 0
        self._arguments = tuple(arguments)
        return super().launch(kernel, grid, block, dynamic_bytes, arguments)

    def on_begin_graph(self) -> None:
        self._graphs.append([])
        self._is_recording_graph = True

    def on_end_graph(self, graph: int) -> None:
        self._is_recording_graph = False
        self.put(graph, len(self._graphs))

    def on_launch_graph(self, graph: int) -> None:
        for work in self._graphs[graph - 1]:
            work()

    def on_finish(self) -> None:
        self.recorder.freeing_all()
        self.recorder.finish(self._counts, self._times)

    def _recorded(self, work: Callable[..., object], *arguments: object) -> bool:
        if self._is_recording_graph:
            self._graphs[-1].append(functools.partial(work, *arguments))
        return self._is_recording_graph

    def _execute(self, run: Run, launch: Launch) -> None:
        symbol, seen = launch.kernel.function.name, self.recorder.seen
        ordinal, cost = self._counts[symbol], self._cost(run, launch)
        self._counts[symbol] += 1
        self.recorder.timed(symbol, 1, cost.ms)
        if ordinal >= self._next[symbol]:
            shape = launch.grid, launch.block, launch.dynamic_bytes
            self._times[symbol, ordinal] = cost.ms
            launched = Launched(self.recorder.process, symbol, ordinal, *shape, self._arguments)
            self._next[symbol] = self.recorder.launching(launched)
        self._spent += cost.seconds + _LAUNCH_SECONDS
        if self._spent > self.recorder.plan.emulated_seconds:
            seen.skipped = seen.skipped or f"from `{launch.kernel.name}` on, it is too large to emulate"
        if not seen.skipped:
            self._run(run, launch)
        elif (skipped := self._skipped + 1) > _MOST_SKIPPED:
            self.on_finish()
            raise PlanComplete
        else:
            self._skipped = skipped

    def _run(self, run: Run, launch: Launch) -> None:
        try:
            run_grid(run, launch)
        except CannotRunError as reason:
            self.recorder.seen.skipped = f"`{launch.kernel.name}` cannot be emulated ({str(reason).rstrip('.')})"

    def _cost(self, run: Run, launch: Launch) -> _Cost:
        """Launches are of one kind if they differ in their pointers alone."""
        known = self._costs[launch.kernel]
        numbers = [each for each in self._arguments if not run.memory.find(int.from_bytes(each[:8], "little"))]
        kind = launch.grid, launch.block, *numbers
        if kind not in known and (len(known) < _TRACED or len(known).bit_count() == 1):
            known[kind] = self._traced(run, launch)
        elif kind not in known:
            last = next(reversed(known.values()))
            scale = launch.blocks / last.blocks
            known[kind] = replace(last, blocks=launch.blocks, ms=last.ms * scale, seconds=last.seconds * scale)
        return known[kind]

    def _traced(self, run: Run, launch: Launch) -> _Cost:
        try:
            traced = Machine(run.card).trace_launch(run, launch)
        except (CannotRunError, FaultError):  # running it says why
            return _Cost(launch.blocks, 0.0, 0.0)
        assert traced.profile is not None
        return _Cost(launch.blocks, forecast(traced.profile, run.card).milliseconds, emulated_seconds(traced))

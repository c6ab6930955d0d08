"""Timing many programs with as little of the GPU as possible. Outputs are not compared."""

import functools
import queue
import statistics
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future

from optiml.core.signature import Signature
from optiml.core.workload import Workload
from optiml.device.buffers import Arguments, Stage
from optiml.toolchain.build import Build
from optiml.workers import resident
from optiml.workers.detect import Place
from optiml.workers.gpu_lock import gpu_lock
from optiml.workers.steps import Step
from optiml.workers.worker import Pool
from optiml.workers.worker_state import announce

_CALLS, _ENOUGH_MS = 7, 3.0
_TURN_SECONDS = 3.0
_STAGES = 120
_stages: dict[str, Stage] = {}


class Stopwatch:
    """One process times for all searches, and does all that is waiting each time that it has the GPU."""

    def __init__(self, place: Place, pool: Pool) -> None:
        self._place, self._pool = place, pool
        self._waiting: queue.SimpleQueue[tuple[Future, tuple]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def time(self, signature: Signature, built: Build, workloads: Sequence[Workload]) -> list[float]:
        future: Future[list[float]] = Future()
        self._waiting.put((future, (signature, built, workloads)))
        return future.result()

    def _serve(self) -> None:
        while True:
            first = self._waiting.get()
            with gpu_lock(self._place, alone=True):
                end = time.monotonic() + _TURN_SECONDS
                self._answer(*first)
                while time.monotonic() < end and not self._waiting.empty():
                    self._answer(*self._waiting.get())

    def _answer(self, future: Future, arguments: tuple) -> None:
        try:
            future.set_result(self._pool.run(time_calls, self._place, *arguments))
        except Exception as error:
            future.set_exception(error)


def time_calls(place: Place, signature: Signature, built: Build, workloads: Sequence[Workload]) -> list[float]:
    """The median on each workload. Runs inside a worker."""
    device = resident.gpu(place.card, place.ordinal)
    program, medians = device.load(built), []
    for workload in workloads:
        arguments = Arguments(signature, workload, _stage(device, workload).addresses, device.stream)
        call = functools.partial(_timed_call, device, program, arguments)
        announce(Step("candidate", workload.label, seconds=3))
        call()  # it loads the kernels
        samples = [call(), call()]
        while len(samples) < _CALLS and (sum(samples) < _ENOUGH_MS or not _agree(samples)):
            samples.append(call())
        medians.append(statistics.median_low(samples))
    program.close()
    return medians


def _agree(samples: Sequence[float]) -> bool:
    """A busy host can add milliseconds to any one call."""
    return len(samples) > 2 or max(samples) < 1.03 * min(samples)


def _timed_call(device: resident.CudaDevice, program: object, arguments: Arguments) -> float:
    outcome, milliseconds = device.timed_call(program, arguments)
    if outcome.fault:
        raise RuntimeError(outcome.fault)
    return milliseconds


def _stage(device: resident.CudaDevice, workload: Workload) -> Stage:
    key = repr(workload)
    stage = _stages.pop(key, None)
    if stage is None:
        if len(_stages) >= _STAGES:
            del _stages[next(iter(_stages))]
        stage = Stage(device.arrays, workload)
        for buffer in stage.buffers.values():
            buffer.filled()
    _stages[key] = stage
    return stage

"""A station is one device with the task prepared on it. It can answer any request but those for the model."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from optiml import events, forms
from optiml.errors import OptimlError
from optiml.events import Answer, Request, Started
from optiml.gpu.worker import WorkerLost
from optiml.runner.lab import Lab
from optiml.runner.machine import Machine, open_machine
from optiml.runner.neighbours import Neighbours
from optiml.runner.opening import started_for
from optiml.runner.prepare import prepare
from optiml.runner.problem import Problem
from optiml.runner.stored import Call
from optiml.search.state import Search

LOG = logging.getLogger("optiml")


class StationLost(Exception):
    """It will answer nothing more. The message says which it was."""


class Station(Protocol):
    started: Started
    cores: int  # its share of its machine's

    def answer(self, search: Search, request: Request) -> Answer: ...


class LocalStation:
    def __init__(self, problem: Problem, machine: Machine, cores: int, *, learn: bool, is_alone: bool) -> None:
        examiner = prepare(problem, machine)
        self.started = started_for(problem, examiner.exam, machine.workers.place.is_gpu)
        self.cores = cores
        self._lab = Lab(examiner, Neighbours(problem, examiner.exam, machine), machine, learn=learn)
        self._needs_own_original = machine.workers.place.is_gpu and not is_alone
        self._original_ms: tuple[float, ...] = ()
        self._lock = threading.Lock()

    def answer(self, search: Search, request: Request) -> Answer:
        is_compared = self._needs_own_original and request.kind == "measure" and request.node != 0
        original_ms = self._timed_original(search) if is_compared else ()
        try:
            answer = self._lab.job(search, request)()
        except WorkerLost as lost:  # a rewrite that takes its worker down costs that move, not the run
            if request.kind not in ("survey", "propose"):
                raise
            return events.Proposed(request.id, None, lost.cause) if request.move else events.Surveyed(request.id, ())
        return replace(answer, original_ms=original_ms) if isinstance(answer, events.Measured) else answer

    def _timed_original(self, search: Search) -> tuple[float, ...]:
        """Two cards of one model still differ by a few percent, which is as much as many an edit gains."""
        with self._lock:
            if not self._original_ms:
                alone = Search(search.started)  # with no best time, beside which the original would look hopeless
                measured = self._lab.job(alone, Request(0, "measure", 0))()
                assert isinstance(measured, events.Measured)
                if measured.verdict.status != "passed":
                    raise StationLost(f"a GPU on which the original fails ({measured.verdict.reason})")
                self._original_ms = measured.milliseconds
        return self._original_ms


@contextlib.contextmanager
def local_stations(call: Call, cores: int | None = None, *, is_alone: bool = True) -> Iterator[list[LocalStation]]:
    """One for each GPU that `call.device` stands for, or one for the emulator. A further GPU that fails is left out."""
    with open_machine(call.device, call.problem.options.gpu, with_spare=True, every_gpu=True, workers=cores) as first:
        problem, machines = forms.reduce(call.problem, first), [first, *first.others]
        share = max(1, len(first.workers.cpu.workers) // len(machines))

        def opened(machine: Machine) -> LocalStation:
            return LocalStation(problem, machine, share, learn=call.learn, is_alone=is_alone and not first.others)

        coming = [first.threads.submit(opened, machine) for machine in first.others]
        stations = [opened(first)]
        for machine, station in zip(first.others, coming, strict=True):
            try:
                stations.append(station.result())
            except (OptimlError, WorkerLost) as error:
                LOG.warning("GPU %s is not used: %s", machine.workers.place.ordinal, error)
        yield stations

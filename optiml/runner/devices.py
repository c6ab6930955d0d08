"""Devices with the task prepared on them. Each can answer any request but those for the model."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

from optiml.core import events
from optiml.core.errors import OptimlError
from optiml.core.events import Answer, Request, Started
from optiml.inputs.problem import Problem
from optiml.languages import language_of
from optiml.runner import rewrite_proposer
from optiml.runner.evaluator import Evaluator
from optiml.runner.other_entries import Neighbours
from optiml.runner.prepare import prepare
from optiml.runner.run_identity import started_for
from optiml.runner.stored import Call
from optiml.search.state import Search
from optiml.workers.machine import Machine, open_machine
from optiml.workers.worker import WorkerLost

LOG = logging.getLogger("optiml")


class DeviceLost(Exception):
    """It will answer nothing more. The message says which it was."""


class PreparedDevice(Protocol):
    started: Started
    cores: int  # its share of its machine's

    def answer(self, search: Search, request: Request) -> Answer: ...


class LocalDevice:
    def __init__(self, problem: Problem, machine: Machine, cores: int, *, learn: bool, is_alone: bool) -> None:
        examiner = prepare(problem, machine)
        self.started = started_for(problem, examiner.exam, machine.workers.place.is_gpu)
        self.cores = cores
        self._evaluator = Evaluator(examiner, Neighbours(problem, examiner.exam, machine), machine, learn=learn)
        self._needs_own_original = machine.workers.place.is_gpu and not is_alone
        self._original_ms: tuple[float, ...] = ()
        self._lock = threading.Lock()

    def answer(self, search: Search, request: Request) -> Answer:
        is_compared = self._needs_own_original and request.kind == "measure" and request.node != 0
        original_ms = self._timed_original(search) if is_compared else ()
        try:
            answer = self._evaluator.job(search, request)()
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
                measured = self._evaluator.job(alone, Request(0, "measure", 0))()
                assert isinstance(measured, events.Measured)
                if measured.verdict.status != "passed":
                    raise DeviceLost(f"a GPU on which the original fails ({measured.verdict.reason})")
                self._original_ms = measured.milliseconds
        return self._original_ms


@contextlib.contextmanager
def local_devices(call: Call, cores: int | None = None, *, is_alone: bool = True) -> Iterator[list[LocalDevice]]:
    """One for each GPU that `call.device` stands for, or one for the emulator. A further GPU that fails is left out."""
    with open_machine(
        call.device,
        call.problem.options.gpu,
        with_spare=True,
        every_gpu=True,
        workers=call.share.pool if call.share else cores,
        preload=[rewrite_proposer.__name__],
    ) as first:
        language = language_of(call.problem)
        problem, machines = language.reduce(call.problem, first), [first, *first.others]
        language.warm_up(problem, first)
        share = max(1, len(first.workers.cpu.workers) // len(machines))

        def opened(machine: Machine) -> LocalDevice:
            return LocalDevice(problem, machine, share, learn=call.learn, is_alone=is_alone and not first.others)

        coming = [first.threads.submit(opened, machine) for machine in first.others]
        devices = [opened(first)]
        for machine, device in zip(first.others, coming, strict=True):
            try:
                devices.append(device.result())
            except (OptimlError, WorkerLost) as error:
                LOG.warning("GPU %s is not used: %s", machine.workers.place.ordinal, error)
        yield devices

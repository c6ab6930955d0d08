"""Answering a search, while keeping each measurement, more at other sizes, and what each step cost the CPU."""

import json
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

import msgspec

from benchmarks.surrogate.operations import Operation, other_sizes
from benchmarks.surrogate.stopwatch import Stopwatch
from optiml.core import events
from optiml.core.errors import OptimlError
from optiml.core.events import Request
from optiml.core.records import Program, Terms, Verdict
from optiml.core.workload import Workload
from optiml.device.cuda import gpu_library
from optiml.runner import rewrite_proposer
from optiml.runner.candidates import build_candidate
from optiml.runner.evaluator import Evaluator
from optiml.search.state import Search
from optiml.surrogate.data import Measurement, Observation, Origin
from optiml.toolchain.build import Build
from optiml.toolchain.find import toolchain
from optiml.verify.examiner import prober
from optiml.workers.worker import WorkerLost

_OPCODES = re.compile(r"(?m)^\s*(?:@\S+\s+)?((?:ld|st|atom)\.(?:global|shared|local)|[a-z]\w+)")


class Recorder:
    def __init__(
        self, operation: Operation, evaluator: Evaluator, stopwatch: Stopwatch, cores: threading.Semaphore, folder: Path
    ):
        self.operation, self.evaluator, self.stopwatch, self.cores, self.folder = (
            operation,
            evaluator,
            stopwatch,
            cores,
            folder,
        )
        self.task = evaluator.examiner.exam.task
        self.sizes = other_sizes(self.task, operation.name)
        self._background: list[Future] = []
        self._lock = threading.Lock()

    def worded(self, search: Search, request: events.Request) -> events.Request:
        return request

    def job(self, search: Search, request: events.Request) -> Callable[[], events.Answer]:
        program = search.nodes[request.node].edit.program
        match request.kind:
            case "profile":
                return lambda: events.Profiled(request.id, error="Nothing is profiled while collecting.", fatal=True)
            case "confirm":
                return lambda: events.Confirmed(request.id, ())
            case "measure":
                return lambda: self._measure(request, program)
        job = self.evaluator.job(search, request)

        def answer() -> events.Answer:
            with self.cores:
                start = time.perf_counter()
                result = job()
                self._append("costs.jsonl", json.dumps([request.id, round(time.perf_counter() - start, 3)]).encode())
            return result

        return answer

    def add_tuned(self, terms: Terms, neighbours: int) -> None:
        """The model-written version, and some programs that are one rewrite away from it."""
        program, cpu = (
            self.task.subject.program.with_source(self.operation.tuned.read_text()),
            self.evaluator.machine.workers.cpu,
        )
        self._later(self._keep, program, "model")
        with self.cores:
            moves = list(cpu.run(rewrite_proposer.survey, 0, program, terms).moves)
        for move in random.Random(0).sample(moves, min(neighbours, len(moves))):
            if edit := cpu.run(rewrite_proposer.propose, Request(0, "propose", 0, move), program, terms).edit:
                self._later(self._keep, edit.program, "model")

    def finish(self) -> None:
        while self._background:
            if error := self._background.pop().exception():
                print(f"{self.operation.name}: {error!r:.300}", flush=True)

    def _later(self, function: Callable, *arguments: object) -> None:
        self._background.append(self.evaluator.machine.threads.submit(function, *arguments))

    def _measure(self, request: events.Request, program: Program) -> events.Measured:
        try:
            milliseconds = self._keep(program, "rewrite" if request.node else "original")
        except (RuntimeError, OptimlError, WorkerLost, MemoryError) as error:
            return events.Measured(request.id, Verdict("failed", str(error)))
        return events.Measured(request.id, Verdict("passed"), (milliseconds,))

    def _keep(self, program: Program, origin: Origin) -> float:
        """The original is timed at every size, and a candidate at the given one and two others."""
        with self.cores:
            built = build_candidate(self.evaluator.examiner.exam, program)
            gpu_library(built)
        chosen = random.Random(program.digest).sample(self.sizes, min(2, len(self.sizes)))
        workloads = [self.task.workloads[0], *(self.sizes if origin == "original" else chosen)]
        times = self.stopwatch.time(self.task.subject.signature, built, workloads)
        self._write(program, built, origin, workloads[0], times[0])  # now, since the journal will rely on it
        for workload, milliseconds in zip(workloads[1:], times[1:], strict=True):
            self._later(self._write, program, built, origin, workload, milliseconds)
        return times[0]

    def _write(self, program: Program, built: Build, origin: Origin, workload: Workload, milliseconds: float) -> None:
        subject, known = self.task.subject, self.evaluator.forecaster.seen.get(program.digest)
        if known and workload is self.task.workloads[0]:
            observation = known[0]
        else:
            with self.cores:
                seen = prober(self.evaluator.machine.workers.cpu, subject, built)(workload, "counters")
            observation = Observation.of(None if seen.problem else seen.profile, seen.calls, workload.nbytes)
        where = subject.card, toolchain().version, self.operation.name, workload.label
        static = dict(Counter(_OPCODES.findall(built.ptx)))
        row = Measurement(*where, program.digest, origin, float(f"{milliseconds:.5g}"), observation.compacted(), static)
        self._append("rows.jsonl", msgspec.json.encode(row))

    def _append(self, name: str, line: bytes) -> None:
        with self._lock, (self.folder / name).open("ab") as file:
            file.write(line + b"\n")

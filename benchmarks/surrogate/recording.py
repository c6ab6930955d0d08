"""Answering a search as usual, while keeping each measurement, more at other sizes, and what each answer cost."""

import contextlib
import json
import random
import re
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import msgspec

from benchmarks.surrogate.operations import Operation, other_sizes
from optiml import events
from optiml.gpu.worker import Pool, Worker
from optiml.records import Program
from optiml.runner import rewriting
from optiml.runner.candidates import Refused, build_candidate
from optiml.runner.lab import Lab
from optiml.runner.prepare import terms_of
from optiml.search.state import Search
from optiml.surrogate.data import Measurement, Observation, Origin
from optiml.task.workload import Workload
from optiml.toolchain.build import Build
from optiml.toolchain.find import toolchain
from optiml.verify.exam import Test
from optiml.verify.examiner import Examiner, prober
from optiml.verify.timing import StoppingRule

BRIEFLY = StoppingRule(fewest=1, most=3, milliseconds=3)
_OPCODES = re.compile(r"(?m)^\s*(?:@\S+\s+)?((?:ld|st|atom)\.(?:global|shared|local)|[a-z]\w+)")


class MeteredPool(Pool):
    """Counts the seconds for which each thread has a worker, so that waiting for other searches is no cost."""

    used = threading.local()

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Worker]:
        with super().borrow() as worker:
            start = time.perf_counter()
            try:
                yield worker
            finally:
                self.used.seconds = getattr(self.used, "seconds", 0.0) + time.perf_counter() - start


class Recorder:
    def __init__(
        self, operation: Operation, lab: Lab, folder: Path, cores: threading.Semaphore, thorough: bool
    ) -> None:
        """`thorough` searches also profile and confirm, which takes seconds of the GPU each time."""
        self.operation, self.lab, self.folder, self.cores, self.thorough = operation, lab, folder, cores, thorough
        self.sizes = other_sizes(lab.examiner.exam.task, operation.name)
        self.background: list[Future] = []
        self._lock = threading.Lock()

    def worded(self, search: Search, request: events.Request) -> events.Request:
        return request

    def job(self, search: Search, request: events.Request) -> Callable[[], events.Answer]:
        if request.kind == "profile" and (request.node or not self.thorough):
            return lambda: events.Profiled(request.id, error="It was not asked for.", fatal=True)
        if request.kind == "confirm" and not self.thorough:
            return lambda: events.Confirmed(request.id, ())
        job, program = self.lab.job(search, request), search.nodes[request.node].edit.program

        def answer() -> events.Answer:
            MeteredPool.used.seconds = 0.0
            with (
                contextlib.nullcontext() if request.kind in ("measure", "examine", "profile", "confirm") else self.cores
            ):
                start = time.perf_counter()
                result = job()
                seconds = MeteredPool.used.seconds if request.kind == "measure" else time.perf_counter() - start
            self._append("costs.jsonl", json.dumps([request.id, round(seconds, 4)]).encode())
            if isinstance(result, events.Measured) and result.milliseconds:
                origin: Origin = "rewrite" if request.node else "original"
                self._later(self._keep, program, origin, result.milliseconds[0])
            return result

        return answer

    def add_tuned(self, neighbours: int) -> None:
        """The model-written version, and some programs that are one rewrite away from it."""
        exam, cpu = self.lab.examiner.exam, self.lab.machine.workers.cpu
        program, terms = exam.task.subject.program.with_source(self.operation.tuned.read_text()), terms_of(exam)
        self._later(self._keep, program, "model")
        with self.cores:
            moves = list(cpu.run(rewriting.survey, 0, program, terms).moves)
        for move in random.Random(0).sample(moves, min(neighbours, len(moves))):
            if edit := cpu.run(rewriting.propose, 0, program, move, terms).edit:
                self._later(self._keep, edit.program, "model")

    def finish(self) -> None:
        while self.background:
            if error := self.background.pop().exception():
                print(f"{self.operation.name}: {error!r}", flush=True)

    def _later(self, function: Callable, *arguments: object) -> None:
        self.background.append(self.lab.machine.threads.submit(function, *arguments))

    def _keep(self, program: Program, origin: Origin, milliseconds: float | None = None) -> None:
        """The original is timed at every size, and a candidate at the given one and two others."""
        exam = self.lab.examiner.exam
        try:
            with self.cores:
                built = build_candidate(exam, program)
        except Refused:
            return
        chosen = random.Random(program.digest).sample(self.sizes, min(2, len(self.sizes)))
        untimed = self.sizes if origin == "original" else chosen
        if milliseconds is None:
            untimed = [exam.task.workloads[0], *untimed]
        else:
            self._write(program, built, origin, exam.task.workloads[0], milliseconds)
        if not untimed:
            return
        timed = tuple((Test(each, "the timed values"),) * 2 for each in untimed)
        examiner = Examiner(replace(exam, timed=timed), self.lab.machine.workers)
        times = examiner.time([built], [BRIEFLY] * len(untimed))[0]
        if times.failure:
            print(f"{self.operation.name}: {times.failure[:200]}", flush=True)
            return
        for workload, samples in zip(untimed, times.samples, strict=True):
            self._write(program, built, origin, workload, statistics.median(samples))

    def _write(self, program: Program, built: Build, origin: Origin, workload: Workload, milliseconds: float) -> None:
        subject = self.lab.examiner.exam.task.subject
        with self.cores:
            seen = prober(self.lab.machine.workers.cpu, subject, built)(workload, "counters")
        row = Measurement(
            subject.card,
            toolchain().version,
            self.operation.name,
            workload.label,
            program.digest,
            origin,
            float(f"{milliseconds:.5g}"),
            Observation.of(None if seen.problem else seen.profile, seen.calls, workload.nbytes).compacted(),
            dict(Counter(_OPCODES.findall(built.ptx))),
        )
        self._append("rows.jsonl", msgspec.json.encode(row))

    def _append(self, name: str, line: bytes) -> None:
        with self._lock, (self.folder / name).open("ab") as file:
            file.write(line + b"\n")

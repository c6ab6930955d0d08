"""Running a candidate on tests, inside a worker."""

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from optiml.core.errors import UnsupportedError
from optiml.core.records import Calls, launches
from optiml.core.workload import Workload
from optiml.device.base import Device, Loaded, Manner, Outcome
from optiml.device.buffers import Arguments, Stage
from optiml.toolchain.build import Build
from optiml.verify import ordering
from optiml.verify.case import Case, fault_of
from optiml.verify.exam import Exam, Test
from optiml.workers.detect import Place
from optiml.workers.resident import device_at
from optiml.workers.steps import Step
from optiml.workers.worker_state import announce

_CPU_CACHE_BYTES = 200 << 20
_REPEATS = 3


@dataclass
class Report:
    """How a candidate did on a list of tests, up to its first failure."""

    status: Literal["passed", "failed", "unsupported"] = "passed"
    reason: str = ""
    calls: dict[str, Calls] = field(default_factory=dict)  # by the label of each test that it passed
    covered: set[tuple[str, int]] = field(default_factory=set)


class Spoiled(Exception):
    """The original or its oracle broke the device, so the worker must be replaced and the culprit left out."""

    def __init__(self, cause: str, step: Step) -> None:
        super().__init__(cause, step)
        self.cause, self.step = cause, step


class Checker:
    """Keeps the original's answers, so that a candidate costs only its own calls."""

    def __init__(self, device: Device, cache_bytes: int) -> None:
        self.device, self._cache_bytes = device, cache_bytes
        self._cases: OrderedDict[str, Case] = OrderedDict()
        self._stages: OrderedDict[object, Stage] = OrderedDict()
        self._trusted: dict[Build, Loaded] = {}

    def case(self, exam: Exam, test: Test) -> Case:
        test = replace(test, leftovers=None)  # the right answer does not depend on them
        roles = sorted(exam.outputs), sorted(exam.overwritten)
        key = repr((exam.original, exam.wide, roles, exam.task.options, replace(test, quick=False)))
        if key not in self._cases:
            while self._cases and sum(case.nbytes for case in self._cases.values()) > self._cache_bytes:
                self._cases.pop(max(self._cases, key=lambda key: self._cases[key].nbytes > self._cache_bytes / 100))
            self._cases[key] = Case(self.device.arrays, exam, test, functools.partial(self._run_original, exam, test))
        self._cases.move_to_end(key)
        return self._cases[key]

    def stage(self, case: Case) -> Stage:
        """Buffers holding the case's inputs."""
        layout = Stage.layout(case.test.workload)
        if layout not in self._stages:
            sizes = {key: sum(b.block.nbytes for b in stage.buffers.values()) for key, stage in self._stages.items()}
            if sum(sizes.values()) > self._cache_bytes / 4:
                self._stages.pop(max(sizes, key=lambda key: sizes[key] > self._cache_bytes / 100))
            self._stages[layout] = Stage(self.device.arrays, case.test.workload)
        self._stages.move_to_end(layout)
        self._stages[layout].restore(case.initial)
        return self._stages[layout]

    @contextlib.contextmanager
    def loaded(self, built: Build) -> Iterator[Loaded]:
        announce(Step("candidate", "loading", 60))
        program = self.device.load(built)
        try:
            yield program
        finally:
            announce(Step("candidate", "unloading", 60))
            program.close()

    def arguments(self, exam: Exam, test: Test, stage: Stage) -> Arguments:
        return Arguments(exam.task.subject.signature, test.workload, stage.addresses, self.device.stream)

    def call(self, exam: Exam, test: Test, program: Loaded, stage: Stage, shuffle: int = 0) -> Outcome:
        seconds = self._seconds(exam, test)
        announce(Step("candidate", test.label, seconds if self.device.is_gpu else 3 * seconds))  # wall, not CPU, time
        manner = Manner(seconds, not shuffle, test.sampled, shuffle, test.leftovers)
        outcome = self.device.call(program, stage, self.arguments(exam, test, stage), manner)
        announce(Step())
        return outcome

    def complaint(self, exam: Exam, case: Case, stage: Stage, outcome: Outcome) -> str:
        """Everything that one call can have done wrong."""
        if fault := fault_of(outcome, case.test):
            return fault
        if outcome.host_touched and not case.outcome.host_touched:
            return host_access(outcome)
        if race := next((message for where, message in outcome.races if where not in exam.races), ""):
            return race
        stream = self.arguments(exam, case.test, stage).stream
        if exam.uses_stream and launches(outcome.calls) and not ordering.uses_stream(outcome.calls, stream):
            return "it ignores its stream argument; pass the stream to every launch, memset and copy"
        if exam.is_ordered and (disorder := ordering.disorder(outcome.calls, stream)):
            return disorder
        wrong = case.complaint(stage)
        if wrong and not launches(outcome.calls) and launches(case.outcome.calls):
            return f"it launched no kernel, and {wrong}"
        return "; ".join([wrong, *outcome.hints[:1]]) if wrong else ""

    def run(self, exam: Exam, built: Build, tests: Sequence[Test]) -> Report:
        report = Report()
        with self.loaded(built) as program:
            for test in tests:
                case = self.case(exam, test)
                if case.out_of_scope:
                    continue
                stage = self.stage(case)
                outcome = self.call(exam, test, program, stage)
                if obstacle := outcome.unsupported or self._sampling_obstacle(case, stage, outcome):
                    return Report("unsupported", obstacle)
                if complaint := self.complaint(exam, case, stage, outcome):
                    if test.leftovers is not None and not self._original_passes(exam, built, test):
                        continue
                    return Report("failed", failure(test.label, complaint))
                report.calls[test.label] = outcome.calls
                report.covered |= outcome.covered
        return report

    def variation(self, exam: Exam, built: Build, tests: Sequence[Test]) -> str:
        """How the same call gave different bits, if it did."""
        with self.loaded(built) as program:
            for case in (case for test in tests if not (case := self.case(exam, test)).out_of_scope):
                first = None
                for shuffle in range(_REPEATS + 2 * self.device.is_gpu):
                    stage = self.stage(case)
                    outcome = self.call(exam, case.test, program, stage, shuffle)
                    if outcome.fault or outcome.unsupported:
                        return outcome.fault
                    first = first or {name: stage.buffers[name].clone() for name in case.original}
                    for name, buffer in first.items():
                        lanes = zip(buffer.lanes, stage.buffers[name].lanes, strict=True)
                        if any(self.device.arrays.count_different(a, b).count for a, b in lanes):
                            return f"`{name}` differs between two runs on {case.test.label}"
        return ""

    def _original_passes(self, exam: Exam, candidate: Build, test: Test) -> bool:
        if self.device.is_broken:  # so the original cannot be asked
            return True
        return candidate != exam.original and test.label in self.run(exam, exam.original, [test]).calls

    def _sampling_obstacle(self, case: Case, stage: Stage, outcome: Outcome) -> str:
        """A few blocks tell something only if both programs' blocks share some results."""
        if not case.test.sampled or outcome.fault:
            return ""
        lanes = [
            pair for n, out in case.original.items() for pair in zip(out.lanes, stage.buffers[n].lanes, strict=True)
        ]
        different = sum(self.device.arrays.count_different(a, b).count for a, b in lanes)
        if different >= case.written(case.original) + case.written(stage.buffers):
            return (
                f"{case.test.workload.label} is too much to emulate, "
                "and its sampled blocks share no output with the original's"
            )
        return ""

    def _seconds(self, exam: Exam, test: Test) -> float:
        return exam.call_seconds if self.device.is_gpu else 60 if test.sampled else 15 + 20 * test.seconds

    def _run_original(self, exam: Exam, test: Test, stage: Stage, workload: Workload, wide: bool) -> Outcome:
        built, signature = exam.wide if wide and exam.wide else (exam.original, exam.task.subject.signature)
        if test.label in exam.dropped:
            return Outcome(fault="it crashes")
        step = Step("oracle" if wide else "original", test.label, 60 + 20 * self._seconds(exam, test))
        announce(step)
        try:
            if built not in self._trusted:
                self._trusted[built] = self.device.load(built)
        except UnsupportedError as error:
            return Outcome(unsupported=str(error))
        arguments = Arguments(signature, workload, stage.addresses, self.device.stream)
        manner = Manner(self._seconds(exam, test), races=False, sampled=test.sampled)
        outcome = self.device.call(self._trusted[built], stage, arguments, manner)
        if self.device.is_broken:
            raise Spoiled(outcome.fault, step)
        announce(Step())
        return outcome


def host_access(outcome: Outcome) -> str:
    name = outcome.host_touched
    return f"its host code reads or writes `{name}`, which is device memory; use cudaMemcpy" * bool(name)


def failure(label: str, complaint: str) -> str:
    return f"{complaint.rstrip('.')}." + f" Test: {label}." * bool(label)


@functools.cache
def checker_at(place: Place) -> Checker:
    return Checker(device_at(place), place.card.memory_bytes // 5 if place.is_gpu else _CPU_CACHE_BYTES)


def run_tests(place: Place, exam: Exam, built: Build, tests: Sequence[Test]) -> Report:
    try:
        return checker_at(place).run(exam, built, tests)
    except UnsupportedError as error:
        return Report("unsupported", str(error))


def find_variation(place: Place, exam: Exam, built: Build, tests: Sequence[Test]) -> str:
    return checker_at(place).variation(exam, built, tests)

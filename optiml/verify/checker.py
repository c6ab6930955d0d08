"""Running a candidate on tests, inside a worker."""

import contextlib
import functools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, cast

from optiml.core.errors import UnsupportedError
from optiml.core.records import Calls, launches
from optiml.core.signature import Signature
from optiml.core.workload import Workload
from optiml.device.base import Device, Loaded, Manner, Outcome
from optiml.device.buffers import Arguments, Stage
from optiml.toolchain.build import Build
from optiml.verify import inspection, ordering
from optiml.verify.case import Case, Sample
from optiml.verify.exam import Exam, Test
from optiml.verify.reordering import depends_on_order
from optiml.verify.sizes import MOST_SECONDS
from optiml.workers.detect import Place
from optiml.workers.resident import device_at
from optiml.workers.steps import Step
from optiml.workers.worker_state import announce

if TYPE_CHECKING:
    from optiml.device.cpu import EmulatedDevice

_SAMPLED_SECONDS, _WHOLE_SECONDS = 4, 30  # beyond those expected
_CPU_CACHE_BYTES = 200 << 20
_REPEATS, _REPEATING_SECONDS = 3, 0.5


@dataclass
class Report:
    """How a candidate did on a list of tests, up to its first failure."""

    status: Literal["passed", "failed", "unsupported"] = "passed"
    reason: str = ""
    test: Test | None = None  # the one that it failed
    calls: dict[str, Calls] = field(default_factory=dict)  # by the label of each test that it passed
    covered: dict[str, frozenset[tuple[str, int]]] = field(default_factory=dict)  # on the CPU, by the same labels
    original_covered: set[tuple[str, int]] = field(default_factory=set)
    longest_seconds: float = 0.0  # of its calls

    def followed_by(self, later: "Report") -> "Report":
        calls, covered = self.calls | later.calls, self.covered | later.covered
        return replace(
            later, calls=calls, covered=covered, original_covered=self.original_covered | later.original_covered
        )


class Spoiled(Exception):
    """The original or its oracle broke the device, so the worker must be replaced and the culprit left out."""

    def __init__(self, cause: str, step: Step) -> None:
        super().__init__(cause, step)
        self.cause, self.step = cause, step


class Checker:
    """Keeps the original's answers, so that a candidate costs only its own calls."""

    def __init__(self, device: Device, cache_bytes: int) -> None:
        self.device, self._cache_bytes = device, cache_bytes
        self._cases: dict[str, Case] = {}  # like the stages, from the least recently used on
        self._stages: dict[object, Stage] = {}
        self._trusted: dict[Build, Loaded] = {}

    def case(self, exam: Exam, test: Test) -> Case:
        test = replace(test, leftovers=None)  # the right answer does not depend on them
        roles = sorted(exam.outputs), sorted(exam.overwritten)
        key = repr((exam.original, exam.wide, roles, exam.task.options, replace(test, quick=False)))
        if key not in self._cases:
            _make_room(self._cases, self._cache_bytes)
            self._cases[key] = Case(self.device.arrays, exam, test, functools.partial(self._run_original, exam, test))
        case = self._cases[key] = self._cases.pop(key)
        return case

    def stage(self, case: Case) -> Stage:
        """Buffers holding the case's inputs."""
        layout = Stage.layout(case.workload)
        if layout not in self._stages:
            _make_room(self._stages, self._cache_bytes // 4)
            self._stages[layout] = Stage(self.device.arrays, case.workload)
        stage = self._stages[layout] = self._stages.pop(layout)
        stage.restore(case.initial)
        return stage

    @contextlib.contextmanager
    def loaded(self, built: Build) -> Iterator[Loaded]:
        announce(Step("candidate", "loading", 60))
        program = self.device.load(built)
        try:
            yield program
        finally:
            announce(Step("candidate", "unloading", 60))
            program.close()

    def trusted(self, built: Build) -> Loaded:
        """The original or its oracle, which stay loaded."""
        if built not in self._trusted:
            self._trusted[built] = self.device.load(built)
        return self._trusted[built]

    def arguments(self, exam: Exam, test: Test, stage: Stage) -> Arguments:
        return Arguments(exam.task.subject.signature, test.workload, stage.addresses, self.device.stream)

    def call(self, exam: Exam, test: Test, program: Loaded, stage: Stage, shuffle: int = 0) -> Outcome:
        seconds, sample = self._seconds(exam, test), self.case(exam, test).outcome.sample if test.sampled else None
        announce(Step("candidate", test.label, seconds if self.device.is_gpu else 3 * seconds))  # by the clock
        manner = Manner(seconds, not (shuffle or test.sampled), shuffle, test.leftovers)
        outcome = self._call(test, program, exam.task.subject.signature, test.workload, stage, manner, sample)
        announce(Step())
        return outcome

    def complaint(self, exam: Exam, case: Case, stage: Stage, outcome: Outcome) -> str:
        """Everything that one call can have done wrong."""
        found = self._complaint(exam, case, stage, outcome)
        if found and self.device.is_gpu and not self.device.is_broken and case.test.purpose != "nonfinite":
            # A stray store may have jumped the guard bands, into the answers that are kept for later candidates.
            dear = [test.label for pair in exam.timed for test in pair if exam.is_slow]
            self._cases = {key: each for key, each in self._cases.items() if each.test.label in dear}
        return found

    def _complaint(self, exam: Exam, case: Case, stage: Stage, outcome: Outcome) -> str:
        if fault := case.fault_of(outcome):
            return fault
        if outcome.host_touched and not case.outcome.host_touched:
            return host_access(outcome)
        if hazard := exam.new_hazard(outcome):
            return hazard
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
                start = time.perf_counter()
                outcome = self.call(exam, test, program, stage)
                report.longest_seconds = max(report.longest_seconds, time.perf_counter() - start)
                if test.sampled and not _is_comparable(exam, built, case, stage, outcome):
                    continue
                if outcome.unsupported:
                    return replace(report, status="unsupported", reason=outcome.unsupported)
                report.covered[test.label] = outcome.covered
                report.original_covered |= case.outcome.covered
                if complaint := self.complaint(exam, case, stage, outcome):
                    if self._is_excused(exam, built, test, outcome):
                        continue
                    return replace(report, status="failed", reason=failure(test.label, complaint), test=test)
                report.calls[test.label] = outcome.calls
        return report

    def variation(self, exam: Exam, built: Build, tests: Sequence[Test]) -> str:
        """How the same call gave different bits, if it did."""
        with self.loaded(built) as program:
            for case in (case for test in tests if not (case := self.case(exam, test)).out_of_scope):
                first, start = None, time.perf_counter()
                for shuffle in range(_REPEATS + 2 * self.device.is_gpu):
                    if self.device.is_gpu and shuffle > 1 and time.perf_counter() - start > _REPEATING_SECONDS:
                        break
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

    def _is_excused(self, exam: Exam, candidate: Build, test: Test, outcome: Outcome) -> bool:
        """Whether the original has no one answer on this test. That takes more runs, so it is asked only now."""
        if self.device.is_broken:  # so the original cannot be asked
            return False
        if test.leftovers is not None:
            return candidate == exam.original or test.label not in self.run(exam, exam.original, [test]).calls
        is_sound = not (outcome.fault or exam.new_hazard(outcome))
        return test.purpose == "nonfinite" and is_sound and depends_on_order(test, functools.partial(self.case, exam))

    def _seconds(self, exam: Exam, test: Test) -> float:
        if self.device.is_gpu:
            return exam.call_seconds
        if test.sampled:
            return _SAMPLED_SECONDS + 5 * test.seconds
        return _WHOLE_SECONDS + 20 * min(test.seconds, MOST_SECONDS)

    def _call(
        self,
        test: Test,
        program: Loaded,
        signature: Signature,
        workload: Workload,
        stage: Stage,
        manner: Manner,
        sample: Sample,
    ) -> Outcome:
        if test.sampled:
            return cast("EmulatedDevice", self.device).call_sampled(program, signature, workload, stage, manner, sample)
        arguments = Arguments(signature, workload, stage.addresses, self.device.stream)
        return self.device.call(program, stage, arguments, manner)

    def _run_original(
        self,
        exam: Exam,
        test: Test,
        stage: Stage,
        workload: Workload,
        sample: Sample,
        *,
        wide: bool = False,
        leftovers: int | None = None,
    ) -> Outcome:
        built, signature = exam.wide if wide and exam.wide else (exam.original, exam.task.subject.signature)
        if test.label in exam.dropped:
            return Outcome(fault="it crashes")
        step = Step("oracle" if wide else "original", test.label, 60 + 20 * self._seconds(exam, test))
        announce(step)
        try:
            program = self.trusted(built)
        except UnsupportedError as error:
            return Outcome(unsupported=str(error))
        manner = Manner(self._seconds(exam, test), races=False, leftovers=leftovers)
        outcome = self._call(test, program, signature, workload, stage, manner, sample)
        if self.device.is_broken:
            raise Spoiled(outcome.fault, step)
        announce(Step())
        return outcome


def _make_room(cache: dict[Any, Case] | dict[Any, Stage], nbytes: int) -> None:
    """Drop the oldest of the large entries, or else of all."""
    while sum(each.nbytes for each in cache.values()) > nbytes:
        del cache[next((key for key, each in cache.items() if each.nbytes > nbytes / 100), next(iter(cache)))]


def _is_comparable(exam: Exam, built: Build, case: Case, stage: Stage, outcome: Outcome) -> bool:
    """A few blocks tell something only if the two programs' blocks share some results, and those are final."""
    if outcome.fault or outcome.unsupported:
        return not outcome.unsupported
    if not (outcome.settled and case.outcome.settled):
        # The same kernels on the same blocks must still agree, whatever the rest would have added.
        same_launches = launches(outcome.calls) == launches(case.outcome.calls)
        if not same_launches or inspection.kernel_code(built) != inspection.kernel_code(exam.original):
            return False
    lanes = (pair for n, out in case.original.items() for pair in zip(out.lanes, stage.buffers[n].lanes, strict=True))
    different = sum(case.arrays.count_different(a, b).count for a, b in lanes)
    return different < case.written(case.original) + case.written(stage.buffers)


def host_access(outcome: Outcome) -> str:
    name = outcome.host_touched
    return name and f"its host code reads or writes `{name}`, which is device memory; use cudaMemcpy"


def failure(label: str, complaint: str) -> str:
    return f"{complaint.rstrip('.')}." + (label and f" Test: {label}.")


@functools.cache
def checker_at(place: Place) -> Checker:
    return Checker(device_at(place), place.card.memory_bytes // 5 if place.is_gpu else _CPU_CACHE_BYTES)


def load_ahead(place: Place, built: Build) -> None:
    checker_at(place).trusted(built)


def run_tests(place: Place, exam: Exam, built: Build, tests: Sequence[Test]) -> Report:
    try:
        return checker_at(place).run(exam, built, tests)
    except UnsupportedError as error:
        return Report("unsupported", str(error))


def find_variation(place: Place, exam: Exam, built: Build, tests: Sequence[Test]) -> str:
    return checker_at(place).variation(exam, built, tests)

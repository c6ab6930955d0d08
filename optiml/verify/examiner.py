"""The checker as the parent process sees it: each part of a check goes to a worker, which may not come back."""

import functools
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from optiml.core.errors import InputError, UnsupportedError
from optiml.core.probe import Mode, Probe, Sighting
from optiml.core.records import Calls, Property, Verdict, launches
from optiml.core.task import Subject
from optiml.core.workload import Workload
from optiml.device.arrays import DeviceError
from optiml.toolchain.build import Build
from optiml.verify import inspection, ordering
from optiml.verify.calibrate import calibrate
from optiml.verify.checker import Report, Spoiled, failure, find_variation, run_tests
from optiml.verify.coverage import Coverage
from optiml.verify.exam import Exam, Test, first_at_each_size
from optiml.verify.timing import StoppingRule, Times, time_programs
from optiml.workers import resident
from optiml.workers.gpu_lock import gpu_lock
from optiml.workers.machine import Workers
from optiml.workers.sanitizer import TOOLS, SanitizerUnavailable, Tool
from optiml.workers.steps import Step
from optiml.workers.worker import Pool, WorkerLost

T = TypeVar("T")
_HANG_SECONDS, _HANG_FACTOR = 2.0, 20  # a call that takes this long, plus so many times the original's, has hung
_DISCLOSED = {"nonfinite": "NaN or infinite inputs", "empty": "empty inputs"}


def prober(cpu: Pool, subject: Subject, built: Build) -> Probe:
    def probe(workload: Workload, mode: Mode) -> Sighting:
        try:
            return cpu.run(resident.probe, subject, built, workload, mode)
        except WorkerLost as lost:
            return Sighting(unsupported=lost.cause) if "finish" in lost.cause else Sighting(fault=lost.cause)

    return probe


class Examiner:
    def __init__(self, exam: Exam, workers: Workers) -> None:
        self.exam, self.workers = exam, workers

    def calibrate(self) -> None:
        try:
            self.exam = self._attempt(calibrate)
        except WorkerLost as lost:
            if lost.step.who == "optiml":
                raise UnsupportedError(f"The original cannot be studied here: {lost.cause}.") from None
            raise InputError(f"The original itself fails on {lost.step.test}: {lost.cause}.") from None

    def screen(self, built: Build, rules: Sequence[StoppingRule] = ()) -> tuple[Verdict, tuple[float, ...]]:
        """The quick check and, given a rule for each workload, the median times."""
        report = self._run(built, self.exam.of("required", quick=True) or self.exam.of("required")[:1])
        if report.status != "passed":
            return Verdict(report.status, report.reason), ()
        times = self.time([built], rules)[0] if rules else Times()
        if times.failure:
            return Verdict("failed", times.failure), ()
        milliseconds = tuple(map(statistics.median, times.samples))
        if built == self.exam.original and milliseconds:
            self.exam = replace(self.exam, call_seconds=_HANG_SECONDS + _HANG_FACTOR * max(milliseconds) / 1000)
        losses = self._losses(built, [*report.calls.values(), times.calls], quick=True)
        return Verdict("passed", losses=losses, tests=len(report.calls)), milliseconds

    def examine(self, built: Build) -> Verdict:
        """The whole list."""
        tests = self.exam.of("required")
        # One test at each size shows which kernels each launches, so that the sanitizer can start beside the rest.
        by_size = first_at_each_size(tests)
        first = [t for t in tests if not self.workers.place.is_gpu or t.quick or t is by_size[t.workload.label]]
        report = self._run(built, first)
        if report.status != "passed":
            return Verdict(report.status, report.reason)
        coverage = Coverage(self.exam, report, self._probe(self.exam.original), self._probe(built))
        if not self.workers.place.is_gpu and (obstacle := coverage.obstacle()):
            return obstacle
        extra = coverage.tests
        with ThreadPoolExecutor(1) as background:
            sanitizing = background.submit(self._sanitize, built, report)
            more = self._run(built, [t for t in (*tests, *extra) if t.purpose == "required" and t not in first])
            if more.status != "passed":
                return Verdict(more.status, more.reason)
            calls = report.calls | more.calls
            if not calls or any(test.label not in calls for test in extra[:1]):
                return Verdict("unsupported", "the original itself fails on the tests that would reach this code")
            losses = self._losses(built, list(calls.values()), quick=False, extra=extra)
            notes = self._disclosures(built)
            found, unchecked = sanitizing.result()
        if found:
            return Verdict("failed", found)
        return Verdict("passed", losses=losses, notes=(*notes, *coverage.notes, *unchecked), tests=len(calls))

    def time(self, builds: Sequence[Build], rules: Sequence[StoppingRule]) -> list[Times]:
        try:
            return self._attempt(time_programs, builds, rules)
        except WorkerLost as lost:
            blame = failure(lost.step.test, lost.cause)
            return [Times(failure=blame if index == lost.step.program else "") for index in range(len(builds))]

    def _attempt(self, function: Callable[..., T], *arguments: Any) -> T:
        """If the original or its oracle is what takes the worker down, go on without that test or that oracle."""
        is_fresh = False
        while True:
            exam = self.exam
            try:
                with gpu_lock(self.workers.place, alone=function is time_programs):
                    return self.workers.device.run(function, self.workers.place, exam, *arguments)
            except MemoryError:
                if is_fresh:
                    needed = max(workload.nbytes for workload in exam.task.workloads) / 2**30
                    advice = f"checking takes several copies of the workload's {needed:.1f} GiB. Use smaller sizes"
                    raise WorkerLost(f"out of memory: {advice}", Step(test="the timed sizes")) from None
                is_fresh = True  # an earlier candidate may have leaked it
            except DeviceError as error:
                raise WorkerLost(f"it left the device unusable ({error})", Step()) from None
            except (WorkerLost, Spoiled) as lost:
                label = lost.step.test
                if lost.step.who == "oracle" and exam.wide is not None:
                    self.exam = replace(exam, wide=None)
                elif lost.step.who != "original":
                    raise WorkerLost(lost.cause, lost.step) from None
                elif label in exam.dropped or len(exam.dropped) >= 8 or label in [pair[0].label for pair in exam.timed]:
                    raise InputError(
                        f"The original itself fails on {label}: {lost.cause}. Fix it, or check args."
                    ) from None
                else:
                    self.exam = replace(exam, dropped=exam.dropped | {label})

    def _run(self, built: Build, tests: list[Test]) -> Report:
        if not tests:
            return Report()
        try:
            return self._attempt(run_tests, built, tests)
        except WorkerLost as lost:
            return Report("failed", failure(lost.step.test, lost.cause))

    def _probe(self, built: Build) -> Probe:
        return prober(self.workers.cpu, self.exam.task.subject, built)

    def _losses(
        self, built: Build, calls: list[Calls], *, quick: bool, extra: Sequence[Test] = ()
    ) -> dict[Property, str]:
        exam = self.exam

        def on_tests(name: Property) -> str:
            tests = [*exam.of(name, quick=quick), *(test for test in extra if test.purpose == name)]
            found = self._run(built, tests)
            return "" if found.status == "passed" else found.reason

        checks: dict[Property, Callable[[], str]] = {
            "capture": lambda: self._capture_loss(built, calls),
            "determinism": lambda: self._determinism_loss(built, quick),
            "aliasing": functools.partial(on_tests, "aliasing"),
            "alignment": functools.partial(on_tests, "alignment"),  # last, because a misaligned access costs the worker
        }
        wanted = exam.required_properties if quick else exam.holds
        return {name: loss for name, check in checks.items() if name in wanted and (loss := check())}

    def _capture_loss(self, built: Build, calls: list[Calls]) -> str:
        added = inspection.device_variables(built, "global") - inspection.device_variables(self.exam.original, "global")
        workspace = f"it keeps a workspace in the device variable `{min(added)}`" if added else ""
        return next(filter(None, map(ordering.capture_obstacle, calls)), workspace)

    def _determinism_loss(self, built: Build, quick: bool) -> str:
        if inspection.has_float_atomics(built):
            return "it adds floating-point numbers atomically, in an order that varies from run to run"
        if quick:
            return ""
        tests = self.exam.of("required")[:1] + [pair[0] for pair in self.exam.timed if self.workers.place.is_gpu]
        try:
            return self._attempt(find_variation, built, tests)
        except WorkerLost as lost:
            return failure(lost.step.test, lost.cause)

    def _disclosures(self, built: Build) -> list[str]:
        notes = []
        for purpose, words in _DISCLOSED.items():
            try:
                report = self._run(built, self.exam.of(purpose))
            except InputError as error:  # few functions in reference= or compare= expect such inputs
                notes.append(f"It was not tested on {words}. {error}")
            else:
                notes += [f"It differs on {words}: {report.reason}"] * (report.status == "failed")
        return notes

    # Memory errors and races that left the outputs right

    def _sanitize(self, built: Build, report: Report) -> tuple[str, list[str]]:
        """What was found, and what went unchecked."""
        sanitizer, subject = self.workers.sanitizer, self.exam.task.subject
        if sanitizer is None:
            return "", []
        workloads = self._sanitizer_workloads(report)

        def new_finding(tool: Tool) -> str:
            found = sanitizer.find(tool, subject, built, workloads)
            return found if found and not sanitizer.find(tool, subject, self.exam.original, workloads) else ""

        try:
            with gpu_lock(self.workers.place, alone=False), ThreadPoolExecutor(2) as both:
                return next(filter(None, list(both.map(new_finding, TOOLS))), ""), []
        except SanitizerUnavailable as error:
            probe = self._probe(built)
            seen = [probe(workload, "races") for workload in workloads]
            races = (message for each in seen for where, message in each.races if where not in self.exam.races)
            found = next((each.fault for each in seen if each.fault), next(races, ""))
            if obstacle := next((each.unsupported for each in seen if each.unsupported), ""):
                return found, [
                    f"Memory errors and races were not looked for: {error}, and the emulator met {obstacle}."
                ]
            return found, [f"The emulator looked for memory errors and races, because {error}."]

    def _sanitizer_workloads(self, report: Report) -> list[Workload]:
        """The first small tests, and the smallest ones that launch each kernel of the timed workloads."""
        passed = [test for test in self.exam.of("required") if test.label in report.calls]
        kernels = {test.label: {launch.name for launch in launches(report.calls[test.label])} for test in passed}
        sizes = {workload.label for workload in self.exam.task.workloads}
        timed = set().union(*(kernels[test.label] for test in passed if test.workload.label in sizes))
        chosen = list({test.workload.label: test for test in passed if test.quick}.values())[:2]
        for kernel in sorted(timed):
            if not any(kernel in kernels[test.label] for test in chosen):
                reaching = (test for test in passed if kernel in kernels[test.label])
                chosen.append(min(reaching, key=lambda test: test.workload.nbytes))
        return [test.workload for test in chosen or passed[:1]]

"""The checker as the parent process sees it: each part of a check goes to a worker, which may not come back."""

import functools
import math
import statistics
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from optiml.core.errors import InputError, UnsupportedError
from optiml.core.probe import Mode, Probe, Sighting
from optiml.core.records import Calls, Program, Property, Verdict, launches
from optiml.core.task import Subject
from optiml.core.workload import Workload
from optiml.device.arrays import DeviceError
from optiml.device.python_build import PythonBuild
from optiml.toolchain.build import Build
from optiml.verify import inspection, ordering
from optiml.verify.calibrate import calibrate
from optiml.verify.checker import Report, Spoiled, failure, find_variation, run_tests
from optiml.verify.code import Code, code_of
from optiml.verify.coverage import Coverage
from optiml.verify.crossings import Crossings
from optiml.verify.exam import Exam, Test, first_at_each_size
from optiml.verify.examination import TESTED, Examination, look_ahead
from optiml.verify.large import overlong_grid
from optiml.verify.subscripts import stray_subscript
from optiml.verify.timing import StoppingRule, Times, time_programs, time_unchecked
from optiml.verify.traces import Traces
from optiml.workers import resident
from optiml.workers.detect import Place
from optiml.workers.gpu_lock import gpu_lock
from optiml.workers.machine import Workers
from optiml.workers.sanitizer import TOOLS, SanitizerUnavailable, Tool
from optiml.workers.steps import Step
from optiml.workers.worker import Pool, WorkerLost

T = TypeVar("T")
_THREADS = 96  # they only wait for workers, or for each other
_SHARE_SECONDS = 2.0  # of the emulator, for the tests that go to one worker at a time
_SANITIZED_SECONDS, _SANITIZED_INSTRUCTIONS = 0.004, 2e9
_HANG_SECONDS, _HANG_FACTOR = 2.0, 20  # a call that takes this long, plus so many times the original's, has hung


def prober(cpu: Pool, subject: Subject, built: Build) -> Probe:
    built = replace(built)  # without what it has cached, such as its PTX, which would travel with every probe

    def probe(workload: Workload, mode: Mode) -> Sighting:
        try:
            return cpu.run(resident.probe, subject, built, workload, mode)
        except WorkerLost as lost:
            return Sighting(unsupported=lost.cause) if "finish" in lost.cause else Sighting(fault=lost.cause)

    return probe


def remembering(probe: Probe) -> Probe:
    asked: dict[Hashable, tuple[threading.Lock, list[Sighting]]] = {}

    def remembered(workload: Workload, mode: Mode) -> Sighting:
        asking, seen = asked.setdefault(
            (mode, workload.allocations, *workload.arguments.items()), (threading.Lock(), [])
        )
        with asking:
            if not seen:
                seen.append(probe(workload, mode))
        return seen[0]

    return remembered


def _shares(tests: list[Test]) -> list[list[Test]]:
    """Each begins with the cheapest test, so that a launcher which keeps state meets a small call and then larger."""
    shares: list[list[Test]] = [[]]
    for test in tests:
        if shares[-1] and sum(each.seconds for each in (*shares[-1], test)) > _SHARE_SECONDS:
            cheapest = min(tests, key=lambda each: each.seconds)
            shares.append([cheapest] if cheapest.seconds < _SHARE_SECONDS / 20 else [])
        shares[-1].append(test)
    return shares


def _with_whole_vectors(workload: Workload) -> Workload:
    longer = (replace(a, count=a.count + math.ceil(-a.nbytes % 16 / a.element.size)) for a in workload.allocations)
    return replace(workload, allocations=tuple(longer))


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
        has_rows = any(max(each.grid[1:]) > 1 for calls in report.calls.values() for each in launches(calls))
        if has_rows and (fault := overlong_grid(self.exam.task, self._original, self._probe(built))):
            return Verdict("failed", fault), ()
        times = self.time([built], rules)[0] if rules else Times()
        if times.failure:
            return Verdict("failed", times.failure), ()
        milliseconds = tuple(map(statistics.median, times.samples))
        if built == self.exam.original and milliseconds:
            self.exam = replace(self.exam, call_seconds=_HANG_SECONDS + _HANG_FACTOR * max(milliseconds) / 1000)
        wanted = self.exam.required_properties
        losses = self._losses_in_code(built, [*report.calls.values(), times.calls])
        losses |= {name: self._run(built, self.exam.of(name, quick=True)).reason for name in TESTED if name in wanted}
        losses = {name: how for name, how in losses.items() if how and name in wanted}
        return Verdict("passed", losses=losses, tests=len(report.calls)), milliseconds

    def examine(self, program: Program, built: Build) -> Verdict:
        """The full check."""
        exam, on_gpu = self.exam, self.workers.place.is_gpu
        with ThreadPoolExecutor(_THREADS) as threads:
            racing = threads.submit(self._late_hazard, built, exam.task.workloads)
            codes = threads.map(self._code_of, (exam.original, built))
            straying = threads.submit(self._stray_subscript, program, built)
            crossings = Crossings(exam.task, self._original, threads.map, exam.ordinary, exam.overwritten)
            traces = Traces(crossings, remembering(self._probe(built)), exam.timed_seconds)
            # One test at each size shows which kernels each launches, so that the sanitizer can start beside the rest.
            tests = traces.affordable(exam).of("required")
            by_size = first_at_each_size(tests)
            first = [test for test in tests if not on_gpu or test.quick or test is by_size[test.workload.label]]
            if on_gpu:  # the emulator's part begins meanwhile
                threads.submit(look_ahead, traces, by_size.values())
            report = self._spread(built, first)
            if report.status != "passed":
                return Verdict(report.status, report.reason)
            sanitizing = threads.submit(self._sanitize, built, report)
            run = functools.partial(self._spread, built)
            if on_gpu:  # on made-up values the candidate may be the slower one
                traces = replace(traces, timed_seconds=max(exam.timed_seconds, report.longest_seconds))
            coverage = Coverage(traces.affordable(self.exam), built, traces, *codes, on_gpu=on_gpu)
            examination = Examination(program, built, coverage, run)
            verdict = examination.verdict(report, first, threads)
            later = verdict.status == "passed" and self._late_hazard(built, coverage.repeating)
            found, unchecked = sanitizing.result()
            found = found or racing.result() or later or straying.result()
        if verdict.status != "passed" or found:
            return Verdict("failed", found) if verdict.status == "passed" else verdict
        losses = self._losses_in_code(built, examination.calls.values())
        if "determinism" in self.exam.holds:
            losses["determinism"] = losses["determinism"] or self._variation(built)
        losses = {name: how for name, how in losses.items() if how and name in self.exam.holds}
        return replace(verdict, losses=losses | verdict.losses, notes=(*verdict.notes, *unchecked))

    def time(self, builds: Sequence[Build], rules: Sequence[StoppingRule]) -> list[Times]:
        try:
            return self._attempt(time_programs, builds, rules)
        except WorkerLost as lost:
            blame = failure(lost.step.test, lost.cause)
            return [Times(failure=blame if index == lost.step.program else "") for index in range(len(builds))]

    def time_unchecked(self, built: Build, test: Test) -> float:
        try:
            return self._attempt(time_unchecked, built, test)
        except WorkerLost:
            return math.inf

    def _attempt(self, function: Callable[..., T], *arguments: Any) -> T:
        """If the original or its oracle is what takes the worker down, go on without that test or that oracle."""
        is_fresh = False
        while True:
            exam = self.exam
            try:
                with gpu_lock(self.workers.place, alone=function in (time_programs, time_unchecked)):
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

    def _spread(self, built: Build, tests: list[Test], *, emulated: bool = False) -> Report:
        """On the CPU, idle workers share the tests. The first failure in their order counts, whichever comes sooner."""
        if self.workers.place.is_gpu:
            return self._run(built, tests, emulated=emulated)
        report, threads = Report(), ThreadPoolExecutor(len(self.workers.cpu.workers))
        try:
            for part in threads.map(lambda share: self._run(built, share, emulated=emulated), _shares(tests)):
                if (report := report.followed_by(part)).status != "passed":
                    break
        finally:
            threads.shutdown(cancel_futures=True)
        return report

    def _run(self, built: Build, tests: list[Test], *, emulated: bool = False) -> Report:
        """`emulated` tests run on the CPU even beside a GPU, and cost no verdict by being slow."""
        if not tests:
            return Report()
        try:
            if emulated:
                return self.workers.cpu.run(run_tests, Place(self.workers.place.card), self.exam, built, tests)
            return self._attempt(run_tests, built, tests)
        except WorkerLost as lost:
            if emulated and (lost.step.who != "candidate" or "finish" in lost.cause):
                return Report()
            return Report("failed", failure(lost.step.test, lost.cause))

    def _probe(self, built: Build) -> Probe:
        return prober(self.workers.cpu, self.exam.task.subject, built)

    def _code_of(self, built: Build) -> Code:
        return self.workers.cpu.run(code_of, built)

    @functools.cached_property
    def _original(self) -> Probe:
        return remembering(self._probe(self.exam.original))

    def _losses_in_code(self, built: Build, calls: Iterable[Calls]) -> dict[Property, str]:
        added = inspection.device_variables(built, "global") - inspection.device_variables(self.exam.original, "global")
        workspace = f"it keeps a workspace in the device variable `{min(added)}`" if added else ""
        atomics = "it adds floating-point numbers atomically, in an order that varies from run to run"
        return {
            "capture": next(filter(None, map(ordering.capture_obstacle, calls)), workspace),
            "determinism": atomics if inspection.has_float_atomics(built) else "",
        }

    def _variation(self, built: Build) -> str:
        tests = self.exam.of("required")[:1] + [pair[0] for pair in self.exam.timed if self.workers.place.is_gpu]
        try:
            return self._attempt(find_variation, built, tests)
        except WorkerLost as lost:
            return failure(lost.step.test, lost.cause)

    # Memory errors and races that left the outputs right

    def _stray_subscript(self, program: Program, built: Build) -> str:
        found = "" if isinstance(built, PythonBuild) else stray_subscript(self.exam.task.subject.program, program)
        return found and failure("", found)

    def _late_hazard(self, built: Build, workloads: Sequence[Workload]) -> str:
        """A ring of shared buffers wraps, and a block takes its second tile, only at sizes that no branch shows."""
        for workload in workloads if ".shared" in built.ptx else ():
            found = self.exam.new_hazard(self._probe(built)(workload, "sampled races"))
            if found and not self.exam.new_hazard(self._original(workload, "sampled races")):
                return failure(workload.label, found)
        return ""

    def _sanitize(self, built: Build, report: Report) -> tuple[str, list[str]]:
        """What was found, and what went unchecked."""
        sanitizer, subject = self.workers.sanitizer, self.exam.task.subject
        if sanitizer is None:
            return "", []
        workloads = list(filter(self._is_light, self._sanitizer_workloads(report)))
        if not workloads:
            return "", ["compute-sanitizer was not run, because the smallest test is too much work for it."]
        if self.workers.cpu.run(inspection.has_widened_loads, built):  # memcheck would blame it for the added bytes
            workloads = list(map(_with_whole_vectors, workloads))

        def new_finding(tool: Tool) -> str:
            found = sanitizer.find(tool, subject, built, workloads)
            return found if found and not sanitizer.find(tool, subject, self.exam.original, workloads) else ""

        try:
            with gpu_lock(self.workers.place, alone=False), ThreadPoolExecutor(2) as both:
                return next(filter(None, list(both.map(new_finding, TOOLS))), ""), []
        except SanitizerUnavailable as error:
            return "", [f"Only the emulator looked for memory errors and races, because {error}."]

    def _is_light(self, workload: Workload) -> bool:
        """The tools run a kernel a thousand times slower."""
        if self.exam.timed_seconds > _SANITIZED_SECONDS and workload.label == self.exam.task.workloads[0].label:
            return False
        return self._original(workload, "glance").instructions <= _SANITIZED_INSTRUCTIONS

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

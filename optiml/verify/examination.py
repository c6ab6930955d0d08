"""The full check of one candidate, after it has passed the first of the planned tests."""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from typing import Protocol

from optiml.core.probe import Mode, Sighting
from optiml.core.records import Calls, Program, Property, Verdict
from optiml.device.buffers import Stage
from optiml.toolchain.build import Build
from optiml.verify.checker import Report, failure
from optiml.verify.coverage import Coverage
from optiml.verify.exam import Test, first_at_each_size
from optiml.verify.large import LargeSizes
from optiml.verify.plan import LEFTOVERS
from optiml.verify.sizes import MOST_SECONDS
from optiml.verify.traces import Reach, Traces

TESTED: tuple[Property, ...] = ("nonfinite", "aliasing", "alignment")  # the last may cost the worker, on a GPU
_WATCHED_SECONDS = 0.4  # the most that the emulator spends on one call beside a GPU
_WATCHED_BYTES, _WATCHED_TOGETHER = 1 << 23, 32
# A launcher that asks these may keep a kernel for other cards, or for when memory runs out.
_QUESTIONS = (
    "cudaDeviceGetAttribute",
    "cudaGetDeviceProperties",
    "cudaFuncSetAttribute",
    "cudaOccupancy",
    "cudaMalloc",
)


class Run(Protocol):
    def __call__(self, tests: list[Test], *, emulated: bool = False) -> Report:
        """The candidate on these tests, up to its first failure."""


class _Ended(Exception):
    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.reason)
        self.verdict = verdict


def _shape(test: Test) -> Hashable:
    return Stage.layout(test.workload), *test.workload.arguments.items()


def _strangest_first(tests: Iterable[Test]) -> list[Test]:
    """Special values reach the most code that traces do not."""
    return sorted(tests, key=lambda test: not any(each.planted for each in test.generated))


def _watched(traces: Traces, test: Test, mode: Mode, alike: Test | None = None) -> Sighting:
    """Only a trace, of it or of a test of its shape, if it is not small."""
    seen = traces.candidate((alike or test).workload, "glance")
    is_small = seen.emulated_seconds <= _WATCHED_SECONDS and test.workload.nbytes <= _WATCHED_BYTES
    return (
        traces.candidate(test.workload, mode)
        if is_small and mode != "glance" and not seen.problem
        else replace(seen, fault="")
    )


def look_ahead(traces: Traces, tests: Iterable[Test]) -> None:
    """Make the probes that an examination beside a GPU begins with. They are remembered."""
    watching = traces.crossings.map(lambda test: _watched(traces, test, "races"), tests)
    list(itertools.chain(LargeSizes(traces).ladders, watching))


class Examination:
    def __init__(self, program: Program, built: Build, coverage: Coverage, run: Run) -> None:
        self.program, self.built, self.coverage, self.run = program, built, coverage, run
        self.exam, self.traces, self.on_gpu = coverage.exam, coverage.traces, coverage.on_gpu
        self.original, self.map = self.traces.original, self.traces.crossings.map
        self.large = LargeSizes(self.traces)
        self.calls: dict[str, Calls] = {}  # of the tests that it passed
        self._taken: dict[str, Test] = {}
        self._alike: dict[Hashable, Test] = {}  # a trace's values mean little, so one serves all tests of a shape
        self._losses: dict[Property, str] = {}
        self._obstacle = ""  # why the emulator cannot follow what the GPU runs

    def verdict(self, report: Report, first: Sequence[Test], threads: Executor) -> Verdict:
        """`report` is on the `first` tests."""
        self._taken, self.calls = {test.label: test for test in first}, dict(report.calls)
        planned = [test for test in self.exam.tests if test.label not in self.exam.dropped]
        try:
            climbing, running = threads.submit(lambda: self.large.ladders), threads.submit(self._take, planned)
            covered = self._watch(first_at_each_size(first).values(), "races") if self.on_gpu else report.covered
            if not self.on_gpu:  # a GPU's tests show no code, so nothing need wait for them
                running.result()
            self.coverage.note(replace(report, covered=covered), first)
            if verdict := self.coverage.explore(self.calls):
                return verdict
            climbing.result()
            self._take_what_was_found(threads, running)
        except _Ended as ended:
            return ended.verdict
        if not self.calls or any(test.label not in self.calls for test in self.coverage.needed):
            return Verdict("unsupported", self._why_untested())
        if reason := self._unreached():
            return Verdict("unsupported", reason)
        notes = tuple(self.coverage.remarks(self.calls))
        return Verdict("passed", losses=self._losses, notes=notes, tests=len(self.calls))

    def _take_what_was_found(self, threads: Executor, planned: Future[None]) -> None:
        coverage, is_generated = self.coverage, not callable(self.exam.task.options.tests)
        at_large_sizes = threads.submit(self._at_large_sizes, is_generated=is_generated)
        if is_generated:
            coverage.try_second_trips(self.exam.tests, [ladder[0] for ladder in self.large.ladders])
        tests = coverage.take_tests()
        cheap = (test for test in (*self.exam.tests, *tests) if test.seconds <= _WATCHED_SECONDS)
        strangest = _strangest_first(cheap)[:_WATCHED_TOGETHER]
        if self.on_gpu:
            threads.submit(self._sightings, self._to_watch([*tests, *self.exam.tests]), "races")
            threads.submit(self._sightings, strangest if coverage.missing() else [], "run")
        planned.result()
        self._take(tests)
        sampled, suspected = at_large_sizes.result()
        self.calls |= sampled.calls
        self._take([*suspected, *([] if sampled.calls else coverage.costly)])
        if self.on_gpu:
            self._watch(self._to_watch(self._taken.values()), "races")
            self._watch_while_unreached(list({_shape(test): test for test in self._taken.values()}.values()), "glance")
            self._watch_while_unreached(strangest, "run")
        if is_generated and coverage.missing():
            coverage.search(self.large.workloads)
            self._take(tests := coverage.take_tests())
            self._watch(self._to_watch(tests) if self.on_gpu else (), "races")
        if self.on_gpu and coverage.untested(self.program):
            self._watch_while_unreached(_strangest_first(self._taken.values()), "run")
        if any(test.label not in self.calls for test in coverage.needed) or coverage.untested(self.program):
            self._take(tests := coverage.last_resorts(self.calls))
            self._watch(tests if self.on_gpu else (), "glance")

    def _at_large_sizes(self, *, is_generated: bool) -> tuple[Report, list[Test]]:
        """The report on the sampled tests, and whole ones that a trace has called for."""
        offsets = "alignment" in self.exam.required_properties
        found, tests = self.large.findings(self.coverage.modes, offsets=offsets) if is_generated else ("", [])
        untested = (timed for timed, _ in self.exam.timed if timed.label not in self.calls and not self.on_gpu)
        sampled = [*filter(None, map(self.large.sampled, untested)), *(test for test in tests if test.sampled)]
        reports = [] if found else list(self.map(lambda test: self.run([test], emulated=True), sampled))
        if found := found or next((each.reason for each in reports if each.status == "failed"), ""):
            raise _Ended(Verdict("failed", found))
        calls = {label: calls for each in reports for label, calls in each.calls.items()}
        return Report(calls=calls), [test for test in tests if not test.sampled]

    # Running tests

    def _take(self, tests: Iterable[Test]) -> None:
        new = {test.label: test for test in tests if test.label not in self._taken}
        self._taken |= new
        required = sorted((test for test in new.values() if test.purpose == "required"), key=lambda test: test.seconds)
        for sampled in (True, False):
            report = self._run([test for test in required if test.sampled == sampled])
            if report.status != "passed":
                raise _Ended(Verdict(report.status, report.reason))
        for name in (name for name in TESTED if name in self.exam.holds and name not in self._losses):
            if reason := self._run([test for test in new.values() if test.purpose == name]).reason:
                self._losses[name] = reason

    def _run(self, tests: list[Test]) -> Report:
        """Past any test on which the original turns out to race."""
        while True:
            report = self.run(tests, emulated=any(test.sampled for test in tests))
            self.calls |= report.calls
            if any(report.covered.values()):  # or it ran on a GPU, beside the search for paths
                self.coverage.note(report)
            if report.test is None or not self._is_undefined(report.test):
                return report
            tests = tests[tests.index(report.test) + 1 :]

    def _is_undefined(self, test: Test) -> bool:
        if test.sampled or self.original(test.workload, "glance").emulated_seconds > MOST_SECONDS / 4:
            return False
        seen = self.original(test.workload, "races")
        return seen.strays or bool(self.exam.new_hazard(seen))

    @staticmethod
    def _to_watch(tests: Iterable[Test]) -> list[Test]:
        """One at each size, and those in place."""
        tests = [test for test in tests if not test.sampled]
        sizes = first_at_each_size([test for test in tests if test.purpose == "required"])
        return [*sizes.values(), *(test for test in tests if test.alias)]

    def _sightings(self, tests: list[Test], mode: Mode) -> dict[str, Sighting]:
        def watched(test: Test) -> tuple[str, Sighting]:
            return test.label, _watched(self.traces, test, mode, self._alike.setdefault(_shape(test), test))

        return dict(self.map(watched, tests))

    def _watch_while_unreached(self, tests: list[Test], mode: Mode) -> None:
        for first in range(0, len(tests), _WATCHED_TOGETHER):
            if self.coverage.missing():
                self._watch(tests[first : first + _WATCHED_TOGETHER], mode)

    def _watch(self, tests: Iterable[Test], mode: Mode) -> dict[str, frozenset[tuple[str, int]]]:
        """A GPU shows neither which code ran nor what is undefined, so the emulator repeats its small tests."""
        passed = list({test.label: test for test in tests if test.label in self.calls}.values())
        sightings = self._sightings(passed, mode)
        for test, seen in zip(passed, sightings.values(), strict=True):
            self._obstacle = self._obstacle or seen.unsupported
            found = self.exam.new_hazard(seen) or ("" if seen.refused else seen.fault)
            if found and not self._is_undefined(test) and not self.original(test.workload, "glance").problem:
                if test.purpose == "required":
                    raise _Ended(Verdict("failed", failure(test.label, found)))
                self._losses.setdefault(test.purpose, failure(test.label, found))
        # What a GPU leaves in an absent lane or in shared memory is often harmless. The emulator's poison is not.
        doubtful = [test for test in passed if test.purpose == "required" and sightings[test.label].reads_uninitialised]
        again = [replace(test, leftovers=byte) for test in doubtful[:1] for byte in (None, *LEFTOVERS)]
        if mode == "races" and (report := self.run(again, emulated=True)).status == "failed":
            raise _Ended(Verdict("failed", report.reason))
        covered = {label: seen.covered for label, seen in sightings.items()}
        self.coverage.note(Report(covered=covered))
        return covered

    # What was left untested

    def _why_untested(self) -> str:
        test = next((test for test in self.coverage.needed if test.label not in self.calls), None)
        if test is None or not test.sampled:
            return "the original itself fails on the tests that would reach this code"
        return (
            f"the code that runs at {test.workload.label} is too much to emulate, and a few of its blocks cannot be "
            "compared: their results are not final, or are not those of the original's blocks"
        )

    def _unreached(self) -> str:
        coverage = self.coverage
        if self._obstacle:
            coverage.notes.append(f"Its branches and races were not followed on the CPU: {self._obstacle}")
            return ""
        # Code for calls that the original cannot take, or that allow= has given up, needs no test.
        untaken = (test for label, test in self._taken.items() if label not in self.calls)
        outside = itertools.chain(untaken, coverage.scouts.outside(self.exam.tests))
        while coverage.untested(self.program) and (test := next(outside, None)):
            coverage.reached |= Reach(self.traces.candidate(test.workload, "glance").covered)
        unreached = coverage.untested(self.program)
        if any(symbol.startswith(_QUESTIONS) for symbol in self.built.symbols):
            launched = {function for function, _ in coverage.reached.blocks}
            missing = {place.site for function, (place, _) in coverage.new.branches.all_work if function in launched}
            unreached = [site for site in unreached if site in missing]
        if not unreached:
            return ""
        return (
            f"no test reaches the new code at {unreached[0]}. Remove it, or give an input that reaches it with tests="
        )

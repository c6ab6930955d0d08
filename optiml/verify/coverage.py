"""Making sure, on the CPU, that the code which runs at the timed size has had its output compared."""

from dataclasses import replace

from optiml.records import Calls, Dim3, Verdict, launches
from optiml.task.model import Task
from optiml.task.probe import Probe, Sighting
from optiml.task.workload import Distribution, Workload
from optiml.verify.checker import Report, failure
from optiml.verify.exam import Exam, Test
from optiml.verify.plan import WORDS
from optiml.verify.sizes import resized, smallest

_MOST_SECONDS = 25.0
_VALUES: tuple[Distribution, ...] = ("normal", "shifted", "integers", "large", "negative")


def covering_tests(exam: Exam, report: Report, original: Probe, candidate: Probe) -> list[Test] | Verdict:
    """More tests, at the smallest sizes that reach whatever `report`'s tests did not. A verdict if there are none."""
    task, tests = exam.task, list[Test]()
    tested = {launch for calls in report.calls.values() for launch in _shapes(calls)}
    for workload, (timed, _) in zip(task.workloads, exam.timed, strict=True):
        if timed.label in report.calls:
            continue
        seen = candidate(workload, "trace")
        if seen.fault:
            return Verdict("failed", failure(workload.label, seen.fault))
        if seen.unsupported or not (seen.profile and seen.profile.complete):
            cause = seen.unsupported or "its trace ran out of time"
            return Verdict("unsupported", f"the code that runs at {workload.label} cannot be followed: {cause}")
        blocks, shapes = seen.covered - report.covered, _shapes(seen.calls) - tested
        capped = _capped_grids(task, workload, seen, candidate) - _capped_in(report)

        def reaches(smaller: Workload) -> bool:
            there = candidate(smaller, "trace")
            if there.problem or not (blocks <= there.covered and shapes <= _shapes(there.calls)):  # noqa: B023
                return False
            return not capped or capped <= _capped_grids(task, smaller, there, candidate)  # noqa: B023

        if blocks or shapes or capped:
            small = smallest(task, workload, lambda each: reaches(each) and not original(each, "trace").problem)
            seconds = max(probe(small, "trace").emulated_seconds for probe in (original, candidate))
            tests += _tests_at(exam, timed, small, seconds)
    return tests


def _tests_at(exam: Exam, timed: Test, workload: Workload, seconds: float) -> list[Test]:
    first = replace(timed, seconds=seconds) if workload.scalars == timed.workload.scalars else None
    if seconds > _MOST_SECONDS:
        return [replace(first or Test(workload, "normal values"), sampled=True)]
    names = [allocation.name for allocation in workload.allocations if allocation.name not in exam.task.options.scratch]
    values = () if callable(exam.task.options.tests) else _VALUES[: max(1, int(2 / max(seconds, 0.01)))]
    fillings = [exam.task.shapes.refilled(workload, dict.fromkeys(names, each), exam.task.seed + 7) for each in values]
    tests = [Test(filled, WORDS[each], seconds=seconds) for filled, each in zip(fillings, values, strict=True)]
    if workload.allocations and "alignment" in exam.holds and seconds < 2:
        moved = tuple(
            replace(a, skew=a.element.size % 256 * (a.name not in workload.globals)) for a in workload.allocations
        )
        tests.append(
            Test(replace(workload, allocations=moved), "pointers offset by one element", "alignment", seconds=seconds)
        )
    return [first, *tests[1:]] if first else tests


def _shapes(calls: Calls) -> set[tuple[str, Dim3]]:
    return {(launch.name, launch.block) for launch in launches(calls)}


def _grids(calls: Calls) -> set[tuple[str, Dim3]]:
    return {(launch.name, launch.grid) for launch in launches(calls)}


def _capped_grids(task: Task, workload: Workload, seen: Sighting, probe: Probe) -> set[tuple[str, Dim3]]:
    """Grids that no longer grow with the problem. No branch need show that each block now has more to do."""
    halves = {name: value // 2 for name, value in workload.scalars.items() if name in task.shapes.sizes and value > 16}
    half = resized(task, halves, workload) if halves else None
    return set() if half is None else _grids(seen.calls) & _grids(probe(half, "trace").calls)


def _capped_in(report: Report) -> set[tuple[str, Dim3]]:
    """Grids that were the same in every test are constants, and the tests met them."""
    grids = [_grids(calls) for calls in report.calls.values()]
    names = {name for each in grids for name, _ in each}
    constant = {name for name in names if len({grid for each in grids for other, grid in each if other == name}) == 1}
    return {(name, grid) for each in grids for name, grid in each if name in constant}

"""Making sure, on the CPU, that the code which runs at the timed size has had its output compared."""

from dataclasses import dataclass, field, replace

from optiml.core.probe import Probe, Sighting
from optiml.core.records import Calls, Dim3, Verdict, launches
from optiml.core.workload import Distribution, Workload
from optiml.verify.checker import Report, failure
from optiml.verify.exam import Exam, Test
from optiml.verify.plan import WORDS
from optiml.verify.sizes import resized, smallest

_MOST_SECONDS = 12.0  # of the emulator, for one call
_VALUES: tuple[Distribution, ...] = ("normal", "shifted", "integers", "large", "negative")

Shapes = set[tuple[str, Dim3]]  # kernels, each with a block or a grid


@dataclass
class Coverage:
    """Adds tests at the smallest sizes that reach whatever `report`'s tests did not."""

    exam: Exam
    report: Report
    original: Probe
    candidate: Probe
    tests: list[Test] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def obstacle(self) -> Verdict | None:
        for timed, _ in self.exam.timed:
            if timed.label not in self.report.calls and (verdict := self._cover(timed.workload, timed)):
                return verdict
        return None

    def _cover(self, workload: Workload, timed: Test) -> Verdict | None:
        seen = self.candidate(workload, "trace")
        if seen.fault:
            return Verdict("failed", failure(workload.label, seen.fault))
        if seen.unsupported or seen.cut_short or seen.profile is None:
            cause = seen.unsupported or "it needs results that a few blocks do not give, or takes too long"
            return Verdict("unsupported", f"the code that runs at {workload.label} cannot be followed: {cause}")
        blocks = seen.covered - self.report.covered
        shapes = _blocks(seen.calls).difference(*map(_blocks, self.report.calls.values()))
        # No branch need show that a grid has stopped growing with the problem, and that each block now does more.
        half = self._at_half(workload) if seen.profile.complete else Sighting()
        if not seen.profile.complete:
            self.notes.append(
                f"At {workload.label}, its launches depend on each other's results, so its path there was followed on "
                "incomplete data. Check it on a GPU as well."
            )
        capped = (_grids(seen.calls) & _grids(half.calls)) - self._constant_grids()
        small, seconds = workload, 0.0
        if capped:
            small, seconds = self._smallest(workload, blocks, shapes, capped)
        if seconds > _MOST_SECONDS and _traffic(seen) > 1.5 * _traffic(half):
            self.notes.append(
                f"At {workload.label}, each block loops over more data than any test could give it on the CPU. "
                "The loop's code was tested, and its memory traffic keeps pace with the size."
            )
            capped = set()
        if not capped and (blocks or shapes):
            small, seconds = self._smallest(workload, blocks, shapes, capped)
        if seconds > _MOST_SECONDS and not all(map(_has_whole_blocks, (seen, self.original(small, "trace")))):
            cause = "single blocks cannot be compared across several launches or atomics"
            return Verdict("unsupported", f"the code that runs at {small.label} is too much to emulate, and {cause}")
        if capped or blocks or shapes:
            self._add_tests(timed, small, seconds)
        return None

    def _smallest(
        self, workload: Workload, blocks: frozenset[tuple[str, int]], shapes: Shapes, capped: Shapes
    ) -> tuple[Workload, float]:
        def reaches(smaller: Workload) -> bool:
            there = self.candidate(smaller, "counters")
            if there.problem or not (blocks <= there.covered and shapes <= _blocks(there.calls)):
                return False
            is_capped = not capped or capped <= _grids(there.calls) & _grids(self._at_half(smaller).calls)
            return is_capped and not self.original(smaller, "trace").problem

        small = smallest(self.exam.task, workload, reaches)
        return small, max(probe(small, "counters").emulated_seconds for probe in (self.original, self.candidate))

    def _add_tests(self, timed: Test, workload: Workload, seconds: float) -> None:
        task = self.exam.task
        is_timed = workload.scalars == timed.workload.scalars
        first = replace(timed if is_timed else Test(workload, WORDS["normal"]), seconds=seconds)
        if seconds > _MOST_SECONDS:
            self.tests.append(replace(first, sampled=True))
            self.notes.append(f"At {workload.label}, only a few blocks were compared.")
            return
        self.tests.append(first)
        if callable(task.options.tests):
            return
        names = [each.name for each in workload.allocations if each.name not in task.options.scratch]
        for values in _VALUES[1 : int(1 / max(seconds, 0.01))]:
            filled = task.shapes.refilled(workload, dict.fromkeys(names, values), task.seed + 7)
            self.tests.append(Test(filled, WORDS[values], seconds=seconds))
        if "alignment" in self.exam.holds and seconds < 2:
            skewed = workload.skewed([name for name in names if name not in workload.globals])
            self.tests.append(Test(skewed, "pointers offset by one element", "alignment", seconds=seconds))

    def _at_half(self, workload: Workload) -> Sighting:
        task = self.exam.task
        halves = {name: size // 2 for name, size in workload.scalars.items() if name in task.shapes.sizes and size > 16}
        half = resized(task, halves, workload) if halves else None
        return Sighting() if half is None or half.scalars == workload.scalars else self.candidate(half, "counters")

    def _constant_grids(self) -> Shapes:
        grids = set().union(*map(_grids, self.report.calls.values()))
        return {(name, grid) for name, grid in grids if sum(name == other for other, _ in grids) == 1}


def _blocks(calls: Calls) -> Shapes:
    return {(launch.name, launch.block) for launch in launches(calls)}


def _grids(calls: Calls) -> Shapes:
    return {(launch.name, launch.grid) for launch in launches(calls)}


def _traffic(seen: Sighting) -> float:
    return (seen.profile and seen.profile.total("global_ideal_sectors")) or 0.0


def _has_whole_blocks(seen: Sighting) -> bool:
    """Whether each block's results are final."""
    return len(launches(seen.calls)) == 1 and seen.profile is not None and not seen.profile.total("atomic_requests")

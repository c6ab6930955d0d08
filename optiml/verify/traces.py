"""What traces of both programs say about a call: what it reaches, what it would cost, and how small it can be."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from optiml.core.probe import Probe, Sighting
from optiml.core.records import Calls, Dim3, launches
from optiml.core.workload import Workload
from optiml.verify.crossings import Crossings
from optiml.verify.exam import SLOW_SECONDS, Exam, Test, first_at_each_size
from optiml.verify.sizes import smallest

_FREE_BYTES, _SECONDS_PER_BYTE = 1 << 28, 1e-8  # a call with a huge stride does little, in buffers that fit nowhere
_SECONDS_PER_STEP = 1.5e-5
GPU_SECONDS = 0.6  # of a slow original's calls, for the planned tests, and again for the crossings of each path
_NEGLIGIBLE_SECONDS = 0.01
Blocks = frozenset[tuple[str, int]]  # basic blocks, and the outcomes of tests on parameters
Shapes = frozenset[tuple[str, Dim3]]  # kernels, each with a block or a grid


@dataclass(frozen=True)
class Reach:
    """The code that calls run: blocks of either program, and the candidate's launches."""

    blocks: Blocks = frozenset()
    original: Blocks = frozenset()
    shapes: Shapes = frozenset()

    def __bool__(self) -> bool:
        return bool(self.blocks or self.original or self.shapes)

    def by_kernel(self) -> list["Reach"]:
        """The candidate's part of it, for each function that has blocks in it, and then its launches."""
        functions = sorted({function.split()[0] for function, _ in self.blocks})
        blocks = [frozenset(each for each in self.blocks if each[0].split()[0] == name) for name in functions]
        return [each for each in (*map(Reach, blocks), Reach(shapes=self.shapes)) if each]

    def __or__(self, other: "Reach") -> "Reach":
        return Reach(self.blocks | other.blocks, self.original | other.original, self.shapes | other.shapes)

    def __sub__(self, other: "Reach") -> "Reach":
        return Reach(self.blocks - other.blocks, self.original - other.original, self.shapes - other.shapes)


@dataclass(frozen=True)
class Traces:
    """A trace costs the same at any size. The probes remember what they have seen."""

    crossings: Crossings
    candidate: Probe
    timed_seconds: float = 0.0  # what the slower program takes on the first timed workload, on a GPU

    @property
    def original(self) -> Probe:
        return self.crossings.probe

    def prefetch(self, tests: Iterable[Test], *probes: Probe) -> list[Test]:
        """Trace them side by side, by default with both programs."""
        tests = list(tests)
        calls = itertools.product(probes or (self.original, self.candidate), tests)
        list(self.crossings.map(lambda call: call[0](call[1].workload, "glance"), calls))
        return tests

    def reach(self, workload: Workload) -> Reach:
        seen = self.candidate(workload, "glance")
        return Reach(seen.covered, self.original(workload, "glance").covered, block_shapes(seen.calls))

    def is_defined(self, workload: Workload) -> bool:
        """Whether the original seems to handle it."""
        seen = self.original(workload, "glance")
        return not (seen.problem or seen.suspect or seen.cut_short)

    def seconds(self, workload: Workload, *probes: Probe) -> float:
        """What the emulator would take to run it whole, by default with both programs."""
        probes = probes or (self.original, self.candidate)
        filling = max(0, workload.nbytes - _FREE_BYTES) * _SECONDS_PER_BYTE
        return filling + sum(probe(workload, "glance").emulated_seconds for probe in probes)

    def sampled_seconds(self, workload: Workload) -> float:
        """The same for a few blocks of each launch."""
        profiles = (probe(workload, "glance").profile for probe in (self.original, self.candidate))
        steps = (each.total("warp_instructions_max") if each and each.complete else None for each in profiles)
        return sum(math.inf if each is None else each * _SECONDS_PER_STEP for each in steps)

    def gpu_seconds(self, workload: Workload) -> float:
        """What a call would take on the card, going by the original's work or its longest warp. 0 without a card."""
        workloads = workload, self.crossings.task.workloads[0]
        if not self.timed_seconds:
            return 0.0
        here, timed = (_measures(self.original(each, "glance")) for each in workloads)
        shares = (part / whole for part, whole in zip(here, timed, strict=True) if whole)
        return self.timed_seconds * max(shares, default=workloads[0].nbytes / max(workloads[1].nbytes, 1))

    def affordable(self, exam: Exam) -> Exam:
        """Of slow calls, only the timed ones, whose answers are known, the quick ones and the cheapest others."""
        if self.timed_seconds <= SLOW_SECONDS:
            return exam
        tests, timed = exam.tests, exam.task.workloads
        optional = [test for test in tests if not (test.quick or test.workload in timed)]
        sizes = first_at_each_size(optional)
        costs = dict(
            zip(sizes, self.crossings.map(lambda test: self.gpu_seconds(test.workload), sizes.values()), strict=True)
        )
        optional.sort(key=lambda test: costs[test.workload.label])
        totals = itertools.accumulate(costs[test.workload.label] for test in optional)
        beyond = [test for test, total in zip(optional, totals, strict=True) if total > GPU_SECONDS]
        kept = (test for test in tests if test not in beyond or costs[test.workload.label] < _NEGLIGIBLE_SECONDS)
        return replace(exam, tests=tuple(kept))

    def costed(self, test: Test) -> Test:
        return replace(test, seconds=self.seconds(test.workload))

    def shrunk(self, test: Test, still_holds: Callable[[Workload], bool]) -> Test:
        def holds(smaller: Workload) -> bool:
            return still_holds(smaller) and not self.original(smaller, "trace").problem

        small = smallest(self.crossings.task, test.workload, holds, self.seconds)
        if small != test.workload:
            test = self.crossings.values(Test(small, "", dirty=test.dirty, unusual=True), "normal")
        return self.costed(test)


def _measures(seen: Sighting) -> tuple[float, float]:
    return seen.instructions, (seen.profile and seen.profile.total("warp_instructions_max")) or 0.0


def block_shapes(calls: Calls) -> Shapes:
    return frozenset((launch.name, launch.block) for launch in launches(calls))


def grid_shapes(calls: Calls) -> Shapes:
    return frozenset((launch.name, launch.grid) for launch in launches(calls))

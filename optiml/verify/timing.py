"""Timing programs in turn on one set of buffers, and checking the output of every timed call. Runs inside a worker."""

import contextlib
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

from optiml.core.records import Calls
from optiml.device.buffers import Stage
from optiml.device.cuda import CudaDevice
from optiml.toolchain.build import Build
from optiml.verify.checker import Spoiled, checker_at, failure
from optiml.verify.exam import Exam, Test
from optiml.workers.detect import Place
from optiml.workers.steps import Step
from optiml.workers.worker_state import announce

_LOADING_MS = 10.0
_LONG_MS, _VERY_LONG_MS = 500.0, 2000.0  # calls that add up to this vary so little that half as many will do


@dataclass(frozen=True)
class StoppingRule:
    fewest: int
    most: int
    milliseconds: float  # of the program's own time, after which `fewest` calls are enough
    hopeless_ms: float = float("inf")  # one call this slow is enough

    def is_met(self, times: Sequence[float]) -> bool:
        if times and statistics.median(times) > self.hopeless_ms:
            return True
        stages = (self.fewest, self.milliseconds), ((self.fewest + 1) // 2, _LONG_MS), (self.fewest // 2, _VERY_LONG_MS)
        return len(times) >= self.most or any(len(times) >= count and sum(times) >= ms for count, ms in stages)


@dataclass
class Times:
    samples: list[list[float]] = field(default_factory=list)  # milliseconds, for each workload
    clocks_ghz: list[float] = field(default_factory=list)  # right after each of those calls
    calls: Calls = ()
    failure: str = ""


def time_unchecked(place: Place, exam: Exam, built: Build, test: Test) -> float:
    """The faster of two calls, which spares the original; infinite if one faults."""
    checker = checker_at(place)
    device, stage = cast(CudaDevice, checker.device), Stage(checker.device.arrays, test.workload)
    times, warm = [], stage if exam.task.options.cache == "warm" else None
    with checker.loaded(built) as program:
        for _ in range(2):
            for buffer in stage.buffers.values():
                buffer.filled()
            announce(Step("candidate", test.label, exam.call_seconds))
            outcome, milliseconds = device.timed_call(program, checker.arguments(exam, test, stage), warm)
            if outcome.fault:
                return math.inf
            times.append(milliseconds)
    return min(times)


def time_programs(place: Place, exam: Exam, builds: Sequence[Build], rules: Sequence[StoppingRule]) -> list[Times]:
    """`rules` has one entry for each workload. If one program breaks the device, the others are left untimed."""
    checker = checker_at(place)
    device = cast(CudaDevice, checker.device)
    results = [Times() for _ in builds]
    with contextlib.ExitStack() as stack:
        programs = [stack.enter_context(checker.loaded(built)) for built in builds]
        for pair, rule in zip(exam.timed, rules, strict=True):
            cases = [checker.case(exam, test) for test in pair]
            if problem := cases[0].out_of_scope:
                raise Spoiled(problem, Step("original", pair[0].label))
            cases = [case for case in cases if not case.out_of_scope]
            for result in results:
                result.samples.append([])
            # The first round loads the kernels and counts only for a program too slow for that to matter.
            for turn in range(rule.most + 1):
                active = [
                    i
                    for i, each in enumerate(results)
                    if not each.failure and not (turn and rule.is_met(each.samples[-1]))
                ]
                for index in active[:: 1 if turn % 4 < 2 else -1]:
                    case, result = cases[turn % len(cases)], results[index]
                    stage = checker.stage(case)
                    announce(Step("candidate", case.test.label, exam.call_seconds, index))
                    arguments, warm = checker.arguments(exam, case.test, stage), exam.task.options.cache == "warm"
                    outcome, milliseconds = device.timed_call(programs[index], arguments, stage if warm else None)
                    announce(Step())
                    result.calls = result.calls or outcome.calls
                    is_long = milliseconds > min(max(rule.hopeless_ms, _LOADING_MS), _LONG_MS)
                    if math.isfinite(milliseconds) and (turn > 0 or is_long):
                        result.samples[-1].append(milliseconds)
                        result.clocks_ghz += [] if outcome.fault else [device.clock_ghz()]
                    if complaint := checker.complaint(exam, case, stage, outcome):
                        result.failure = failure(case.test.label, complaint)
                        if device.is_broken:
                            return results
    return results

"""Timing a winner on other values and sizes than it was chosen on, to find where its speed falls off."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from optiml.core.errors import InputError
from optiml.core.records import CLIFF, Verdict
from optiml.core.task import Task
from optiml.core.workload import Distribution
from optiml.toolchain.build import Build
from optiml.verify.crossings import WORDS
from optiml.verify.exam import Exam, Test
from optiml.verify.examiner import Examiner
from optiml.verify.timing import StoppingRule, Times

FALL = 1.5  # times its time on the timed workload, on one that is no larger
SLOWER = 1.1  # times the original's time on the same workload
_FAR_AHEAD = 20  # times the original on the timed workload, which a quarter of one size seldom makes up
_IDLE = 0.1  # of its usual time: made-up values may leave the original nearly nothing to do
_LAUNCH_MS = 0.003  # a loss as small as one launch is no cliff, whatever the ratio
_DISTRIBUTIONS: tuple[Distribution, ...] = ("integers", "rising", "shifted")  # ties, order, and a narrow range
_BRIEFLY = StoppingRule(fewest=1, most=5, milliseconds=2)
_CAREFULLY = StoppingRule(fewest=5, most=21, milliseconds=20)


def with_cliffs(verdict: Verdict, examiner: Examiner, built: Build) -> Verdict:
    """The verdict with a note for each cliff. It fails a program that is slower than the original, or wrong, there."""
    exam, notes, timed = examiner.exam, [], 0
    (usual,) = Examiner(replace(exam, timed=exam.timed[:1]), examiner.workers).time([built], [_BRIEFLY])
    if usual.failure:
        return Verdict("failed", usual.failure)
    for test in variations(exam.task):
        if exam.is_slow and _is_plainly_fast(examiner.time_unchecked(built, test), _median(usual), exam):
            timed += 1
            continue
        if not (times := _times(Examiner(replace(exam, timed=((test, test),)), examiner.workers), built)):
            continue
        original, own = times
        if own.failure:
            return Verdict("failed", own.failure)
        before, after, timed = _median(original), _median(own), timed + 1
        is_idle = test.workload.scalars == exam.task.workloads[0].scalars and before < _IDLE * 1000 * exam.timed_seconds
        if _is_slower(after, before, SLOWER) and not is_idle:
            return Verdict(
                "failed",
                f"it is right, but slower than the original on {test.label}: {after:.3g} ms against {before:.3g} ms, "
                "measured. Make that case fast too, or run the original's code for it.",
            )
        if _is_slower(after, _median(usual), FALL):
            notes.append(
                f"{CLIFF} on {test.label} it takes {after:.3g} ms, measured, against {_median(usual):.3g} ms on the "
                f"timed workload. The original takes {before:.3g} ms there."
            )
    none = [f"It was also timed on {timed} other inputs and sizes, and showed no cliff."] if timed else []
    return replace(verdict, notes=(*verdict.notes, *(notes or none)))


def _is_plainly_fast(milliseconds: float, usual_ms: float, exam: Exam) -> bool:
    return not _is_slower(milliseconds, usual_ms, FALL) and _FAR_AHEAD * milliseconds < 1000 * exam.timed_seconds


def _times(examiner: Examiner, built: Build) -> list[Times]:
    """The original's and the program's, or none if the original cannot take the input. A loss is timed twice."""
    for rule in (_BRIEFLY, _CAREFULLY):
        try:
            original, own = examiner.time([examiner.exam.original, built], [rule])
        except InputError:
            return []
        if original.failure:
            return []
        if own.failure or not _is_slower(_median(own), _median(original), SLOWER):
            break
    return [original, own]


def _median(times: Times) -> float:
    return statistics.median(times.samples[0])


def _is_slower(milliseconds: float, other_ms: float, factor: float) -> bool:
    return milliseconds > factor * other_ms + _LAUNCH_MS


def variations(task: Task) -> Iterator[Test]:
    """The first workload with other values; with every size one less; and with its largest size a quarter."""
    if callable(task.options.tests):  # only the user knows which inputs go together
        return
    workload, shapes = task.workloads[0], task.shapes
    scratch = {workload.home(name) for name in task.options.scratch}
    names = [each.name for each in workload.allocations if each.name not in scratch]
    for distribution in _DISTRIBUTIONS:
        yield Test(shapes.refilled(workload, dict.fromkeys(names, distribution), task.seed), WORDS[distribution])
    sizes = {name: int(value) for name, value in workload.scalars.items() if name in shapes.sizes and value >= 16}
    ragged = workload
    for name, value in sizes.items():
        ragged = shapes.resized(ragged, {name: value - 1}) or ragged
    largest = sorted(sizes, key=sizes.__getitem__)[-1:]
    smaller = [shapes.resized(workload, {name: sizes[name] // 4}) for name in largest]
    yield from (Test(each, WORDS["normal"]) for each in (ragged, *smaller) if each not in (None, workload) and each)

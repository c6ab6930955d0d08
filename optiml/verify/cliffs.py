"""Timing a winner on other values and sizes than it was chosen on, to find where its speed falls off."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from optiml.core.errors import InputError
from optiml.core.records import Speedup, Verdict
from optiml.core.task import Task
from optiml.core.workload import Distribution
from optiml.toolchain.build import Build
from optiml.verify.crossings import WORDS
from optiml.verify.exam import Test
from optiml.verify.examiner import Examiner
from optiml.verify.timing import StoppingRule

CLIFF = 1.5  # times the winner's confirmed time, on a workload that is no larger
SLOWER = 1.1  # times the original's time on the same workload
_DISTRIBUTIONS: tuple[Distribution, ...] = ("integers", "rising", "shifted")  # ties, order, and a narrow range
_BRIEFLY = StoppingRule(fewest=1, most=5, milliseconds=2)


def with_cliffs(verdict: Verdict, examiner: Examiner, built: Build, confirmed: Sequence[Speedup]) -> Verdict:
    """The verdict with a note for each cliff. These calls are checked like any other, so it may also fail."""
    exam, notes, timed = examiner.exam, [], 0
    for test in variations(exam.task):
        try:
            one = Examiner(replace(exam, timed=((test, test),)), examiner.workers)
            original, winner = one.time([exam.original, built], [_BRIEFLY])
        except InputError:  # the original cannot take this input
            continue
        if winner.failure and not original.failure:
            return Verdict("failed", winner.failure)
        if not original.failure:
            timed += 1
            before, after = (statistics.median(each.samples[0]) for each in (original, winner))
            notes += cliff(test.label, before, after, confirmed[0].milliseconds)
    none = [f"It was also timed on {timed} other inputs and sizes, and showed no cliff."] if timed else []
    return replace(verdict, notes=(*verdict.notes, *(notes or none)))


def cliff(label: str, original_ms: float, milliseconds: float, usual_ms: float) -> list[str]:
    if milliseconds < CLIFF * usual_ms and milliseconds < SLOWER * original_ms:
        return []
    ratio = original_ms / milliseconds
    against = f"still {ratio:.3g}x faster than" if ratio >= 1 else f"{1 / ratio:.3g}x slower than"
    return [
        f"Cliff: on {label} it takes {milliseconds:.3g} ms, measured, against {usual_ms:.3g} ms on the timed workload. "
        f"That is {against} the original."
    ]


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

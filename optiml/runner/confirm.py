"""The last word on the finalists: their times beside the original's, and the full check of the fastest."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from optiml import surrogate
from optiml.core.events import Finalist
from optiml.core.records import Speedup, Verdict
from optiml.inputs.kernel.absent_headers import with_absent_headers
from optiml.runner.candidates import full_check, may_win
from optiml.runner.other_entries import Neighbours
from optiml.search.confirmed import confirmed_speedup, is_gain
from optiml.search.reward import merit
from optiml.search.state import MARGIN
from optiml.search.tree import Node
from optiml.toolchain.build import Build
from optiml.verify.examiner import Examiner
from optiml.verify.timing import StoppingRule
from optiml.workers import disturbance
from optiml.workers.disturbance import Disturbance
from optiml.workers.gpu_lock import gpu_lock
from optiml.workers.statistics import measured_speedup

CONFIRMING = StoppingRule(fewest=5, most=41, milliseconds=100)


def confirm(
    examiner: Examiner, neighbours: Neighbours, root: Node, nodes: Sequence[Node], builds: Mapping[int, Build]
) -> tuple[tuple[Finalist, ...], str]:
    """The finalists, surest gain first and checked until one passes, and what disturbed their timing."""
    if examiner.workers.place.is_gpu:
        finalists, note = _timed_again(examiner, root, builds)
    else:
        finalists, note = [_forecast_of(examiner, root, node) for node in nodes], ""
    by_id = {node.id: node for node in nodes}
    finalists.sort(key=lambda each: (not is_gain(each), -merit(by_id[each.node], confirmed_speedup(each)[0])))
    for index, finalist in enumerate(finalists):
        # One that only seems faster is checked too, since it is handed over as the runner-up.
        if finalist.verdict is None and (is_gain(finalist) or confirmed_speedup(finalist)[0] > MARGIN):
            node = by_id[finalist.node]
            finalists[index] = _checked(examiner, neighbours, finalist, node, builds[node.id])
            verdict = finalists[index].verdict
            # Another of a model's designs may have no cliff.
            if verdict and may_win(examiner, verdict) and not (verdict.cliffs and node.plan.by_model):
                break
    return tuple(finalists), note


def _timed_again(examiner: Examiner, root: Node, builds: Mapping[int, Build]) -> tuple[list[Finalist], str]:
    exam, before = examiner.exam, _sense(examiner)
    original, *others = examiner.time([exam.original, *builds.values()], [CONFIRMING] * len(exam.timed))
    times = dict(zip(builds, others, strict=True))
    if failed := [Finalist(id, verdict=Verdict("failed", each.failure)) for id, each in times.items() if each.failure]:
        return failed, ""  # the others' times may be cut short, so they wait for the next round
    if original.failure:
        reason = f"the original disagrees with itself when it is timed: {original.failure}"
        return [Finalist(id, verdict=Verdict("unsupported", reason)) for id in builds], ""
    clocks_ghz = [clock for each in (original, *others) for clock in each.clocks_ghz]
    during = disturbance.shown_by(original.samples, root.milliseconds, clocks_ghz, examiner.workers.place.card)
    seen, labels = disturbance.worst([before, during, _sense(examiner)]), [each.label for each in exam.task.workloads]
    speedups = {id: map(measured_speedup, labels, original.samples, each.samples) for id, each in times.items()}
    return [Finalist(id, tuple(map(seen.widened, each))) for id, each in speedups.items()], seen.note


def _sense(examiner: Examiner) -> Disturbance:
    with gpu_lock(examiner.workers.place, alone=True):
        return examiner.workers.device.run(disturbance.sense, examiner.workers.place)


def _forecast_of(examiner: Examiner, root: Node, node: Node) -> Finalist:
    rows = zip(examiner.exam.task.workloads, root.forecasts, node.forecasts, strict=True)
    speedups = (Speedup(w.label, a.milliseconds, b.milliseconds, *surrogate.speedup(a, b)) for w, a, b in rows)
    return Finalist(node.id, tuple(speedups))


def _checked(examiner: Examiner, neighbours: Neighbours, finalist: Finalist, node: Node, built: Build) -> Finalist:
    program, form = node.edit.program, neighbours.problem.form
    verdict = (node.is_examined and node.verdict) or full_check(examiner, neighbours, program, built)
    if verdict.status != "passed":
        return replace(finalist, verdict=verdict)
    files = with_absent_headers(form.patch_back(program) if form else program.files)
    return replace(finalist, verdict=verdict, files=None if files == program.files else files)

"""From what the user gave to a calibrated exam. Every complaint about the input comes from here, before any search."""

import logging
from dataclasses import replace

from optiml.core.formulas import evaluate
from optiml.core.options import PROPERTIES
from optiml.core.probe import Probe
from optiml.core.records import Terms
from optiml.core.task import Task
from optiml.inputs.kernel.infer import larger_sizes
from optiml.inputs.problem import Problem
from optiml.languages import language_of
from optiml.toolchain.flags import targets_in
from optiml.verify.checker import load_ahead
from optiml.verify.exam import Exam
from optiml.verify.examiner import Examiner, prober, remembering
from optiml.verify.plan import Planner
from optiml.workers.machine import Machine

_WARM = {  # by whether there is a GPU
    True: "Times are with a warm cache: the buffers were in L2, as far as they fit.",
    False: "cache='warm' applies to times on a GPU. These forecasts are for a cold cache.",
}
_log = logging.getLogger("optiml")


def prepare(problem: Problem, machine: Machine) -> Examiner:
    studied = language_of(problem).study(problem, machine, with_oracle=True)
    task, original, workers = studied.task, studied.original, machine.workers
    if workers.place.is_gpu and not workers.place.is_exclusive:  # it is linked while the emulator plans the tests
        machine.threads.submit(workers.device.run, load_ahead, workers.place, original)
    probe = remembering(prober(workers.cpu, task.subject, original))
    planner = Planner(task, probe, machine.threads.map, on_gpu=workers.place.is_gpu)
    with studied.owning_up():
        tests, races = planner.tests()
    warnings = [f"{studied.guess}The original has a race of its own: {message}" for _, message in races[:1]]
    warnings += [_toy_warning(task, probe)] if task.origin.is_toy else []
    for warning in warnings:  # now, since the search may not be worth its time
        _log.warning(warning)
    notes = (*task.assumptions, *warnings, *([_WARM[workers.place.is_gpu]] if task.options.cache == "warm" else []))
    wide = studied.wide.result() if studied.wide else None
    exam = Exam(task, original, tuple(tests), tuple(planner.timed), wide, races=frozenset(dict(races)))
    covered = frozenset(block for seen in planner.seen for block in seen.covered)
    undefined = frozenset(kind for seen in planner.seen for kind, _ in seen.undefined)
    exam = replace(exam, notes=notes, covered=covered, undefined=undefined)
    examiner = Examiner(exam, workers)
    with studied.owning_up():
        examiner.calibrate()
    return examiner


def _toy_warning(task: Task, probe: Probe) -> str:
    offer = "Run it on a larger input"
    if sizes := larger_sizes(task, probe):
        flags = " ".join(f"--arg {name}={value}" for name, value in sizes.items())
        offer = f"To optimize for a size that fills the GPU, pass args={sizes} ({flags}); the program keeps its own"
    return (
        f"The program's own size ({task.workloads[0].label}) is a toy: its launches take little more than their "
        f"latency, so there is little to gain. {offer}."
    )


def terms_of(exam: Exam) -> Terms:
    task = exam.task
    workload, buffers, nbytes = task.workloads[0], {}, {}
    for parameter in (each for each in task.subject.signature if each.is_buffer):
        home = workload.home(parameter.name)
        if home is None:
            buffers[parameter.name] = "null in the timed workload"
            continue
        role = "output" if home in exam.overwritten else "updated in place" if home in exam.outputs else "input"
        role = "scratch, free to overwrite" if parameter.name in task.options.scratch else role
        extent = task.shapes.extents.get(home, workload.allocation(home).count)
        buffers[parameter.name] = f"{role}, {parameter.element.name}" + ("" if task.arguments else f"[{extent}]")
        if _has_true_extent(task, home):
            nbytes[parameter.name] = f"{parameter.element.size} * ({extent})"
    shared = [(name, home) for name in buffers if (home := workload.home(name)) and home != name]
    keep = exam.required_properties
    return Terms(
        task.subject.card,
        tuple(each.scalars for each in task.workloads),
        buffers,
        task.options.precision,
        task.shapes.conditions,
        tuple(name for name in PROPERTIES if name in keep),
        (*(exam.aliases if "aliasing" in keep else ()), *shared, *((b, a) for a, b in shared)),
        shared=tuple(name for name, text in task.origin.frozen.items() if text),
        targets=tuple(targets_in(task.options.flags)) or task.origin.targets,
        arguments=task.arguments,
        nbytes=nbytes,
    )


def _has_true_extent(task: Task, home: str) -> bool:
    """A formula may count padding after the last row, which the caller's buffer lacks."""
    extent = task.shapes.extents.get(home)
    is_unknown = bool(task.shapes.parts) and home not in task.options.extents  # it is only the captured length
    own = ((each, allocation) for each in task.workloads for allocation in each.allocations if allocation.name == home)
    return (
        extent is not None
        and not is_unknown
        and all((evaluate(extent, each.scalars) or 0) <= a.count for each, a in own)
    )

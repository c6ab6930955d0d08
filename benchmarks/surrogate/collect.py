"""Search every operation with skipping off, and keep each measurement. Needs a GPU.

    python -m benchmarks.surrogate.collect OUT [--candidates 12] [--suite-candidates 100] [NAME ...]

It resumes from what OUT holds. `benchmarks.surrogate.pack` turns that into the shipped files.
"""

import argparse
import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.surrogate.operations import Operation, operations
from benchmarks.surrogate.recording import Recorder
from benchmarks.surrogate.stopwatch import Stopwatch
from benchmarks.workloads import SUITE, arguments, problem_for
from optiml.core.events import Limits, Started
from optiml.core.journal import Journal
from optiml.inputs.infer_task import infer_task
from optiml.inputs.problem import Problem
from optiml.runner import loop
from optiml.runner.evaluator import Evaluator
from optiml.runner.other_entries import Neighbours
from optiml.runner.prepare import prepare, terms_of
from optiml.search import fold
from optiml.toolchain.build import build
from optiml.verify.exam import Exam
from optiml.verify.examiner import Examiner
from optiml.workers.detect import Place
from optiml.workers.machine import Machine, Workers, cores, open_machine

RANDOM_SHARE = 0.25  # so that a tree holds more than its own search would choose
_WIDTH = 4  # the most cores that one search uses


def begin(problem: Problem, machine: Machine) -> Started:
    exam = prepare(problem, machine).exam
    labels = tuple(each.label for each in exam.task.workloads)
    return Started(exam.task.subject.program, problem.given, terms_of(exam), "measured", labels)


def collect(
    operation: Operation, machine: Machine, stopwatch: Stopwatch, free: threading.Semaphore, options: argparse.Namespace
) -> None:
    """`machine` has the CPU only."""
    wanted, folder = (
        options.suite_candidates if operation.folder == SUITE else options.candidates,
        options.out / operation.name,
    )
    with Journal(folder) as journal, tempfile.TemporaryDirectory() as arrays:
        problem = problem_for(operation.folder, operation.name, arguments(operation.folder, operation.name))
        problem = replace(problem, arrays_dir=Path(arrays))
        if not journal.entries:
            journal.entries.append((0.0, begin(problem, machine)))
            journal.append(*journal.entries[0])
        search, clock = fold.replay(journal.entries), loop.stopwatch(journal.entries[-1][0])
        if search.is_finished and len(search.nodes) > wanted:
            return
        task = infer_task(problem, machine)
        exam = Exam(task, build(task.subject.program, task.subject.card.arch, task.subject.epilogue), (), ())
        evaluator = Evaluator(Examiner(exam, machine.workers), Neighbours(problem, exam, machine), machine, learn=False)
        recorder = Recorder(operation, evaluator, stopwatch, free, folder)
        if operation.tuned.exists() and options.neighbours >= 0 and not search.asked:
            recorder.add_tuned(search.started.terms, options.neighbours)
        limits = Limits(candidates=wanted, random_share=RANDOM_SHARE)
        journal.append(clock(), limits)
        fold.apply(search, clock(), limits)
        loop.drive(search, journal, recorder, {"cpu": _WIDTH, "gpu": 2 * _WIDTH, "model": 0}, clock)
        recorder.finish()
    print(f"{operation.name}: {len(search.nodes) - 1} candidates, {search.speedup(search.best) or 1:.3g}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--candidates", type=int, default=12)
    parser.add_argument("--suite-candidates", type=int, default=100, help="the suite's trees are kept for replay")
    parser.add_argument("--neighbours", type=int, default=4, help="of each model-written kernel; -1 leaves those out")
    parser.add_argument("--searches", type=int, default=8, help="at once")
    options = parser.parse_intermixed_args()
    known = {each.name: each for each in operations()}
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no operation named {', '.join(sorted(unknown))}")

    with open_machine("cuda", None, with_spare=False) as machine, ThreadPoolExecutor(options.searches) as threads:
        place, cpu = machine.workers.place, machine.workers.cpu
        on_cpu = replace(machine, workers=Workers(Place(place.card), cpu, cpu, None))
        stopwatch, free = Stopwatch(place, machine.workers.device), threading.Semaphore(cores())

        def attempt(name: str) -> None:
            try:
                collect(known[name], on_cpu, stopwatch, free, options)
            except Exception:  # the other operations go on
                print(f"{name}: {traceback.format_exc(limit=-2)}", flush=True)

        list(threads.map(attempt, options.names or known))


if __name__ == "__main__":
    main()

"""Search every operation with skipping off, and keep each measurement. Needs a GPU.

    python -m benchmarks.surrogate.collect OUT [--candidates 15] [--suite-candidates 70] [NAME ...]

It resumes from what OUT holds. `benchmarks.surrogate.pack` turns that into the shipped files.
"""

import argparse
import queue
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from benchmarks.surrogate.operations import Operation, operations
from benchmarks.surrogate.recording import MeteredPool, Recorder
from benchmarks.workloads import SUITE, arguments, problem_for
from optiml.events import Limits, Started
from optiml.journal import Journal
from optiml.runner.lab import Lab
from optiml.runner.loop import drive, stopwatch
from optiml.runner.machine import Machine, open_machine
from optiml.runner.neighbours import Neighbours
from optiml.runner.prepare import prepare, terms_of
from optiml.search.state import Search


def collect(operation: Operation, machine: Machine, cores: threading.Semaphore, options: argparse.Namespace) -> None:
    folder, start = options.out / operation.name, time.perf_counter()
    limits = Limits(candidates=options.suite_candidates if operation.folder == SUITE else options.candidates)
    with Journal(folder) as journal, tempfile.TemporaryDirectory() as arrays:
        search = Search.replay(journal.entries) if journal.entries else None
        if search and search.is_finished and (search.limits.candidates or 0) >= limits.candidates:
            return
        problem = problem_for(operation.folder, operation.name, arguments(operation.folder, operation.name))
        problem = replace(problem, arrays_dir=Path(arrays))
        examiner = prepare(problem, machine)
        prepared, exam = time.perf_counter() - start, examiner.exam
        clock = stopwatch(journal.entries[-1][0] if journal.entries else prepared)
        lab = Lab(examiner, Neighbours(problem, exam, machine), machine, None)
        recorder = Recorder(operation, lab, folder, cores, operation.name in options.thorough)
        if search is None:
            labels = tuple(each.label for each in exam.task.workloads)
            search = Search(Started(exam.task.subject.program, problem.given, terms_of(exam), "measured", labels))
            journal.append(clock(), search.started)
            if operation.tuned.exists():
                recorder.add_tuned(options.neighbours)
        journal.append(clock(), limits)
        search.apply(clock(), limits)
        drive(search, journal, recorder, {"cpu": options.width, "gpu": 1, "model": 0}, clock)
        recorder.finish()
    print(
        f"{operation.name}: {len(search.nodes) - 1} candidates, {search.speedup(search.best) or 1:.3g}x, "
        f"prepared in {prepared:.1f} s, done in {time.perf_counter() - start:.1f} s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--candidates", type=int, default=15)
    parser.add_argument("--suite-candidates", type=int, default=70, help="the suite's trees are kept for replay")
    parser.add_argument("--neighbours", type=int, default=4, help="of each model-written kernel")
    parser.add_argument("--thorough", nargs="*", default=[], help="operations that are also profiled and confirmed")
    parser.add_argument("--cores", type=int, default=12)
    parser.add_argument("--searches", type=int, default=6, help="at once")
    parser.add_argument("--width", type=int, default=6, help="the most cores that one search uses")
    parser.add_argument("--gpu-processes", type=int, default=3)
    options = parser.parse_intermixed_args()
    known = {each.name: each for each in operations()}
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no operation named {', '.join(sorted(unknown))}")
    cores, pools = threading.Semaphore(options.cores), [MeteredPool(1) for _ in range(options.gpu_processes)]

    with open_machine("cuda", None, with_spare=False) as machine:
        machine.workers.device.close()
        lanes: queue.SimpleQueue[Machine] = queue.SimpleQueue()
        for index in range(options.searches):
            pool = pools[index % len(pools)]
            lanes.put(replace(machine, workers=replace(machine.workers, device=pool), spare=pool))

        def in_a_lane(name: str) -> None:
            lane = lanes.get()
            try:
                collect(known[name], lane, cores, options)
            except Exception:  # the other operations go on
                print(f"{name}: {traceback.format_exc(limit=-2)}", flush=True)
            finally:
                lanes.put(lane)

        with ThreadPoolExecutor(options.searches) as threads:
            list(threads.map(in_a_lane, options.names or known))
    for pool in pools:
        pool.close()


if __name__ == "__main__":
    main()

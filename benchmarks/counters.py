"""How closely the CPU trace's counters agree with Nsight Compute's, on the suite's originals. Needs a GPU.

    python benchmarks/counters.py [OUT.json]

Sizes above 256 are divided by four, because ncu's counting pass would take minutes on the slowest originals.
"""

import json
import math
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workloads import SUITE, arguments, problem_for, scalars

from optiml.inputs.infer_task import infer_task
from optiml.profiling import ncu, read_report
from optiml.profiling.report import METRICS
from optiml.toolchain.build import build
from optiml.verify.examiner import prober
from optiml.workers.machine import open_machine
from optiml.workers.replay import replay_command
from optiml.workers.worker import child_environment


def traced(name, machine):
    args = arguments(SUITE, name)
    if all(isinstance(value, int | float) for value in args.values()):
        args = {key: value // 4 if value > 256 else value for key, value in args.items()}
    task = infer_task(problem_for(SUITE, name, args), machine)
    built = build(task.subject.program, task.subject.card.arch)
    trace = prober(machine.workers.cpu, task.subject, built)(task.workloads[0], "trace").profile
    return (task.subject, built, task.workloads[0]), trace


def main() -> None:
    with open_machine("cuda", None, with_spare=False) as machine, ThreadPoolExecutor(8) as pool:
        replays, traces = zip(*pool.map(lambda name: traced(name, machine), scalars(SUITE)), strict=True)
    with replay_command(0, replays) as command, tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "suite.ncu-rep")
        options = ["--metrics", ",".join(METRICS), *ncu.ONE_SAMPLING_PASS]
        ncu.record(command, report, options, environment=child_environment(), seconds=90)
        measured = {(each.name, each.grid, each.block): each.counters for each in read_report(report).kernels}
    pairs = [(k.name, k.counters, measured[k.name, k.grid, k.block]) for trace in traces for k in trace.kernels]
    if sys.argv[1:]:
        Path(sys.argv[1]).write_text(json.dumps(pairs))
    print(f"{machine.workers.place.card.name}: the trace's value over ncu's, or the inverse, whichever is larger\n")
    print("| Counter | Kernels | Median | Worst | On |\n|---|--:|--:|--:|---|")
    for counter in pairs[0][1]:
        # Kernels on which both say zero are left out.
        both = [
            (name, ours[counter], theirs[counter])
            for name, ours, theirs in pairs
            if counter in ours and counter in theirs
        ]
        errors = sorted(
            (math.inf if min(a, b) == 0 else max(a / b, b / a), name) for name, a, b in both if max(a, b) > 0
        )
        if errors:
            median = statistics.median(error for error, _ in errors)
            print(f"| `{counter}` | {len(errors)} | {median:.2f}x | {errors[-1][0]:.2f}x | {errors[-1][1]} |")


if __name__ == "__main__":
    main()

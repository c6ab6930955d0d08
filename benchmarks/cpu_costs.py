"""What checking and tracing cost on the CPU, compilation aside, for the suite's tuned files against their originals.

python benchmarks/cpu_costs.py [NAME ...]
"""

import statistics
import sys
import time

from workloads import SUITE, examiner_for, scalars

from optiml.runner.candidates import build_candidate
from optiml.verify.examiner import prober
from optiml.verify.sizes import resized
from optiml.workers.machine import open_machine

COLUMNS = (
    "first quick check",
    "later quick checks",
    "full check",
    "trace at a tenth",
    "trace",
    "the same for the original",
)


def seconds(function, *arguments) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def costs(name: str) -> list[float]:
    with open_machine("cpu", None, with_spare=False) as machine:
        examiner = examiner_for(SUITE, name, machine)
        exam, task = examiner.exam, examiner.exam.task
        program = task.subject.program.with_source((SUITE / "oneshot" / f"{name}.cu").read_text())
        built = build_candidate(exam, program)
        timed = task.workloads[0]
        longest = max(sorted(task.shapes.sizes), key=timed.scalars.get)
        # The timed size is the larger one, since ten times more would overflow some kernels' 32-bit indices.
        tenth = resized(task, {longest: timed.scalars[longest] // 10}) or timed
        traces = []
        for probe in (prober(machine.workers.cpu, task.subject, each) for each in (built, exam.original)):
            probe(tenth, "counters")  # links it
            traces += [min(seconds(probe, workload, "counters") for _ in range(2)) for workload in (tenth, timed)]
        # The first check also computes the original's answers, which later ones reuse.
        quick = [seconds(examiner.screen, built) for _ in range(2)]
        full = seconds(lambda: print(f"{name:15}{examiner.examine(program, built).status:12}", end=""))
        return [*quick, full, *traces]


def main() -> None:
    rows = []
    print("seconds:", ", ".join(COLUMNS))
    for name in sys.argv[1:] or scalars(SUITE):
        rows.append(costs(name))
        print(*(f"{value:7.2f}" for value in rows[-1]), flush=True)
    for label, summary in (("median", statistics.median), ("most", max)):
        print(f"{label:26}", *(f"{summary(column):7.2f}" for column in zip(*rows, strict=True)))
    growth = [row[index + 1] / row[index] for row in rows for index in (3, 5)]
    print(f"A trace at ten times the size takes {statistics.median(growth):.2f}x as long; at most {max(growth):.2f}x")


if __name__ == "__main__":
    main()

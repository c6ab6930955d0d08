"""What a candidate costs on a GPU, and whether equal programs show no gain.

python benchmarks/throughput.py
"""

import os
import statistics
import time

from workloads import SUITE, examiner_for

from optiml.runner.candidates import build_candidate
from optiml.runner.confirm import CONFIRMING
from optiml.runner.evaluator import SCREENING
from optiml.verify.examiner import Examiner
from optiml.workers.machine import Workers, open_machine
from optiml.workers.statistics import measured_speedup
from optiml.workers.worker import Pool

SELF_COMPARISONS = 20


def main() -> None:
    with open_machine("cuda", None, with_spare=False) as machine:
        examiner = examiner_for(SUITE, "relu", machine)
        program, place = examiner.exam.task.subject.program, machine.workers.place
        twins = [program.with_source(f"{program.source}// {index}\n") for index in range(SELF_COMPARISONS)]
        builds = list(machine.threads.map(lambda twin: build_candidate(examiner.exam, twin), twins))
        examiner.screen(examiner.exam.original, [SCREENING])
        seconds = []
        for built in builds:
            start = time.perf_counter()
            verdict, (milliseconds,) = examiner.screen(built, [SCREENING])
            seconds.append(time.perf_counter() - start)
        print(f"{place.card.name}, {len(os.sched_getaffinity(0))} cores")
        print(
            f"Checking ({verdict.tests} tests) and timing a {milliseconds:.3f} ms candidate, linking included: ", end=""
        )
        print(f"median {statistics.median(seconds):.3f} s, most {max(seconds):.3f} s")

        def against_itself(built):
            fresh = Pool(1)
            try:
                times = Examiner(examiner.exam, Workers(place, fresh, machine.workers.cpu, None)).time(
                    [examiner.exam.original, built], [CONFIRMING]
                )
            finally:
                fresh.close()
            return measured_speedup("", *(each.samples[0] for each in times))

        found = [against_itself(built) for built in builds]
    ratios = [each.speedup for each in found]
    print(
        f"Against itself, each in a fresh process: no gain in {sum(each.low <= 1 for each in found)} of {len(found)}",
        end="",
    )
    print(f" (ratios {min(ratios):.4f} to {max(ratios):.4f})")


if __name__ == "__main__":
    main()

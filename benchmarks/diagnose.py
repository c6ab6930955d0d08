"""What limits the winners of `search.py suite`, by Nsight Compute. Needs a GPU.

python benchmarks/diagnose.py RESULTS/suite/tuned/NAME.cu ...
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workloads import SUITE, arguments, problem_for

from optiml import profiling
from optiml.inputs.infer_task import infer_task
from optiml.toolchain.build import build
from optiml.workers.machine import open_machine
from optiml.workers.replay import replay_command
from optiml.workers.worker import child_environment


def replay_of(path: Path, machine) -> tuple:
    task = infer_task(problem_for(SUITE, path.stem, arguments(SUITE, path.stem)), machine)
    return (
        task.subject,
        build(task.subject.program.with_source(path.read_text()), task.subject.card.arch),
        task.workloads[0],
    )


def main() -> None:
    paths = list(map(Path, sys.argv[1:]))
    with open_machine("cuda", None, with_spare=False) as machine, ThreadPoolExecutor() as pool:
        replays = list(pool.map(lambda path: replay_of(path, machine), paths))
    for path, (subject, built, workload) in zip(paths, replays, strict=True):
        with replay_command(0, [(subject, built, workload)]) as command:
            profile = profiling.profile(
                command, environment=child_environment(), launches=(), seconds=30, instrument=False
            )
        print(path.stem, subject.card.name)
        for kernel in profile.kernels:
            print(
                f"  {kernel.name}:",
                {name: round(v, 2) for name, v in kernel.counters.items() if "through" in name or "_ms" in name},
            )
        for each in profiling.diagnose(profile, subject.card, buffer_bytes=workload.nbytes).bottlenecks[:3]:
            print(f"  {each.weight:.0%} {each.kernel}: {each.text}")


if __name__ == "__main__":
    main()

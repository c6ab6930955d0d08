"""A process that only makes calls, for ncu and compute-sanitizer to watch."""

import contextlib
import pickle
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from optiml.device.cuda import CudaDevice
from optiml.device.stage import Arguments, Stage
from optiml.task.model import Subject
from optiml.task.workload import Workload
from optiml.toolchain.build import Build


@contextlib.contextmanager
def replay_command(subject: Subject, ordinal: int, built: Build, workloads: Sequence[Workload]) -> Iterator[list[str]]:
    with tempfile.NamedTemporaryFile(prefix="optiml-", suffix=".job") as job:
        pickle.dump((subject, ordinal, built, workloads), job)
        job.flush()
        yield [sys.executable, "-P", "-m", __name__, job.name]


def _replay(subject: Subject, ordinal: int, built: Build, workloads: Sequence[Workload]) -> None:
    device = CudaDevice(subject.card, ordinal)
    program = device.load(built)
    for workload in workloads:
        stage = Stage(device.arrays, workload, guard_bytes=0)  # memcheck knows only the ends of allocations
        for buffer in stage.buffers.values():
            buffer.filled()
        outcome = device.profiled_call(program, Arguments(subject.signature, workload, stage.addresses, device.stream))
        if outcome.fault:
            sys.exit(outcome.fault)


if __name__ == "__main__":
    _replay(*pickle.loads(Path(sys.argv[1]).read_bytes()))

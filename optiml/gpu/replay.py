"""A process that only makes calls, for ncu and compute-sanitizer to watch."""

import contextlib
import pickle
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from optiml.device.cuda import CudaDevice
from optiml.device.stage import Arguments, Stage
from optiml.gpu.orphans import end_with_parent
from optiml.task.model import Subject
from optiml.task.workload import Workload
from optiml.toolchain.build import Build

Replay = tuple[Subject, Build, Workload]


@contextlib.contextmanager
def replay_command(ordinal: int, replays: Sequence[Replay]) -> Iterator[list[str]]:
    with tempfile.NamedTemporaryFile(prefix="optiml-", suffix=".job") as job:
        pickle.dump((ordinal, replays), job)
        job.flush()
        yield [sys.executable, "-P", "-m", __name__, job.name]


def _replay(ordinal: int, replays: Sequence[Replay]) -> None:
    device = CudaDevice(replays[0][0].card, ordinal)
    for subject, built, workload in replays:
        stage = Stage(device.arrays, workload, guard_bytes=0)  # memcheck knows only the ends of allocations
        for buffer in stage.buffers.values():
            buffer.filled()
        arguments = Arguments(subject.signature, workload, stage.addresses, device.stream)
        if fault := device.profiled_call(device.load(built), arguments).fault:
            sys.exit(fault)


if __name__ == "__main__":
    end_with_parent()
    _replay(*pickle.loads(Path(sys.argv[1]).read_bytes()))

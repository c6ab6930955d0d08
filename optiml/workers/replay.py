"""A process that only makes calls, for ncu and compute-sanitizer to watch."""

import contextlib
import pickle
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from optiml.core.task import Subject
from optiml.core.workload import Workload
from optiml.device.buffers import Arguments, Stage
from optiml.device.cuda import CudaDevice
from optiml.toolchain.build import Build
from optiml.workers.detect import present_gpus
from optiml.workers.parent_watch import end_with_parent

Replay = tuple[Subject, Build, Workload]


@contextlib.contextmanager
def replay_command(ordinal: int, replays: Sequence[Replay]) -> Iterator[list[str]]:
    with tempfile.NamedTemporaryFile(prefix="optiml-", suffix=".job") as job:
        pickle.dump(replays, job)
        job.flush()
        yield [*waiting_command(ordinal), job.name]


def waiting_command(ordinal: int) -> list[str]:
    """It opens the device, and then reads its pickled replays from its standard input."""
    return [sys.executable, "-P", "-m", __name__, str(ordinal)]


def _replay(ordinal: int, job: str | None = None) -> None:
    device = CudaDevice(present_gpus()[ordinal].card, ordinal)
    replays: Sequence[Replay] = pickle.loads(Path(job).read_bytes() if job else sys.stdin.buffer.read())
    for subject, built, workload in replays:
        stage = Stage(device.arrays, workload, guard_bytes=0)  # memcheck knows only the ends of allocations
        for buffer in stage.buffers.values():
            buffer.filled()
        arguments = Arguments(subject.signature, workload, stage.addresses, device.stream)
        if fault := device.profiled_call(device.load(built), arguments).fault:
            sys.exit(fault)


if __name__ == "__main__":
    end_with_parent()
    _replay(int(sys.argv[1]), *sys.argv[2:])

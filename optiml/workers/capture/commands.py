"""Running one of the user's commands in a mirror of their files, from a worker that takes its processes with it."""

import contextlib
import itertools
import os
import selectors
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from optiml.core.errors import UnsupportedError
from optiml.emulator.results import CannotRunError, FaultError
from optiml.toolchain.find import toolchain
from optiml.toolchain.native import environment_without_secrets
from optiml.workers.capture import libraries
from optiml.workers.capture.channel import Channel
from optiml.workers.capture.compiles import likeliest_last, linked_ptx, read_compiles
from optiml.workers.capture.gpu_process import GpuProcess
from optiml.workers.capture.recorder import PlanComplete, Recorder
from optiml.workers.capture.records import Observation, Plan
from optiml.workers.detect import Place
from optiml.workers.machine import cores
from optiml.workers.steps import Step
from optiml.workers.worker import Worker, WorkerLost
from optiml.workers.worker_state import announce

_POLL_SECONDS = 0.005
_MOST_OUTPUT = 1 << 20  # bytes that are read back, from each end

Server = Callable[[Channel, Recorder], object]


@dataclass(frozen=True)
class Command:
    text: str  # for the shell
    root: Path  # of the mirror
    folder: Path  # in which it starts
    compiles: Path  # where nvcc's calls are noted
    place: Place
    seconds: float


def run_command(
    command: Command, plan: Plan | None = None, turn: contextlib.AbstractContextManager[None] | None = None
) -> Observation:
    """With a plan, its use of CUDA is watched, and it gets fixed seeds. Its processes begin and end within `turn`."""
    environment = _environment(command, plan)
    with contextlib.closing(Worker()) as worker:
        try:
            worker.run(_load)
            with turn or contextlib.nullcontext(), contextlib.closing(worker):
                return worker.run(_run, command, plan, environment)
        except WorkerLost as lost:
            raise UnsupportedError(f"`{command.text}` could not be followed: {lost.cause}.") from None


def _load() -> None:
    """A worker imports this module to call it."""


def _environment(command: Command, plan: Plan | None) -> dict[str, str]:
    given, temporary = environment_without_secrets(), command.root / ".optiml-tmp"
    temporary.mkdir(exist_ok=True)
    preloaded = [libraries.overlay_library(with_fixed_seeds=plan is not None)]
    ours = {"OPTIML_ROOT": command.root, "OPTIML_COMPILES": command.compiles, "TMPDIR": temporary}
    ours |= {"PWD": command.folder}
    if not command.place.is_gpu:
        ours["OPTIML_CUDART"] = toolchain().cudart
        preloaded += [libraries.stand_in_library(), toolchain().cudart] if plan else []
    elif plan:
        ours["CUDA_INJECTION64_PATH"] = libraries.cupti_library()
    environment = given | {name: str(path) for name, path in ours.items()} | {"CCACHE_DISABLE": "1"}
    environment.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(cores()))  # a Makefile may not say what waits for what
    environment["LD_PRELOAD"] = " ".join([*map(str, preloaded), given.get("LD_PRELOAD", "")]).strip()
    environment["PATH"] = os.pathsep.join([given.get("PATH", os.defpath), str(toolchain().nvcc.parent)])
    if plan and plan.wanted:
        environment["OPTIML_SAVES_LAUNCHES"] = "1"
    if ordinal := command.place.ordinal:
        visible = given.get("CUDA_VISIBLE_DEVICES")
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[ordinal] if visible else str(ordinal)
    return environment


def _run(command: Command, plan: Plan | None, environment: dict[str, str]) -> Observation:
    announce(Step(seconds=command.seconds + 600))
    seen = Observation(plan.folder if plan else command.folder)
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen(256)
        output = Path(folder, "output")
        with output.open("wb") as file:
            process = subprocess.Popen(
                command.text,
                shell=True,
                cwd=command.folder,
                env=environment | {"OPTIML_SOCKET": listener.getsockname()},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.STDOUT,
            )
        try:
            _serve(process, listener, command, plan or Plan(command.folder), seen)
        except PlanComplete:
            seen.status = 0
        except FaultError as fault:
            seen.fault = str(fault)
        except (CannotRunError, UnsupportedError) as reason:
            seen.unsupported = str(reason)
        seen.output = _both_ends(output)
    return seen


def _serve(
    process: subprocess.Popen[bytes], listener: socket.socket, command: Command, plan: Plan, seen: Observation
) -> None:
    """Until the command has ended, or has run for too long."""
    selector, numbers, server = selectors.DefaultSelector(), itertools.count(), None
    selector.register(listener, selectors.EVENT_READ)
    while seen.status is None and seen.seconds < command.seconds:
        start = time.monotonic()
        ready = selector.select(_POLL_SECONDS)
        seen.seconds += time.monotonic() - start
        for key, _ in ready:
            if key.fileobj is listener:
                channel, server = Channel(listener.accept()[0]), server or _server(command)
                seen.executables.add(channel.executable)
                served = server(channel, Recorder(plan, seen, next(numbers), channel))
                selector.register(channel.connection, selectors.EVENT_READ, (channel, served))
                continue
            channel, served = key.data
            try:
                name, words = channel.message()
                channel.answer(int(getattr(served, f"on_{name}")(*words) or 0))
            except ConnectionError:
                selector.unregister(channel.connection)
                channel.connection.close()
        seen.status = None if ready else process.poll()


def _server(command: Command) -> Server:
    if command.place.is_gpu:
        return GpuProcess
    import numpy as np

    from optiml.workers.capture.emulated_process import EmulatedProcess
    from optiml.workers.capture.shared_memory import SharedMemory

    np.seterr(all="ignore")  # kernels overflow as they please
    shared = SharedMemory()

    def emulated(channel: Channel, recorder: Recorder) -> EmulatedProcess:
        ptx = linked_ptx(likeliest_last(read_compiles(command.compiles), channel.executable))
        return EmulatedProcess(channel, recorder, command.place.card, ptx, shared)

    return emulated


def _both_ends(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_MOST_OUTPUT)
        file.seek(max(file.tell(), path.stat().st_size - _MOST_OUTPUT))
        return (start + file.read(_MOST_OUTPUT)).decode(errors="replace")

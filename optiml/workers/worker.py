"""A subprocess that runs untrusted native code, and is replaced when it hangs, crashes or grows too large."""

import contextlib
import os
import pickle
import queue
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, Any, ParamSpec, TypeVar

import cloudpickle

from optiml.toolchain.find import NVCC, toolchain
from optiml.toolchain.native import environment_without_secrets
from optiml.workers.parent_watch import PARENT
from optiml.workers.steps import Step

P = ParamSpec("P")
T = TypeVar("T")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_MEMORY_LIMIT = _PAGE * os.sysconf("SC_PHYS_PAGES") // 2


class WorkerLost(Exception):
    """The process died, or was killed for breaking a limit, during `step`."""

    def __init__(self, cause: str, step: Step) -> None:
        super().__init__(cause)
        self.cause, self.step = cause, step


def child_environment() -> dict[str, str]:
    paths = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
    ours = {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1", PARENT: str(os.getpid())}
    return environment_without_secrets() | ours | {NVCC: str(toolchain().nvcc)}


class Worker:
    """Starts when first needed. One caller at a time."""

    def __init__(self, memory_bytes: int = _MEMORY_LIMIT) -> None:
        self._memory_bytes = memory_bytes
        self._running: tuple[subprocess.Popen[bytes], Connection, IO[bytes]] | None = None
        self._lock = threading.Lock()
        # A pipe is closed only when no thread uses it, because its number goes to the next pipe that is opened.
        self._in_use = threading.RLock()
        self._closed = False

    def start(self) -> tuple[subprocess.Popen[bytes], Connection, IO[bytes]]:
        with self._lock:
            if self._closed:
                raise RuntimeError("the worker is closed")
            if self._running is None:
                ours, theirs = Pipe()
                log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "optiml.workers.serve", str(theirs.fileno())],
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.PIPE,  # never written: the worker exits when it closes
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    env=child_environment(),
                    start_new_session=True,  # Ctrl-C is the parent's to handle
                )
                theirs.close()
                self._running = process, ours, log
            return self._running

    def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """`function(*args)` in the worker. Its exceptions are raised here; so is WorkerLost."""
        with self._in_use:
            value, error = self._exchange(cloudpickle.dumps((function, args, kwargs)))
        if error is not None:
            raise error
        result: T = value
        return result

    def _exchange(self, request: bytes) -> tuple[Any, Exception | None]:
        (process, connection, log), step = self.start(), Step()
        try:
            connection.send_bytes(request)
            while True:
                self._wait(process, connection, step)
                message = pickle.loads(connection.recv_bytes())
                if not isinstance(message, Step):
                    break
                step = message
        except (EOFError, OSError):
            cause = _cause_of_death(process, log)
            self.stop()
            raise WorkerLost(cause, step) from None
        except BaseException:
            self.stop()
            raise
        value, error, is_spent = message
        if is_spent:
            self.stop()
            self.start()
        return value, error

    def stop(self) -> None:
        with self._lock:
            running, self._running = self._running, None
        if running is not None:
            process, connection, log = running
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(OSError), socket.fromfd(connection.fileno(), socket.AF_UNIX, 0) as same:
                same.shutdown(socket.SHUT_RDWR)  # wakes its user, even if a stray child holds the other end
            with self._in_use:
                process.communicate()
                connection.close()
                log.close()

    def close(self) -> None:
        self._closed = True
        self.stop()

    def _wait(self, process: subprocess.Popen[bytes], connection: Connection, step: Step) -> None:
        deadline = time.monotonic() + step.seconds
        while not connection.poll(0.1):
            if time.monotonic() > deadline:
                raise WorkerLost(f"it did not finish in {step.seconds:.3g} s", step)
            resident, shared = map(int, Path(f"/proc/{process.pid}/statm").read_text().split()[1:3])
            if (resident - shared) * _PAGE > self._memory_bytes:
                raise WorkerLost(f"it used more than {self._memory_bytes / 2**30:.1f} GiB of host memory", step)


class Pool:
    """Workers that are lent to one thread at a time. The last one used goes first, since its caches are warm."""

    def __init__(self, size: int, memory_bytes: int = _MEMORY_LIMIT) -> None:
        self.workers = [Worker(memory_bytes) for _ in range(size)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self.workers:
            self._idle.put(worker)

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Worker]:
        worker = self._idle.get()
        try:
            yield worker
        finally:
            self._idle.put(worker)

    def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        with self.borrow() as worker:
            return worker.run(function, *args, **kwargs)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()


class Loan(Pool):
    """One user's access to a pool that others use too. Closing it ends only the work that this user gave it."""

    def __init__(self, pool: Pool, size: int) -> None:
        """It counts on `size` of the workers, and may borrow any."""
        self.workers, self._pool = pool.workers[:size], pool
        self._busy, self._is_closed, self._lock = set[Worker](), False, threading.Lock()

    @contextlib.contextmanager
    def borrow(self) -> Iterator[Worker]:
        with self._pool.borrow() as worker:
            with self._lock:
                if self._is_closed:
                    raise RuntimeError("the worker is closed")
                self._busy.add(worker)
            try:
                yield worker
            finally:
                with self._lock:
                    self._busy.remove(worker)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._busy:
                worker.stop()


def _cause_of_death(process: subprocess.Popen[bytes], log: IO[bytes]) -> str:
    try:
        code = process.wait(5)
        cause = f"the host code crashed ({signal.Signals(-code).name})" if code < 0 else f"it called exit({code})"
        log.seek(max(0, log.seek(0, os.SEEK_END) - 300))
        last_words = log.read().decode(errors="replace").strip().splitlines()[-1:]
    except (subprocess.TimeoutExpired, ValueError):
        return "its process stopped answering"
    return ": ".join([cause, *last_words])

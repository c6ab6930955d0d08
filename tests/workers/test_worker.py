import contextlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

from optiml.core.errors import InputError
from optiml.workers.steps import Step
from optiml.workers.worker import Worker, WorkerLost
from optiml.workers.worker_state import announce


@pytest.fixture
def worker():
    made = Worker(memory_bytes=300 << 20)
    yield made
    made.close()


@pytest.mark.parametrize(
    ("misdeed", "seconds", "cause"),
    [
        (lambda: os.abort(), 60, "SIGABRT"),
        (lambda: os._exit(3), 60, r"exit\(3\)"),
        (lambda: time.sleep(600), 0.2, "did not finish"),
        (lambda: (b"x" * (400 << 20), time.sleep(600)), 60, "host memory"),
    ],
)
def test_a_crash_hang_or_leak_costs_one_request_and_names_its_step(worker, misdeed, seconds, cause):
    before = worker.run(os.getpid)
    with pytest.raises(WorkerLost, match=cause) as lost:
        worker.run(lambda: (announce(Step("candidate", "n=3", seconds)), misdeed()))
    assert lost.value.step.test == "n=3"
    assert worker.run(os.getpid) != before


def test_an_error_comes_back_and_the_worker_stays(worker):
    def complain():
        raise InputError("no")

    before = worker.run(os.getpid)
    with pytest.raises(InputError, match="no"):
        worker.run(complain)
    assert worker.run(os.getpid) == before


def test_keys_stay_out_of_the_workers_environment(worker, monkeypatch):
    for name in ("OPENAI_API_KEY", "HF_TOKEN", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "hush")
    monkeypatch.setenv("HTTPS_PROXY", "http://user:hush@localhost")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    environment = worker.run(lambda: dict(os.environ))
    assert "hush" not in str(environment)
    assert environment["CUDA_VISIBLE_DEVICES"] == "3"


WORKER = "from optiml.workers.worker import Worker; w = Worker(); print(w.run(os.getpid), flush=True)"
UNDER_A_TOOL = """
import subprocess, sys
from optiml.workers.worker import child_environment
hang = "from optiml.workers.parent_watch import *; end_with_parent(); print(os.getpid(), flush=True); time.sleep(60)"
command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, hang]
tool = subprocess.Popen(command, env=child_environment(), stdout=subprocess.PIPE, start_new_session=True)
print(int(tool.stdout.readline()), flush=True)
"""


@pytest.mark.parametrize("start", [WORKER, UNDER_A_TOOL], ids=["worker", "under a tool"])
def test_a_worker_dies_with_its_parent(start):
    code = f"import os\n{start}\nos.abort()"
    status = Path(f"/proc/{int(subprocess.run([sys.executable, '-c', code], stdout=subprocess.PIPE).stdout)}/status")

    def is_alive():
        return status.exists() and "zombie" not in status.read_text()

    deadline = time.monotonic() + 20
    while is_alive() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not is_alive()


def test_a_worker_that_is_closed_in_use_does_not_touch_the_next_ones_pipe(monkeypatch):
    """The system gives a closed pipe's number to the next, and a thread may be held up just before it reads."""
    held, go_on, read = threading.Event(), threading.Event(), Connection._recv

    def slow_read(handle, count):
        held.set()
        go_on.wait(0.5)
        numbers.append(os.fstat(handle).st_ino)
        return os.read(handle, count)

    first, numbers = Worker(), []
    own = os.fstat(first.start()[1].fileno()).st_ino
    monkeypatch.setattr(Connection, "_recv", lambda self, size: read(self, size, slow_read))
    with ThreadPoolExecutor(1) as thread, contextlib.closing(Worker()) as second:
        thread.submit(first.run, os.getpid)
        held.wait()
        first.close()
        second.start()
        go_on.set()
        time.sleep(0.05)
    assert set(numbers) == {own}

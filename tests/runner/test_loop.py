"""Interruptions and faults, on a search that needs no compiler."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from optiml.core import events
from optiml.core.events import Limits
from optiml.core.journal import Journal, read_journal
from optiml.runner.loop import drive
from optiml.search import fold
from tests.search.landscape import Landscape


def sit(folder, landscape, **limits):
    with Journal(folder) as journal:
        entries = [] if journal.entries else [(0.0, landscape.started()), (0.0, Limits(**limits))]
        for entry in entries:
            journal.append(*entry)
        search = fold.replay(journal.entries + entries)
        drive(search, journal, landscape, {"cpu": 2, "gpu": 1, "model": 2}, lambda: 0.0)
    return search


class Interrupted(Landscape):
    """Ctrl-C comes while the twentieth candidate is built and, if `again`, during the confirmation."""

    again = False

    def job(self, search, request):
        if (request.kind, request.node) == ("build", 20) or (request.kind == "confirm" and self.again):
            signal.raise_signal(signal.SIGINT)
        return threading.Event().wait if request.kind == "confirm" and self.again else super().job(search, request)


def test_ctrl_c_confirms_the_best_so_far(tmp_path):
    usual = signal.getsignal(signal.SIGINT)
    search = sit(tmp_path, Interrupted(0), candidates=500)
    assert (search.stop_reason, search.is_finished) == ("interrupted", True)
    assert search.winner is search.best is not search.root
    assert len(search.nodes) < 25
    assert signal.getsignal(signal.SIGINT) is usual


def test_a_second_ctrl_c_returns_at_once_and_the_confirmation_is_taken_up_later(tmp_path):
    landscape = Interrupted(0)
    landscape.again = True
    assert sit(tmp_path, landscape, candidates=500).winner is None
    assert sit(tmp_path, Landscape(0)).winner is not None


def test_a_reply_that_is_on_its_way_when_something_else_breaks_is_stored(tmp_path):
    broke = threading.Event()

    class Breaking(Landscape):
        def job(self, search, request):
            answer = self.answer(search, request)

            def work():
                if request.is_for_model:
                    broke.wait()
                    threading.Event().wait(0.2)
                elif request.kind == "build" and request.node:
                    broke.set()
                    raise RuntimeError("the compiler is gone")
                return answer

            return work

    with pytest.raises(RuntimeError, match="compiler is gone"):
        sit(tmp_path, Breaking(0), candidates=50, model="m", prompts=1)
    assert sum(isinstance(event, events.Proposed) and bool(event.reply) for _, event in read_journal(tmp_path)) == 1


def fill_the_disk(disk):
    """Runs where `disk` is a file system of 3 MB."""
    run, ballast, answered = disk / "run", disk / "ballast", []

    class Counting(Landscape):
        def job(self, search, request):
            answered.append(request.id)
            if request.id == 100:
                ballast.write_bytes(bytes(os.statvfs(disk).f_bavail * os.statvfs(disk).f_frsize))
            return super().job(search, request)

    with pytest.raises(OSError, match="No space left"):
        sit(run, Counting(0), candidates=60)
    assert not fold.replay(read_journal(run)).pending
    ballast.unlink()
    assert sit(run, Counting(0)).winner is not None
    assert len(answered) == len(set(answered)) > 200


def test_a_full_disk_loses_no_answer(tmp_path):
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=3m none "$0" && exec "$@"', tmp_path]
    if subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace, to make a small disk")
    code = f"from tests.runner.test_loop import *; fill_the_disk(Path({str(tmp_path)!r}))"
    subprocess.run([*mount, sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)

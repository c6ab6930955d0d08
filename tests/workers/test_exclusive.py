"""A GPU in exclusive-process mode. The tests change no setting: they only tell OptiML that the mode is on."""

import contextlib
import os
import threading
from dataclasses import replace
from pathlib import Path

import pytest

import optiml
from optiml.toolchain.cards import CARDS
from optiml.toolchain.driver import management
from optiml.workers import machine
from optiml.workers.detect import Place, present_gpus
from optiml.workers.exclusive import GpuPool, sole_process
from tests.test_asking import SOURCE


def test_a_worker_keeps_the_gpu_until_another_process_needs_it():
    place = Place(CARDS["T4"], 0, "made up", is_exclusive=True)
    with contextlib.closing(GpuPool(place)) as one, contextlib.closing(GpuPool(place)) as other:
        first = one.run(os.getpid)
        assert one.run(os.getpid) == first
        second = other.run(os.getpid)
        assert not Path(f"/proc/{first}").exists()
        with sole_process(place):
            assert not Path(f"/proc/{second}").exists()


@pytest.mark.gpu
def test_a_search_holds_the_gpu_in_one_process_at_a_time(monkeypatch):
    monkeypatch.setattr(machine, "_present", lambda pool: [replace(pool.run(present_gpus)[0], is_exclusive=True)])
    counts, done = [], threading.Event()

    def watch():
        with management() as nvml:
            while not done.wait(0.02):
                counts.append(len(nvml.nvmlDeviceGetComputeRunningProcesses(nvml.nvmlDeviceGetHandleByIndex(0))))

    with management() as nvml:
        if nvml.nvmlDeviceGetComputeRunningProcesses(nvml.nvmlDeviceGetHandleByIndex(0)):
            pytest.skip("other processes hold the GPU, so run this test alone")
    threading.Thread(target=watch).start()
    try:
        result = optiml.optimize(SOURCE, {"rows": 4096, "cols": 4096}, device="cuda", candidates=4)
    finally:
        done.set()
    assert (result.evidence, result.interval[0] > 1, max(counts)) == ("measured", True, 1)

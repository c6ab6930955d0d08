"""A launcher that copies its caller's buffers to the device and back."""

import contextlib
import ctypes
from pathlib import Path

import numpy as np

import optiml
from optiml.core.records import Program
from optiml.emulator import Machine, runtime_library
from optiml.toolchain.build import build, link
from optiml.toolchain.cards import card_named

SOURCE = (Path(optiml.__file__).parent.parent / "examples" / "programs" / "column_means.cu").read_text()


def test_the_rest_of_it_is_searched_as_a_launcher_and_the_winner_still_takes_host_memory():
    result = optiml.optimize(SOURCE, {"rows": 65536, "columns": 64}, device="cpu", candidates=1, learn=False)
    assert result.speedup > 5
    assert "+    if (is_on_device(h_table) && is_on_device(h_means)" in result.diff
    built, machine = build(Program({"k.cu": result.source}, "k.cu", "columnMeans"), "90a"), Machine(card_named("H100"))
    table, means = np.arange(35, dtype=np.float32).reshape(5, 7), np.zeros(7, np.float32)
    pointers = [ctypes.c_void_p(each.ctypes.data) for each in (table, means)]
    with contextlib.closing(machine.load(link(built, runtime_library()), built.ptx, built.resources)) as module:
        assert not machine.run(module, lambda: module.library.columnMeans(*pointers, 5, 7), []).fault
    np.testing.assert_allclose(means, table.mean(0))

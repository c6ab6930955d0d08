"""A launcher that copies its caller's buffers to the device and back."""

import contextlib
import ctypes
from pathlib import Path

import numpy as np

import optiml
from optiml.core.records import Program
from optiml.emulator import Machine, runtime_library
from optiml.inputs.application.program import whole_program
from optiml.inputs.application.staging import apart_from_copies
from optiml.inputs.problem import read_problem
from optiml.toolchain.build import build, link
from optiml.toolchain.cards import card_named

SOURCE = (Path(optiml.__file__).parent.parent / "examples" / "programs" / "column_means.cu").read_text()


def test_the_rest_of_it_is_a_launcher_and_it_still_takes_host_memory(tmp_path):
    given = read_problem(SOURCE, None, {}, 0, tmp_path)
    problem, (version,) = apart_from_copies(given, [(given.files, given.main)])
    assert (problem.given, problem.options.entry) == (given.given, "columnMeans_on_device")
    assert whole_program(problem) is None
    assert apart_from_copies(given, [version])[1] == [(problem.files, problem.main)]
    built, machine = build(Program(*version, "columnMeans"), "90a"), Machine(card_named("H100"))
    table, means = np.arange(35, dtype=np.float32).reshape(5, 7), np.zeros(7, np.float32)
    pointers = [ctypes.c_void_p(each.ctypes.data) for each in (table, means)]
    with contextlib.closing(machine.load(link(built, runtime_library()), built.ptx, built.resources)) as module:
        assert not machine.run(module, lambda: module.library.columnMeans(*pointers, 5, 7), []).fault
    np.testing.assert_allclose(means, table.mean(0))


def test_one_that_reads_host_memory_itself_stays_a_program(tmp_path):
    given = read_problem(SOURCE.replace("= 256;", "= h_table[0] ? 256 : 128;"), None, {}, 0, tmp_path)
    assert apart_from_copies(given)[0] is given

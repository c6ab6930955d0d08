"""Comparing two runs of a program, and the folder that it runs in."""

import itertools

import numpy as np
import pytest

from optiml.core.errors import InputError
from optiml.inputs.application.agreement import Buffers, output_difference
from optiml.inputs.application.record import Recording
from optiml.inputs.application.scratch import find_inputs
from optiml.source import read

VALUES = np.linspace(-1, 1, 1000, dtype=np.float32)
BUFFERS = Buffers(read("struct Cell { float mass; int owner; };"), {0: "x"}, "same", ())


@pytest.fixture
def run(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())

    def recording(values=VALUES, type="float*", output=""):
        folder = next(folders)
        folder.mkdir()
        values.tofile(folder / "final-0")
        (folder / "output").write_text(output)
        return Recording(folder, finals={0: type})

    return recording


def test_rounding_passes_and_one_wrong_or_lost_value_does_not(run):
    assert BUFFERS.difference(run(), run(VALUES * np.float32(1.00001)), run) == ("", [])
    for wrong in (0.0, np.nan):
        assert "`x` ends up different" in BUFFERS.difference(run(), run(np.float32([*VALUES[:-1], wrong])), run)[0]
    assert "another size" in BUFFERS.difference(run(), run(VALUES[:500]), run)[0]


def test_a_chaotic_buffer_is_named_and_not_held_against_the_edit(run):
    assert BUFFERS.difference(run(), run(VALUES * 2), lambda: run(-VALUES)) == ("", ["x"])


def test_an_integer_among_the_floats_of_a_struct_must_be_equal(run):
    cells = np.array([(1.5, 100_000)] * 9, "f4, i4")
    other = cells.copy()
    other["f1"][3] += 1
    assert "1 places" in BUFFERS.difference(run(cells, "Cell*"), run(other, "Cell*"), lambda: run(cells, "Cell*"))[0]


def test_printed_times_may_differ_and_words_may_not(run):
    before = run(output="took 12.5 ms\nPASSED\n")
    assert output_difference(before, run(output="took 1e-3 ms\nPASSED\n"), lambda: before) == ""
    assert output_difference(before, run(output="took 1 ms\nFAILED\n"), lambda: before) == 'it prints "FAILED"'


def test_a_program_gets_copies_of_its_files_and_cannot_reach_the_originals(tmp_path):
    home = tmp_path / "home" / "src"
    for name in ("table.bin", "frames/1.ppm", "../data/in.txt", "result.txt", "unrelated.txt", "typed.txt"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(name)
    source = read('#define TABLE "table.bin"\nvoid f() { sprintf(s, "frames/%d.ppm", 1); }')
    argv = ["64", "../data/in.txt", f"--out={home}/result.txt", "<", "typed.txt"]
    (program, size, data, out), stdin = find_inputs(source, "a.cu", argv, (), home).lay_out(tmp_path / "run")
    assert (program, size, stdin) == ("a", "64", home / "typed.txt")
    for name in ("table.bin", "frames/1.ppm", data):
        assert (tmp_path / "run" / name).read_text() == name
    (tmp_path / "run" / out.removeprefix("--out=")).write_text("new")
    assert (home / "result.txt").read_text() == "result.txt"
    assert not (tmp_path / "run" / "unrelated.txt").exists()


def test_a_missing_input_is_named(tmp_path):
    with pytest.raises(InputError, match=r"`gone\.bin`, for inputs="):
        find_inputs(read(""), "a.cu", (), ["gone.bin"], tmp_path)

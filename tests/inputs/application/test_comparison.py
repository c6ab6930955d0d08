"""Comparing two runs of an application."""

import itertools

import numpy as np
import pytest

from optiml.core.signature import Lane
from optiml.inputs.application.comparison import Region, buffer_difference, output_difference
from optiml.workers.capture.records import Observation

VALUES = np.linspace(-1, 1, 1000, dtype=np.float32)
FLOATS = Region("x", 0, 0, VALUES.nbytes, 4, (Lane("float32", 0, 1),), True)


@pytest.fixture
def run(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())

    def observed(values=VALUES, output=""):
        seen = Observation(next(folders), 0, output, finals={0})
        seen.folder.mkdir()
        values.tofile(seen.final(0))
        return seen

    return observed


def difference(*runs, region=FLOATS):
    return buffer_difference([region], "same", *runs)


def test_rounding_passes_and_one_wrong_or_lost_value_does_not(run):
    assert difference(run(), run(VALUES * np.float32(1.00001)), run) == ("", [])
    for wrong in (0.0, np.nan):
        assert "`x` ends up different" in difference(run(), run(np.float32([*VALUES[:-1], wrong])), run)[0]
    assert "another size" in difference(run(), Observation(run().folder), run)[0]


def test_a_chaotic_buffer_is_named_and_not_held_against_the_edit(run):
    assert difference(run(), run(VALUES * 2), lambda: run(-VALUES)) == ("", ["x"])


def test_an_integer_among_the_floats_of_a_struct_must_be_equal(run):
    cells = np.array([(1.5, 100_000)] * 9, "f4, i4")
    other, region = cells.copy(), Region("x", 0, 0, 72, 8, (Lane("float32", 0, 1), Lane("int32", 4, 1)), True)
    other["f1"][3] += 1
    assert "1 places" in difference(run(cells), run(other), lambda: run(cells), region=region)[0]


def test_printed_times_may_differ_and_words_may_not(run):
    before = run(output="took 12.5 ms\nPASSED\n")
    assert output_difference(before, run(output="took 1e-3 ms\nPASSED\n"), lambda: before) == ""
    assert output_difference(before, run(output="took 1 ms\nFAILED\n"), lambda: before) == 'it prints "FAILED"'

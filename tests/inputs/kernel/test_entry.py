"""The entry point and its parameters."""

import pytest

from optiml import InputError
from optiml.core.options import read_options
from optiml.core.records import Program
from optiml.inputs.kernel.entry import find_entry
from optiml.inputs.kernel.subject import parameter_of
from optiml.source.clang import layouts


def parameter(spelling):
    text = "struct constraint { float member; };\ntemplate <class T> struct Box { T member; };"
    return parameter_of("p", *layouts({"a.cu": text}, "a.cu", (), "90a", [spelling]))


@pytest.mark.parametrize(
    ("spelling", "is_const"),
    [
        ("constraint*", False),
        ("Box<float const>*", False),
        ("Box<float> const*", True),
        ("float const (*) [3]", True),
        ("constraint const&", True),
    ],
)
def test_only_the_qualifier_makes_a_parameter_const(spelling, is_const):
    assert parameter(spelling).const == is_const


def test_a_reference_that_the_entry_may_write_is_refused_whatever_its_type_is_called():
    with pytest.raises(InputError, match="may write"):
        parameter("constraint&")


def test_a_bare_kernel_may_leave_a_parameter_without_a_name():
    text = "__global__ void k(float* x, int, int n) { x[blockIdx.x] = n; }"
    entry = find_entry(Program({"a.cu": text}, "a.cu", ""), text, read_options({"grid": "n", "block": 1}), {})
    assert "launch_k(float* x, int unnamed1, int n," in entry.program.source
    assert ">>>(x, unnamed1, n);" in entry.program.source

from optiml.verify.sizes import resized
from tests.support import SUITE, examiner_for


def test_no_test_has_a_size_that_its_parameter_cannot_hold():
    """As an int, 2^31 is negative: the call does nothing, in buffers that no card has room for."""
    task = examiner_for((SUITE / "relu.cu").read_text()).exam.task
    (size,) = task.shapes.sizes
    assert resized(task, {size: 2**31 - 1}).scalars[size] == 2**31 - 1
    assert resized(task, {size: 2**31}) is None

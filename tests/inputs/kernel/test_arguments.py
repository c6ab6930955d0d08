import numpy as np
import pytest

from optiml import InputError
from optiml.core.signature import Element, Parameter
from optiml.core.workload import Pointer
from optiml.inputs.kernel.arguments import given_workload

SIGNATURE = (
    Parameter("x", "pointer", Element.of("float32")),
    Parameter("y", "pointer", Element.of("float32")),
    Parameter("z", "pointer", Element.of("float32", 2)),
    Parameter("n", "scalar", Element.of("int32")),
)
DATA = np.arange(64, dtype=np.float32)


def stored(workload, name):
    return np.load(workload.allocation(name).contents.path).view(np.float32).tolist()


def test_views_of_one_array_share_an_allocation(tmp_path):
    workload = given_workload({"x": DATA[1:40], "y": DATA[8:], "z": None, "n": 1e3}, SIGNATURE, tmp_path)
    assert workload.arguments == {"x": Pointer("x"), "y": Pointer("x", 28), "z": None, "n": 1000}
    assert stored(workload, "x") == DATA[1:].tolist()
    assert workload.allocation("x").skew == 4


def test_a_strided_view_keeps_its_layout_and_complex_numbers_are_pairs(tmp_path):
    workload = given_workload({"x": DATA.reshape(8, 8)[:2, :3], "z": np.complex64([1 + 2j])}, SIGNATURE, tmp_path)
    assert stored(workload, "x") == DATA[:11].tolist()
    assert (stored(workload, "z"), workload.allocation("z").count) == ([1, 2], 1)


@pytest.mark.gpu
def test_tensors_are_read_like_arrays(tmp_path):
    torch = pytest.importorskip("torch")
    tensor = torch.arange(64.0, device="cuda", requires_grad=True)
    workload = given_workload({"x": tensor, "y": tensor[8:], "n": torch.tensor(3)}, SIGNATURE, tmp_path)
    assert workload.arguments == {"x": Pointer("x"), "y": Pointer("x", 32), "n": 3}
    assert stored(workload, "x") == DATA.tolist()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"N": 3}, "Did you mean `n`"),
        ({"x": DATA.astype(float)}, "points to float32, but the array is float64"),
        ({"x": 3}, "Give a numpy array"),
        ({"x": DATA[::-1]}, "reversed"),
        ({"z": DATA[:3]}, "not a whole number of float32x2"),
        ({"n": DATA}, "give a number"),
        ({"n": 2.5}, "not a whole number"),
        ({"n": 1 << 31}, "2147483647"),
    ],
)
def test_a_bad_argument_is_named(tmp_path, args, message):
    with pytest.raises(InputError, match=message):
        given_workload(args, SIGNATURE, tmp_path)

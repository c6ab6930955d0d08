import ast
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

from optiml.core.errors import InputError
from optiml.inputs.pytorch import kernelbench
from optiml.inputs.pytorch.kernelbench.answer import model_new
from optiml.inputs.pytorch.kernelbench.timing import largest_error

torch = pytest.importorskip("torch")

EXAMPLES = Path(__file__).parents[3] / "examples" / "pytorch"
POOLED = """
import torch
import torch.nn as nn

class Model(nn.Module):
    def __init__(self, channels, kernel_size):
        super(Model, self).__init__()
        self.layers = nn.Sequential(nn.Conv1d(channels, 6, kernel_size, stride=2), nn.Dropout(0.5))

    def forward(self, x, scale):
        y = self.layers(x) * scale
        return y, y.argmax(1)

input_shape = (32, 1 << 9)
channels, kernel_size = 24, 5

def get_inputs():
    return [torch.rand(input_shape[0], channels, input_shape[1], device='cuda'), 1.5]

def get_init_inputs():
    return [channels, kernel_size]
"""


def test_the_example_answer_has_the_signature_of_its_problem():
    bench = kernelbench.read_problem(EXAMPLES / "gated_norm_problem.py")
    assert bench.args == {"batch_size": 8192, "features": 2048}
    assert bench.signature in " ".join((EXAMPLES / "gated_norm.cu").read_text().split())


def test_shapes_follow_the_constants_and_the_model_is_the_oracle_at_any_size():
    bench = kernelbench.read_problem(POOLED)
    assert bench.task["extents"]["out0"] == "input_shape_0 * 6 * ((input_shape_1 - 3) // 2)"
    assert "input_shape_1 >= 5" in bench.task["assume"]
    assert "eval mode" in bench.description

    x, weight, bias = (np.random.default_rng(0).normal(size=shape) for shape in [(2, 3, 9), (6, 3, 5), (6,)])
    arrays = {"x": x.ravel(), "layers_0_weight": weight.ravel(), "layers_0_bias": bias}
    reference = cloudpickle.loads(cloudpickle.dumps(bench.reference))
    found = reference(**arrays, scale=2.0, input_shape_0=2, input_shape_1=9, channels=3)
    windows = np.lib.stride_tricks.sliding_window_view(x, 5, axis=2)[:, :, ::2]
    wanted = 2 * (np.einsum("bclk,ock->bol", windows, weight) + bias[:, None])
    np.testing.assert_allclose(found["out0"], wanted, rtol=1e-12)
    np.testing.assert_array_equal(found["out1"], wanted.argmax(1))


def test_the_answer_holds_the_kernels_to_the_letter_and_checks_its_inputs(monkeypatch):
    bench, kernels = kernelbench.read_problem(POOLED), '// """ and \\n stay as they are'
    text = model_new(bench, kernels, [], bench.task["assume"])
    monkeypatch.setattr("torch.utils.cpp_extension.load_inline", lambda **given: given)  # building takes a minute
    scope = {}
    exec(compile(ast.parse(text), "model_new.py", "exec"), scope)
    assert kernels in scope["extension"]["cuda_sources"]
    model = scope["ModelNew"](*scope["get_init_inputs"]())
    assert model.state_dict().keys() == scope["Model"](24, 5).state_dict().keys()
    with pytest.raises(ValueError, match="input_shape_1 >= 5"):
        model(torch.zeros(1, 24, 4), 1.0)
    with pytest.raises(ValueError, match="x must be a CUDA tensor"):
        model(torch.zeros(1, 24, 9), 1.0)


def test_the_answer_checks_each_precondition_as_it_was_tested():
    conditions = ("channels >= 1", "channels%2==0&&channels/2 >= 1", "scale / 2 > 0")
    tree = ast.parse(model_new(kernelbench.read_problem(POOLED), "", [], conditions))
    forward = tree.body[-1].body[-1]
    tests = [ast.unparse(each.test.operand) for each in forward.body if isinstance(each, ast.If)]
    assert tests == ["channels % 2 == 0 and channels // 2 >= 1", "scale / 2 > 0"]


def test_a_nan_in_any_output_counts_against_the_answer():
    ones = torch.ones(3)
    assert largest_error((ones, ones * 1.5), (ones, ones)) == 0.5
    assert np.isnan(largest_error((ones, ones * np.nan), (ones, ones)))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("def get_inputs", "def inputs", "must define"),
        ("channels, input", "7, input", "does not run"),
        ("1.5]", "1.5", "not valid Python"),
    ],
)
def test_a_broken_problem_file_is_named_as_such(old, new, complaint):
    with pytest.raises(InputError, match=complaint):
        kernelbench.read_problem(POOLED.replace(old, new))

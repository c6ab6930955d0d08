import pytest

import optiml

PROBLEM = "import torch\nclass Model(torch.nn.Module): ...\ndef get_inputs(): ...\n"


@pytest.mark.parametrize(
    ("text", "command"),
    [
        (PROBLEM, "optiml generate ops.py --model"),
        ("from numba import cuda\n", "Numba.*optiml generate"),
    ],
)
def test_a_file_that_is_not_cuda_is_told_what_to_run(text, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ops.py").write_text(text)
    with pytest.raises(optiml.InputError, match=command):
        optiml.optimize("ops.py")

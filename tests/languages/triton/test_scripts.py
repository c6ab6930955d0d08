"""A Python script as an application."""

import shutil
import sys
from pathlib import Path

import pytest

import optiml
from optiml.core.application import Project
from optiml.core.options import Options
from optiml.runner.application.judge import Judge
from optiml.runner.application.script import open_script
from optiml.runner.application.script_targets import capture_script
from optiml.runner.stored import Call
from optiml.workers.machine import place_for
from tests.support import problem_of

EXAMPLE, KERNELS = Path(__file__).parents[3] / "examples/triton", Path(__file__).with_name("kernels.py")
TRAINING = """
import torch
from nets.ops import Square, gate_kernel

x = torch.randn(32, 64, device="cuda", requires_grad=True)
for _ in range(3):
    Square.apply(x).sum().backward()
gate_kernel[(1,)](x, None, torch.empty_like(x), 8, 2, False, 8)
torch.save(x, "checkpoint.pt")
"""


def test_a_script_gets_a_patch_for_its_kernels(device, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "app", ignore=shutil.ignore_patterns("__pycache__"))
    run = f"{sys.executable} train.py {32 if device == 'cpu' else 8192}"
    result = optiml.optimize(folder, run=run, candidates=1 if device == "cpu" else 4, device=device)
    row = result.kernels.set_index("kernel").loc["rms_norm_kernel"]
    assert (row.file, row.launches, row.is_patched, row.speedup > 1.05) == ("layers.py", 3, True, True), row.reason
    assert result.diff.startswith("--- a/layers.py")
    assert any("(1) agree with the original's" in each for each in result.assumptions)
    assert sorted(each.name for each in folder.iterdir()) == ["layers.py", "train.py"]


def test_an_autograd_function_is_one_target_and_a_wrong_patch_of_it_shows_in_the_run(device, tmp_path):
    folder, text = tmp_path / "app", KERNELS.read_text().partition("\nprint(")[0]
    (folder / "nets").mkdir(parents=True)
    (folder / "nets/ops.py").write_text(text)
    (folder / "train.py").write_text(TRAINING)
    with open_script(Project(str(folder), "", (f"{sys.executable} train.py",)), place_for(device, None)) as baseline:
        captured, calls = capture_script(baseline, Call(problem_of(""), device), tmp_path / "run")
        problem = calls["Square"].problem
        assert (problem.main, problem.options.entry) == ("nets/ops.py", "Square.backward")
        assert problem.workloads == [{"x": "randn(32, 64, dtype=float32)"}]
        assert [set(each.kernels) for each in captured.targets] == [{"square_kernel", "square_backward_kernel"}]
        assert "no function" in captured.kernels["gate_kernel"].reason
        wrong = text.replace("2 * tl.load(x + at", "2.1 * tl.load(x + at").replace("square_kernel", "new_kernel")
        baseline.workspace.build({"nets/ops.py": wrong})
        judge = Judge(baseline, Options())
        patched = judge.run(0, baseline.plan_beside(0))
        assert patched.totals.keys() == baseline.totals.keys()
        assert "`Square.backward: result` ends up different" in judge.verdict(0, patched).reason
    assert not (folder / "checkpoint.pt").exists()


def test_a_folder_without_python_still_needs_its_build(tmp_path):
    with pytest.raises(optiml.InputError, match="say how it is built"):
        optiml.optimize(tmp_path, run="./solver")

"""The library as users call it."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import optiml
from optiml.core.journal import FILE
from tests.llm.server import serve
from tests.support import SUITE

REPLIES = Path(__file__).parent / "replies"
STRIDED = """__global__ void scale(const float* x, float* y, float by, int rows, int cols) {
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    int c = blockIdx.y * blockDim.y + threadIdx.y;
    if (r < rows && c < cols) y[r * cols + c] = by * x[r * cols + c];
}
"""


def test_a_bare_kernel_comes_back_faster_and_its_run_loads_and_resumes(device, tmp_path):
    source, run = tmp_path / "scale.cu", tmp_path / "run"
    source.write_text(STRIDED)
    options = {"device": device, "run_dir": run, "grid": ("(rows + 255) / 256", "cols"), "block": 256}
    workloads = [{"rows": 4096, "cols": 4096}, {"rows": 8192, "cols": 1000}]
    result = optiml.optimize(source, workloads, candidates=2, **options)

    assert result.evidence == {"cpu": "predicted", "cuda": "measured"}[device]
    assert result.evidence in repr(result)
    assert 1.5 < result.interval[0] < result.speedup < result.interval[1]
    assert result.speedup == pytest.approx(np.sqrt(np.prod([each.speedup for each in result.workloads])))
    assert (result.stop_reason, len(result.trials), result.tree.number_of_edges()) == ("candidates", 3, 2)
    assert result.trials.winner.sum() == 1
    assert source.read_text() == STRIDED
    subprocess.run(["git", "apply", "-"], input=result.diff, text=True, cwd=tmp_path, check=True)
    assert source.read_text() == result.source == (run / "best.cu").read_text()

    loaded = optiml.load(shutil.copytree(run, tmp_path / "moved"))
    assert (loaded.source, loaded.interval, loaded.assumptions) == (result.source, result.interval, result.assumptions)
    with pytest.raises(optiml.InputError, match="another source"):
        optiml.optimize(STRIDED.replace("by *", "by +"), workloads, candidates=2, **options)
    source.write_text(STRIDED)
    before = (run / FILE).read_bytes()
    longer = optiml.optimize(source, workloads, candidates=3, **options)
    assert (run / FILE).read_bytes().startswith(before)
    assert list(longer.trials.source_hash[:3]) == list(result.trials.source_hash)
    assert len(longer.trials) == 4


def test_a_models_broken_edit_is_repaired_and_wins(device, tmp_path):
    replies = [(REPLIES / f"softmax_{name}.md").read_text() for name in ("broken", "repair")]
    args = {"rows": 16384, "cols": 4096}
    with serve(replies) as server:
        result = optiml.optimize(SUITE / "softmax.cu", args, model="replayed", device=device, candidates=2)
    assert list(result.trials.status) == ["valid", "failed", "valid"]
    assert list(result.trials.winner) == [False, False, True]
    assert "across_block<false>(total);\n#pragma" in result.source
    assert result.interval[0] > 5
    first, second = (str(request) for request in server.requests)
    assert "softmax_rows" in first
    assert "coalesced" in first
    assert "but the original gives" in second


def test_with_nothing_better_the_original_comes_back(device):
    with serve(["I cannot help with that."] * 2):
        options = {"model": "replayed", "rewrites": False, "candidates": 2, "device": device}
        result = optiml.optimize(STRIDED, {"rows": 512, "cols": 512}, **options)
    assert (result.source, result.diff, result.speedup, result.edits) == (STRIDED, "", 1.0, [])
    assert list(result.trials.status) == ["valid", "failed", "failed"]


def test_an_edit_that_breaks_another_launcher_fails():
    kernel = "__global__ void k(float* x, int n) { int i = blockIdx.x * BLOCK + threadIdx.x; if (i < n) x[i] += 1; }\n"
    launchers = "void a(float* x, int n) { k<<<(n + BLOCK - 1) / BLOCK, BLOCK>>>(x, n); }\n"
    launchers += "void b(float* x, int n) { k<<<(n + 63) / 64, 64>>>(x, n); }\n"
    original, candidate = (f"#define BLOCK {block}\n{kernel}{launchers}" for block in (64, 128))
    verdict = optiml.check(original, candidate, {"n": 1000}, entry="a", device="cpu")
    assert verdict.status == "failed"
    assert verdict.reason.startswith("it also changes `b`")


def test_what_the_emulator_cannot_run_is_unsupported():
    candidate = STRIDED.replace("int r =", 'asm volatile("{ .reg .u32 t; vadd.u32.u32.u32 t, t, t; }"); int r =')
    verdict = optiml.check(STRIDED, candidate, {"rows": 512, "cols": 512}, device="cpu")
    assert verdict.status == "unsupported"
    assert "vadd" in verdict.reason


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("int main() { return 0; }", {}, "no `__global__` kernel"),
        ("missing.cu", {}, r"Cannot read \S*missing.cu"),
        (STRIDED.replace("by * x", "bye * x"), {}, r'(?s)does not compile.*kernel.cu\(4\).*"bye"'),
        (STRIDED + STRIDED.replace("scale", "other"), {}, "scale, other. Choose one with entry="),
        (STRIDED, {"entry": "scael"}, "Did you mean `scale`"),
        (STRIDED, {"args": {"row": 3}}, "Did you mean `rows`"),
        (STRIDED, {"args": {"x": np.ones(4, "f")}}, "Give `rows` and `cols`"),
        (STRIDED, {"args": {"x": np.ones(4, "f"), "rows": 4096, "cols": 4096}}, "`x` has 4 elements.*16777216"),
        (STRIDED, {"args": {"rows": 7}, "assume": "rows % 2 == 0"}, "do not satisfy"),
        (STRIDED, {"precison": "fast"}, "Did you mean `precision`"),
        (STRIDED, {"allow": ["speed"]}, "alignment, aliasing, determinism, capture"),
        (STRIDED, {"candidates": -1}, "no limit"),
        (STRIDED, {"device": "tpu"}, "'auto', 'cpu', 'cuda'"),
        (STRIDED, {"model": ["m", "ask"]}, "cannot share"),
        (STRIDED, {"model": "m", "max_tokens": 0.5}, "whole number"),
        (STRIDED, {"model": "m", "request_fields": {"n": 4}}, "may not set 'n'"),
    ],
)
def test_bad_input_is_named_before_any_run_is_made(tmp_path, source, options, message):
    with pytest.raises(optiml.InputError, match=message):
        optiml.optimize(source, **{"device": "cpu", "run_dir": tmp_path / "run", **options})
    assert not (tmp_path / "run").exists()


def test_an_original_that_faults_at_the_timed_size_is_bad_input(device):
    source = STRIDED.replace("y[r * cols + c]", "y[(r * cols + c) * (rows > 3000 ? 1ll << 28 : 1)]")
    with pytest.raises(optiml.InputError, match="The original itself fails"):
        optiml.optimize(source, {"rows": 4096, "cols": 4096}, extents=dict.fromkeys("xy", "rows * cols"), device=device)


def test_importing_loads_nothing_heavy():
    code = (
        "import optiml, sys; optiml.optimize; print(*{'openai', 'pandas', "
        "'torch', 'ncu_report', 'networkx'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_a_search_that_preparation_leaves_no_time_for_says_so():
    launch = {"grid": ("(rows + 255) / 256", "cols"), "block": 256}
    result = optiml.optimize(STRIDED, {"rows": 4096, "cols": 4096}, device="cpu", seconds=0, **launch)
    assert (result.speedup, result.stop_reason) == (1, "seconds")
    assert "Raise seconds=" in result.no_gain

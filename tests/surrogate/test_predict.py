import json
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

import optiml
from optiml.cli import app

SOURCE = """
__global__ void add(const float* a, float* b, int rows, int cols) {
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 8 + threadIdx.y;
    if (x < rows && y < cols) { BODY }
}
extern "C" void solve(const float* a, float* b, int rows, int cols) {
    add<<<dim3((rows + 31) / 32, (cols + 7) / 8), dim3(32, 8)>>>(a, b, rows, cols);
}
"""
STRIDED = SOURCE.replace("BODY", "b[x * cols + y] = a[x * cols + y] + 1;")
COALESCED = SOURCE.replace("BODY", "b[y * rows + x] = a[y * rows + x] + 1;")
UNTRACEABLE = SOURCE.replace(
    "BODY", 'asm volatile("vadd.u32.u32.u32 %0, %0, 0;" : "+r"(x)); b[y * rows + x] = a[y * rows + x];'
)
ARGS = {"rows": 4096, "cols": 4096}


def test_each_candidate_gets_an_interval_and_a_limiter(tmp_path):
    paths = [tmp_path / f"{index}.cu" for index in range(4)]
    for path, text in zip(paths, (STRIDED, COALESCED, STRIDED, UNTRACEABLE), strict=True):
        path.write_text(text)
    options = ["--arg", "rows=4096", "--arg", "cols=4096", "--gpu", "H100", "--json"]
    ran = CliRunner().invoke(app, ["predict", *map(str, paths), *options])
    faster, same, unknown = (SimpleNamespace(**row) for row in json.loads(ran.stdout)["predictions"])
    assert ran.exit_code == 0
    assert 1.5 < faster.low < faster.speedup < faster.high < 2 * faster.speedup
    assert faster.milliseconds > 2 * 4 * 4096**2 / 3352e6 / 1.3  # about the time that DRAM needs
    assert any("not been calibrated on the H100" in note for note in faster.notes)
    assert (same.speedup, same.low, same.high, same.limiter) == (1, 1, 1, "uncoalesced")
    assert unknown.high > 100 * unknown.low and unknown.limiter is None
    assert unknown.confidence < 0.3 < faster.confidence < 1
    assert "could not run" in unknown.notes[0]


def test_a_candidate_that_does_not_compile_is_named():
    with pytest.raises(optiml.InputError, match=r"Candidate 1 of 1 .* does not compile"):
        optiml.predict(STRIDED, SOURCE, ARGS, gpu="H200")


def test_candidates_must_be_sources():
    with pytest.raises(optiml.InputError, match="list of sources or paths, not NoneType"):
        optiml.predict(STRIDED, None)

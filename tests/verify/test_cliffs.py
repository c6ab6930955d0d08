import pytest

import optiml
from optiml.verify.cliffs import cliff
from tests.llm.server import serve

SOURCE = """__global__ void k(const float* x, float* y, int n) {
    for (int i = blockIdx.x; i < n; i += gridDim.x) if (threadIdx.x == 0) y[i] = 2 * x[i];
}
void run(const float* x, float* y, int n) { k<<<4096, 32>>>(x, y, n); }
"""
FAST_AT_MULTIPLES = SOURCE.replace(
    "void run(const float* x, float* y, int n) { k",
    """__global__ void whole(const float* x, float* y) { int i = blockIdx.x * 256 + threadIdx.x; y[i] = 2 * x[i]; }
void run(const float* x, float* y, int n) { if (n > 0 && n % 256 == 0) whole<<<n / 256, 256>>>(x, y); else k""",
)


def test_a_cliff_is_a_fall_from_the_usual_time_or_below_the_original():
    assert cliff("ties", 10, 1.4, 1) == []
    assert "still 5x faster than the original" in cliff("ties", 10, 2, 1)[0]
    assert "2x slower than the original" in cliff("n=8", 0.1, 0.2, 1)[0]


@pytest.mark.gpu
def test_a_winner_that_is_fast_only_at_round_sizes_is_reported():
    with serve([f"```cuda\n{FAST_AT_MULTIPLES}```"]):
        result = optiml.optimize(SOURCE, {"n": 1 << 22}, model="m", rewrites=False, candidates=1, device="cuda")
    (note,) = (note for note in result.assumptions if note.startswith("Cliff"))
    assert result.speedup > 3
    assert "n=4194303" in note

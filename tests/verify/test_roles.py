"""Which buffers may be filled with poison before a call."""

import numpy as np

import optiml

SOURCE = """
struct Ball { float x, push; };
__global__ void step(Ball* balls, float* sums, float* copies, const float* x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < 1 || i >= n) return;
    balls[i].push = balls[i].x > 90 ? 1 : 2;
    sums[i] += x[i];
    copies[i] = x[i];
}
extern "C" void solve(Ball* balls, float* sums, float* copies, const float* x, int n) {
    step<<<(n + 63) / 64, 64>>>(balls, sums, copies, x, n);
}
"""


def test_only_a_buffer_whose_old_contents_do_not_matter_is_an_output():
    """The buffers are far longer than what the call touches, as an application's are in a small test."""
    long = {name: np.ones(1 << 20, np.float32) for name in ("balls", "sums", "copies")}
    verdict = optiml.check(SOURCE, SOURCE, {**long, "x": np.full(1 << 20, 3, np.float32), "n": 4}, device="cpu")
    assert any("outputs: copies; updated in place: balls, sums." in note for note in verdict.notes), verdict

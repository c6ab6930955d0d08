"""A race that only the timed size brings about is found, though the outputs are right and no branch leads to it."""

from tests.support import examiner_for, verdict_on

ORIGINAL = """
__global__ void mirrored_sums(const float* x, float* y, int cols) {
    float sum = 0;
    for (int start = 0; start < cols; start += 64) {
        int at = start + 63 - threadIdx.x;
        sum += at < cols ? x[(size_t)blockIdx.x * cols + at] : 0;
    }
    y[blockIdx.x * 64 + threadIdx.x] = sum;
}
void run(const float* x, float* y, int rows, int cols) { mirrored_sums<<<rows, 64>>>(x, y, cols); }
"""


def test_a_race_that_only_the_timed_size_brings_about_fails():
    # The trips alternate between two slots, but trip 1001 stores where trip 1000 has just read.
    staged = """
        __shared__ float slots[2][64];
        int at = start + threadIdx.x, slot = start / 64 % 1001 % 2;
        slots[slot][threadIdx.x] = at < cols ? x[(size_t)blockIdx.x * cols + at] : 0;
        __syncthreads();
        sum += slots[slot][63 - threadIdx.x];
    """
    body = ORIGINAL[ORIGINAL.index("int at =") : ORIGINAL.index("    }\n    y[")]
    verdict = verdict_on(examiner_for(ORIGINAL, {"rows": 1024, "cols": 1 << 16}, "cpu"), ORIGINAL.replace(body, staged))
    assert verdict.status == "failed"
    assert "No __syncthreads()" in verdict.reason
    assert "cols=65536" in verdict.reason

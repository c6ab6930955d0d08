import numpy as np
import pytest

from optiml import InputError, UnsupportedError
from tests.support import examiner_for, verdict_on

ORIGINAL = """
#include <cuda_fp16.h>
__global__ void total(const float* x, float* sums, float* work, int rows, int cols) {
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r >= rows) return;
    float s = 0;
    for (int c = 0; c < cols; c++) s += x[r * cols + c];
    work[r] = s;
    sums[r] = s;
}
void run(const float* x, float* sums, float* work, int rows, int cols) {
    total<<<(rows + 63) / 64, 64>>>(x, sums, work, rows, cols);
}
"""
BACKWARDS = ORIGINAL.replace("x[r * cols + c]", "x[r * cols + cols - 1 - c]")
TF32 = ORIGINAL.replace("x[r * cols + c]", "__int_as_float(__float_as_int(x[r * cols + c]) + 0x1000 & ~0x1fff)")
PAIRS = ORIGINAL.replace("c++) s += x[r * cols + c]", "c += 2) s += x[r * cols + c] + x[r * cols + c + 1]")
NO_WORK = ORIGINAL.replace("work[r] = s;", "")
SIZES = {"rows": 40, "cols": 48}


def status(candidate, device="cpu", **task):
    return verdict_on(examiner_for(ORIGINAL, SIZES, device, **task), candidate).status


def test_another_order_of_summation_passes_unless_the_bits_must_be_the_same(device):
    assert (status(BACKWARDS, device), status(BACKWARDS, device, precision="exact")) == ("passed", "failed")


def test_ten_bits_pass_only_when_fast(device):
    assert (status(TF32, device), status(TF32, device, precision="fast")) == ("failed", "passed")


def test_assume_bounds_the_tests_and_scratch_is_not_compared():
    task = {"assume": "cols % 2 == 0", "scratch": "work"}
    assert (status(PAIRS), status(PAIRS, **task)) == ("failed", "passed")
    assert (status(NO_WORK), status(NO_WORK, **task)) == ("failed", "passed")


def test_compare_replaces_the_tolerance_of_one_output(device):
    compare = {"sums": (0.01, 1.0), "work": lambda original, candidate: np.allclose(original, candidate, 0.01, 2.0)}
    assert (
        status(TF32, device, compare=compare, tests=lambda random: {"x": random.random(40 * 48, "f") * 9}) == "passed"
    )


def test_a_comparison_that_accepts_anything_is_found_out():
    with pytest.raises(UnsupportedError, match="cannot tell right from wrong"):
        examiner_for(ORIGINAL, SIZES, compare={"sums": 1e30, "work": 1e30})


def test_the_users_own_tests_are_run():
    rare = ORIGINAL.replace("sums[r] = s;", "sums[r] = cols && x[0] * x[0] == 1764 ? 0 : s;")
    own = {"x": np.full(6, 42, np.float32), "rows": 2, "cols": 3}
    assert (status(rare), status(rare, tests=[own])) == ("passed", "failed")


def test_a_reference_is_the_oracle_and_must_agree_with_the_original(device):
    def sums(x, rows, cols, **_):
        x.max()  # which, like much of numpy, raises on an empty array
        return {"sums": x.reshape(rows, cols).sum(1)}

    verdict = verdict_on(examiner_for(ORIGINAL, SIZES, device, reference=sums), BACKWARDS)
    assert (verdict.status, status(TF32, device, reference=sums)) == ("passed", "failed")
    with pytest.raises(InputError, match="reference= and the original differ in `sums`"):
        examiner_for(
            ORIGINAL, SIZES, device, reference=lambda x, rows, cols, **_: {"sums": x.reshape(rows, cols).max(1)}
        )

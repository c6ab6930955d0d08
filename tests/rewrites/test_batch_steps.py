"""Networks that take a launch for each step."""

import numpy as np
import pytest

from tests.rewrites.reduction.running import assert_agree, normal
from tests.rewrites.support import declined, rewritten

SIZES = {"n": 1 << 20}
NETWORK = """
__global__ void exchange(float* keys, int* places, int n, int mask) {
    const unsigned i = threadIdx.x + blockDim.x * blockIdx.x;
    if (i >= n) return;
    const unsigned other = i ^ mask;
    if (other > i && other < n && keys[i] > keys[other]) {
        float key = keys[i]; keys[i] = keys[other]; keys[other] = key;
        int place = places[i]; places[i] = places[other]; places[other] = place;
    }
}

extern "C" void solve(float* keys, int* places, int n) {
    for (int run = 2; run / 2 < n; run *= 2) {
        exchange<<<(n + 63) / 64, 64>>>(keys, places, n, run - 1);
        for (int gap = run / 4; gap > 0; gap /= 2) {
            exchange<<<(n + 63) / 64, 64>>>(keys, places, n, gap);
            cudaDeviceSynchronize();
        }
    }
}
"""


def test_a_sort_of_any_length_keeps_its_order_of_ties_across_tiles():
    new = rewritten(NETWORK, "batch_steps", SIZES, {"bits": 7, "threads": 64})
    assert "queue.flush();\n    cudaDeviceSynchronize();" in new
    assert_agree(NETWORK, new, *([np.round(4 * normal(n)), np.arange(n, dtype=np.int32), n] for n in (1, 100, 1100)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("i ^ mask", "i + mask"),
        ("float key = keys[i];", "float key = keys[i / 2];"),
        ("i ^ mask", "i ^ places[i]"),
        ("cudaDeviceSynchronize();", "cudaMemset(places, 0, 4);"),
        ("cudaDeviceSynchronize();", "if (gap == 64) return;"),
    ],
)
def test_other_partners_and_other_work_between_the_steps_keep_their_launches(old, new):
    assert declined(NETWORK.replace(old, new), "batch_steps", SIZES)

import numpy as np

from tests.rewrites.contraction.running import assert_runs_alike, integers
from tests.rewrites.contraction.samples import all_rewritten, product, sample
from tests.rewrites.support import assert_golden, offered, refusal, rewritten

SIZES = {"n": 16384, "m": 4096, "dims": 3}


def parts_offered(text, kernel, **terms):
    return {move.settings["parts"] for move in offered(text, "staged_scan", SIZES, **terms) if move.kernel == kernel}


def test_a_search_for_the_nearest_is_staged_and_split():
    before = sample("all_pairs")
    assert_golden("staged_scan", before, all_rewritten(before, "staged_scan", ["nearest"], SIZES))


def test_split_scans_keep_the_tie_rule_and_count_initial_values_once():
    before = sample("all_pairs")
    after = all_rewritten(before, "staged_scan", ["nearest", "moments"], SIZES, {"points": 2, "parts": 4})
    inputs = map(integers, (150 * 3, 1100 * 3, 150))
    assert_runs_alike(before, after, *inputs, integers(150, np.int32), integers(2 * 150), 150, 1100, 3)


def test_a_recurrence_is_staged_but_not_split():
    recurrence = sample("all_pairs").replace("sums[1] += pull * pull;", "sums[1] += pull * sums[0];")
    assert parts_offered(recurrence, "moments") == {1}


def test_exact_precision_splits_a_search_but_not_a_float_sum():
    assert parts_offered(sample("all_pairs"), "moments", precision="exact") == {1}
    assert max(parts_offered(sample("all_pairs"), "nearest", precision="exact")) > 1


def test_a_load_that_a_bound_protects_is_not_staged():
    bounded = product(step="if (l < j) sum += a[l] * b[j];")
    assert "nothing that is the same" in refusal(bounded, "staged_scan", {"m": 8, "n": 4096, "k": 4096})


def test_one_move_can_stage_a_scan_and_approximate_its_root():
    before = product(step="sum += 1 / sqrtf(0.25f + (a[l] - b[j]) * (a[l] - b[j]));")
    sizes = {"m": 1, "n": 4096, "k": 4096}
    assert any("then" in move.settings for move in offered(before, "staged_scan", sizes))
    assert "rsqrt.approx.ftz" in rewritten(before, "staged_scan", sizes, {"then": "intrinsics"})


def test_a_matrix_product_is_left_to_the_tiles():
    assert "it is a contraction" in refusal(product(), "staged_scan", {"m": 4096, "n": 4096, "k": 4096})


def test_a_pointer_that_hides_a_variable_of_the_file_is_not_copied():
    text = """
        float* x;
        __global__ void pull(const float* x, float* y, int n) {
            int i = blockIdx.x * 64 + threadIdx.x;
            if (i >= n) return;
            float sum = 0;
            for (int j = 0; j < n; j++) sum += fabsf(x[j] - x[i]);
            y[i] = sum;
        }
        void solve(const float* a, float* y, int n) { pull<<<(n + 63) / 64, 64>>>(a, y, n); }
    """
    assert "] = x;" not in rewritten(text, "staged_scan", {"n": 16384})

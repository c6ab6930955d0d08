import numpy as np
import pytest

from tests.rewrites.reduction.running import assert_agree, blank, kernel, normal
from tests.rewrites.support import assert_golden, offered, refusal, rewritten

FEW_BLOCKS = {"threads": 64, "packs": 2, "blocks": 3}  # so that small inputs take several tiles


def per_element(statement, parameters="float* out", launch="(n + 127) / 128, 128"):
    return f"""
    __global__ void k(const float* x, {parameters}, int n) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) {{ {statement} }}
    }}
    extern "C" void solve(const float* x, {parameters}, int n) {{ k<<<{launch}>>>(x, out, n); }}
    """


def test_conditional_atomics_over_two_axes_become_one_for_each_block():
    source = kernel("statistics")
    new = rewritten(source, "aggregate_atomics", {"width": 300, "height": 200}, FEW_BLOCKS)
    assert_golden("aggregate_atomics", source, new)
    sizes = ((1, 1), (7, 3), (67, 53))
    assert_agree(
        source, new, *([normal(w * h), normal(w * h)[::-1], blank(1), blank(2, np.int32), w, h] for w, h in sizes)
    )


def test_a_tree_and_a_stride_loop_that_feed_an_atomic_are_gathered_afresh():
    source = kernel("tree_atomic")
    new = rewritten(source, "aggregate_atomics", {"n": 1 << 24}, FEW_BLOCKS)
    assert "load_pack(" in new
    assert new.count("part[threadIdx.x] = sum") == 1  # in the original, which takes the mean of nothing
    assert_agree(source, new, *([normal(n), normal(n)[::-1], blank(1), n] for n in (0, 1, 3, 5001)))


def test_keys_past_the_private_table_still_reach_the_global_one():
    source = kernel("binning")
    new = rewritten(source, "privatise_atomics", {"n": 1 << 24}, FEW_BLOCKS)
    assert_golden("privatise_atomics", source, new)
    assert "< 1024" in new
    assert_agree(source, new, *([normal(n), blank(1500, np.uint64), blank(8), n] for n in (0, 2, 4003)))


def test_the_private_table_takes_its_length_from_the_terms():
    source = per_element("atomicAdd(&out[(int)x[i]], 1.0f);")
    new = rewritten(source, "privatise_atomics", {"n": 4000}, buffers={"out": "output, float32[n / 100]"})
    assert "block_out[40 * TABLE_COPIES]" in new


def test_a_table_too_large_for_shared_memory_stays_global():
    source = per_element("atomicAdd(&out[(int)x[i]], 1.0f);")
    assert "does not fit" in refusal(source, "privatise_atomics", {"n": 1 << 20}, buffers={"out": "output, float32[n]"})


@pytest.mark.parametrize("rewrite", ["aggregate_atomics", "privatise_atomics"])
@pytest.mark.parametrize(
    "statement",
    [
        "out[1 + atomicAdd(out, 1)] = i;",
        "if (x[i] > out[0]) atomicAdd(out, 1);",
        "atomicAdd(out, 1); atomicMax(out, i);",
    ],
)
def test_atomics_whose_order_shows_are_left_alone(rewrite, statement):
    assert "touched in other ways" in refusal(per_element(statement, "int* out"), rewrite, {"n": 1 << 20})


def test_the_float_atomic_of_a_single_block_keeps_its_determinism():
    source = kernel("tree_atomic").replace("<<<40,", "<<<1,")
    assert "determinism" in refusal(source, "aggregate_atomics", {"n": 1 << 20})
    assert offered(source, "aggregate_atomics", {"n": 1 << 20}, keep=())


def test_a_tree_whose_result_is_transformed_is_not_taken_for_a_sum():
    source = kernel("tree_atomic").replace("part[0] / n", "sqrtf(part[0])")
    assert "straight into an atomic" in refusal(source, "aggregate_atomics", {"n": 1 << 20})


def test_a_float_maximum_built_from_compare_and_swap_is_gathered():
    source = kernel("float_maximum").replace("-FLT_MAX", "-INFINITY")
    new = rewritten(source, "aggregate_atomics", {"n": 1 << 24}, FEW_BLOCKS)
    assert "load_pack(" in new
    assert "raise_to(result, result_max)" in new
    assert_agree(source, new, *([normal(n) - 9, blank(1) - 99, n] for n in (1, 130, 5001)))


def test_a_helper_that_is_no_maximum_is_not_taken_for_one():
    source = kernel("float_maximum").replace("fmaxf(value, __int", "fminf(value, __int")
    assert "straight into an atomic" in refusal(source, "aggregate_atomics", {"n": 1 << 24})


def per_thread(guard, first="0"):
    return f"""
    __global__ void k(const float* x, float* out, int n) {{
        const int me = blockIdx.x * blockDim.x + threadIdx.x;
        float mine = {first};
        for (int i = me; i < n; i += blockDim.x * gridDim.x) mine += x[i] * x[i];
        if ({guard}) atomicAdd(out, mine / n);
    }}
    extern "C" void solve(const float* x, float* out, int n) {{ k<<<4, 64>>>(x, out, n); }}
    """


def test_a_guard_that_only_skips_idle_threads_is_dropped_and_the_division_made_a_product():
    source = per_thread("n > me")
    new = rewritten(source, "aggregate_atomics", {"n": 1 << 24}, FEW_BLOCKS)
    assert "* (1.0f / n)" in new
    assert_agree(source, new, *([normal(n), blank(1) - 77, n] for n in (0, 3, 5001)))
    assert offered(per_thread("mine != 0"), "aggregate_atomics", {"n": 1 << 24})


@pytest.mark.parametrize(("guard", "first"), [("me < n / 2", "0"), ("me > n", "0"), ("mine > 1", "0"), ("me < n", "1")])
def test_a_guard_that_decides_what_is_added_stays(guard, first):
    assert refusal(per_thread(guard, first), "aggregate_atomics", {"n": 1 << 24})

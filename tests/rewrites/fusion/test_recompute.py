import pytest

from tests.rewrites.contraction.running import assert_runs_alike
from tests.rewrites.fusion.test_attention import sample, values
from tests.rewrites.support import assert_golden, declined, rewritten

LONG = {"n": 1 << 24}


def test_a_map_moves_into_the_reduction_and_its_workspace_goes():
    before = sample("mean_square")
    assert_golden("recompute", before, rewritten(before, "recompute", LONG))


def test_every_reader_of_a_plane_computes_its_own_elements():
    before = sample("two_readers")
    after = rewritten(before, "recompute", {"rows": 4096, "cols": 4096}, aliases=(("x", "y"),))
    assert "x != (unsigned long long)y" in after
    assert_runs_alike(before, after, *values(9 * 33, 9, 9 * 33), 9, 33)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    cudaFree(errors);", "    cudaMemcpy(loss, errors, 4, cudaMemcpyDeviceToDevice);\n    cudaFree(errors);"),
        ("bytes = n * sizeof", "bytes = (n + 1) * sizeof"),
        ("if (i < n) { float e", "if (i < n && i != 7) { float e"),
        ("cudaMemset(loss,", "cudaMemset((void*)p,"),
        ("(errors, loss, n)", "(errors, (float*)p, n)"),
        ("(errors, loss, n)", "(errors + 1, loss, n - 1)"),
        ("x[i] : 0.0f", "((const float2*)x)[i / 2].x : 0.0f"),
    ],
)
def test_a_workspace_that_is_seen_or_not_filled_or_whose_inputs_change_is_declined(old, new):
    text = sample("mean_square")
    assert old in text
    assert declined(text.replace(old, new), "recompute", LONG)

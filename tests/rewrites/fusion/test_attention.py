from pathlib import Path

import numpy as np
import pytest

from tests.rewrites.contraction.running import assert_falls_back_with_less_shared_memory, assert_runs_alike, integers
from tests.rewrites.support import assert_golden, declined, rewritten, view
from tests.support import assert_same

HEADS = {"N": 2048, "model": 256, "heads": 8}
BIASED = {"M": 4096, "N": 1024, "d": 24}
SMALL_TILES = {"warps": 2, "thread_queries": 2, "tile_keys": 32}


def sample(name):
    return (Path(__file__).with_name("kernels") / f"{name}.cu").read_text()


def values(*counts):
    return [integers(count + at)[:count] / 4 for at, count in enumerate(counts)]


def test_four_launches_become_one_and_only_the_fallback_allocates():
    before = sample("four_launches")
    after = rewritten(before, "attention", HEADS, SMALL_TILES)
    assert_golden("attention", before, after)
    assert_runs_alike(before, after, *values(*[70 * 20] * 4), 70, 20, 2, atol=1e-6)
    assert_falls_back_with_less_shared_memory(before, after, *values(*[9 * 20] * 4), 9, 20, 2)


def test_masked_values_that_are_not_finite_do_not_reach_earlier_queries():
    before, (qkv, out) = sample("thread_per_query"), values(2 * 37 * 30, 2 * 37 * 10)
    qkv[[20 * 30 + 21, 30 * 30 + 27, 40 * 30 + 12]] = np.inf, np.nan, -np.inf  # two values and a key
    after = rewritten(before, "attention", {"B": 4, "T": 256, "C": 64, "H": 2}, SMALL_TILES)
    assert_runs_alike(before, after, qkv, out, 2, 37, 10, 2, atol=1e-6)


def test_the_checker_passes_it_at_every_size():
    before = sample("biased")
    after = rewritten(before, "attention", BIASED, SMALL_TILES, aliases=(("Q", "O"), ("K", "O"), ("bias", "O")))
    assert_same(before, after, M=32, N=48, d=24)


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("    cudaFree(W);", "    cudaMemcpy(O, W, 4, cudaMemcpyDeviceToDevice);\n    cudaFree(W);", "dependence"),
        ("float* W = nullptr;", "static float* W = nullptr;", "dependence"),
        ("j < N; j++) w[j] /= z", "j < N - 1; j++) w[j] /= z", "dependence"),
        ("w[j] /= z", "w[j] /= z + w[0]", "dependence"),
        ("A[r * k + l]", "A[r * k + l + 1]", "dependence"),
        ("int j = 1; j < N; j++) m", "int j = 2; j < N; j++) m", None),
        ("w[j] > m ? w[j] : m", "w[j] < m ? w[j] : m", "dependence"),
        ("z += w[j]", "z += w[j] * w[j]", None),
        ("w[j] = w[j] / sqrtf(d) + bias[i * N + j]", "w[j] = j < d ? w[j] : -INFINITY", None),
    ],
)
def test_what_only_resembles_attention_or_shows_its_scores_is_declined(old, new, code):
    text = sample("biased")
    assert old in text
    (refusal,) = declined(text.replace(old, new), "attention", BIASED)
    assert code in (None, refusal.code)


def test_the_launches_that_remain_for_calls_in_place_are_not_tuned():
    after = rewritten(sample("biased"), "attention", BIASED, aliases=(("Q", "O"),))
    assert not view(after, "weights", BIASED).may_be_timed


def test_exact_precision_declines():
    assert declined(sample("biased"), "attention", BIASED, precision="exact")[0].code == "precision"

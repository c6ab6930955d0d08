import numpy as np
import pytest

from optiml.rewrites.contraction.analysis import check_contraction
from optiml.source.syntax import Call
from optiml.source.trees import find
from tests.rewrites.contraction.running import assert_runs_alike, integers
from tests.rewrites.contraction.samples import all_rewritten, product, sample
from tests.rewrites.support import assert_golden, declined, offered, refusal, rewritten, view
from tests.support import assert_same

LAYER = {"batch": 2, "tokens": 2048, "fan_in": 1024, "out": 2048}
CUBE = {"m": 4096, "n": 4096, "k": 4096}
SMALL_TILES = {"tile_m": 32, "tile_n": 32, "tile_k": 8, "thread_m": 4, "thread_n": 4}


def test_a_flat_index_and_stepped_pointers_become_tiles():
    before = sample("linear_layer")
    assert_golden("register_tiles", before, rewritten(before, "register_tiles", LAYER))


def test_batches_transposed_operands_and_an_epilogue_keep_their_results():
    before = sample("linear_layer")
    arrays = map(integers, (2 * 36 * 136, 132 * 36, 132, 2 * 136 * 132))
    assert_runs_alike(before, rewritten(before, "register_tiles", LAYER), *arrays, 2, 136, 36, 132)


def test_the_checker_passes_a_tiled_update_in_place_at_every_size():
    before = product(start="0.5f * c[i * n + j]")
    assert_same(before, rewritten(before, "register_tiles", CUBE, SMALL_TILES), m=64, n=64, k=64)


def test_folds_for_which_zero_is_not_neutral_keep_their_results():
    before, sizes = sample("semirings"), {"n": 68, "m": 40, "via": 44}
    after = all_rewritten(before, "register_tiles", ["relax", "compare"], sizes, SMALL_TILES)
    positive = [np.abs(integers(count)) + 1 for count in (68 * 44, 44 * 40)]
    assert_runs_alike(before, after, *positive, integers(68 * 40), integers(68 * 40, np.float64), *sizes.values())


def test_staged_guarded_and_triangular_products_keep_their_results():
    before, sizes = sample("irregular"), {"rows": 68, "cols": 40, "depth": 44}
    kernels = ["staged", "convolve", "gram", "causal", "rectified"]
    after = all_rewritten(before, "register_tiles", kernels, sizes, SMALL_TILES)
    arrays = map(integers, (68 * 44, 40 * 44, 40 * 44 * 3, 68 * 40, 68 * 40, 68 * 68))
    assert_runs_alike(before, after, *arrays, *sizes.values())


def test_loops_groups_clipped_windows_partial_sums_and_open_triangles_keep_their_results():
    before, timed = sample("spellings"), {"n": 512, "c": 64, "f": 128, "groups": 2}
    kernels = ["by_rows", "grouped", "clipped", "two_levels", "off_diagonal"]
    after = all_rewritten(before, "register_tiles", kernels, timed, SMALL_TILES | {"blocks": 0})
    for n, c, f in ((68, 8, 40), (37, 6, 6)):  # with vectors, and without
        arrays = map(integers, (n * c, f * c * 3, f * n, n * n))
        assert_runs_alike(before, after, *arrays, n, c, f, 2)


def test_few_tiles_share_their_steps_among_blocks():
    before, timed = product(start="1", step="sum += 2 * a[i * k + l] * b[l * n + j];"), {"m": 32, "n": 64, "k": 2**18}
    assert offered(before, "register_tiles", timed)[0].settings["blocks"] > 100
    after = rewritten(before, "register_tiles", timed, SMALL_TILES | {"blocks": 6})
    assert "(long long)k * n - 1 <= 0x7fffffff" in after
    for m, n, k in ((8, 36, 200), (5, 3, 67)):
        assert_runs_alike(before, after, *map(integers, (m * k, k * n, m * n)), m, n, k)


def test_a_timed_mode_is_compiled_in_and_the_others_left_to_the_original():
    step = "{ float d = a[i * k + l] - b[l * n + j]; sum += m == 3 ? d * d : powf(d, 1.5f); }"
    after = rewritten(product(step=step), "register_tiles", {"m": 3, "n": 4096, "k": 64})
    assert after.count("powf") == 1
    assert "m == 3" in after.partition("void solve")[2]


@pytest.mark.parametrize(("power", "exponentials"), [("-(x * x + y * y) / b[l]", 2), ("-(x * x - y * y) / b[l]", 1)])
def test_a_gaussian_is_split_into_a_factor_for_rows_and_one_for_columns(power, exponentials):
    step = f"{{ float x = i - a[l], y = j - a[k + l]; sum += expf({power}); }}"
    contraction = check_contraction(view(product(step=step), scalars=CUBE))
    values = (*(operand.value for operand in contraction.operands), *contraction.accumulators[0].terms)
    assert len(find(values, Call)) == exponentials
    assert contraction.is_regrouped == (exponentials == 2)


def test_an_infinite_factor_of_a_partial_sum_stays_an_infinity():
    step = "{ float part = 0; for (int p = 0; p < 2; p++) part += a[i * k + l + p]; sum += part * b[l * n + j]; }"
    assert check_contraction(view(product(step=step), scalars=CUBE)).is_regrouped  # so it is computed again
    assert declined(product(step=step.replace("p < 2", "p < i")), "register_tiles", CUBE)


def test_a_narrow_output_gets_a_narrow_tile():
    best = offered(product(), "register_tiles", {"m": 65536, "n": 64, "k": 2048})[0]
    assert best.settings["tile_n"] == 64


def test_sizes_that_rule_out_vectors_get_a_kernel_without_them():
    after = rewritten(product(), "register_tiles", {"m": 1001, "n": 1001, "k": 1001})
    assert "% 16 == 0" not in after
    assert "reinterpret_cast" not in after


@pytest.mark.parametrize(
    "loop",
    [
        "int base = 0, unused = 0; base < depth; base += TS, unused += cols",
        "int t = 0; t < ceil(depth / (float)TS); t++",
    ],
)
def test_other_spellings_of_the_loop_over_tiles_are_unstaged_alike(loop):
    text = sample("irregular").replace("int base = 0; base < depth; base += TS", loop)
    text = text.replace("t++) {\n        int along", "t++) {\n        int base = t * TS, along")
    assert "steps = depth;" in all_rewritten(text, "register_tiles", ["staged"], {}, {"blocks": 0})


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"step": "sum += a[i * k + l] * b[(i + l) * n + j];"}, "one value for each row"),
        ({"step": "sum += a[i * k + l] * b[l * n + j] * a[i + j + l];"}, "a tile cannot share it"),
        ({"step": "sum = sum * a[i * k + l] + b[l * n + j];"}, "does more than accumulate"),
        ({"step": "if (i + j + l < k) sum += a[i * k + l] * b[l * n + j];"}, "only read under a condition"),
        ({"step": "{ sum += a[i * k + l] * b[l * n + j]; if (sum > 9) break; }"}, "not a counted one"),
        ({"loop": "int l = 0; l < a[i]; l++"}, "not a counted one"),
        ({"guard": "i < m && j < n && i + j < k"}, "some operands may not exist"),
        ({"guard": "i < m && j < m && i < j"}, "some operands may not exist"),
    ],
)
def test_what_is_no_contraction_is_declined(parts, reason):
    assert reason in refusal(product(**parts), "register_tiles", CUBE)


def test_an_output_that_is_an_operand_is_declined():
    assert "may overlap" in refusal(product(), "register_tiles", CUBE, aliases=(("a", "c"), ("c", "a")))


def test_exact_precision_declines_adding_the_initial_value_last():
    assert "changes the rounding" in refusal(product(start="c[i * n + j]"), "register_tiles", CUBE, precision="exact")


def test_staging_without_its_second_barrier_is_declined():
    racing = sample("irregular").replace("[e];\n        __syncthreads();", "[e];")
    assert "staged" not in {move.kernel for move in offered(racing, "register_tiles")}

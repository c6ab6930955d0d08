import numpy as np
import pytest

from tests.rewrites.reduction.running import assert_agree, blank, kernel, normal
from tests.rewrites.support import assert_golden, offered, refusal, rewritten
from tests.support import assert_same

ROWS = "lanes_per_row"
SIZES = {"rows": 4096, "cols": 1024}
SHAPES = ((1, 1), (5, 4), (19, 61), (3, 256), (2, 700))  # tiny, odd, one whole tile, and several


def over_row(loop, before="float s = 0;"):
    return f"""
    __global__ void k(const float* x, float* y, int rows, int cols) {{
        int r = blockIdx.x * blockDim.x + threadIdx.x;
        if (r >= rows) return;
        const float* row = x + r * cols;
        {before}
        for (int j = 0; j < cols; j++) {{ {loop} }}
        y[r] = s;
    }}
    extern "C" void solve(const float* x, float* y, int rows, int cols) {{
        k<<<(rows + 63) / 64, 64>>>(x, y, rows, cols);
    }}
    """


def test_passes_share_the_row_through_registers_and_store_it_once():
    source = kernel("row_passes")
    new = rewritten(source, ROWS, {"len": 4096, "dim": 512}, {"lanes": 64, "packs": 1})
    assert_golden("lanes_per_row", source, new)
    assert new.count("store_pack(&y[") == 1
    assert "load_pack(y_" not in new
    calls = [
        [normal(2 * t * d), normal(2 * t * d)[::-1], normal(d), blank(2 * t * d), blank(2 * t), t, d] for t, d in SHAPES
    ]
    assert_agree(source, new, *calls)


def test_a_pass_sees_what_an_earlier_one_wrote_under_another_name():
    source = kernel("aliased")
    new = rewritten(source, ROWS, SIZES, {"lanes": 64, "packs": 1, "resident": 1}, aliases=(("x", "y"),))
    in_place = [[x := normal(r * c), x, r, c] for r, c in SHAPES]
    assert_agree(source, new, *in_place, [normal(512), blank(512), 2, 256])


def test_arg_max_and_arg_min_keep_their_tie_rules():
    source = kernel("row_choices")
    new = rewritten(source, ROWS, SIZES, {"lanes": 8, "packs": 4})
    calls = [[normal(r * c, np.float16), blank(r, np.int32), blank(r, np.int32), blank(r), r, c] for r, c in SHAPES]
    assert_agree(source, new, *calls, [blank(64, np.float16), blank(1, np.int32), blank(1, np.int32), blank(1), 1, 64])


def test_scans_run_forwards_backwards_and_through_memory():
    source = kernel("row_scans")
    new = rewritten(source, ROWS, SIZES, {"lanes": 64, "packs": 2})
    assert new.count("scan_sum<") == 6
    assert_agree(source, new, *([normal(r * c), *(blank(r * c) for _ in range(4)), r, c] for r, c in SHAPES))


def test_running_sums_of_exponentials_survive_masked_elements():
    source = kernel("row_exponentials")
    new = rewritten(source, ROWS, SIZES, {"lanes": 8, "packs": 2, "resident": 0})
    assert "total *= expf(old_top - top)" in new
    masked = np.concatenate([normal(3), np.full(61, -np.inf, np.float32)])
    calls = [[30 * normal(r * c), blank(r), blank(r), blank(r), r, c] for r, c in SHAPES]
    assert_agree(source, new, *calls, [masked, blank(1), blank(1), blank(1), 1, 64])


def test_lanes_join_once_after_a_nest_of_loops():
    source = kernel("row_nests")
    new = rewritten(source, ROWS, {"batch": 8, "channels": 512, "area": 256}, {"lanes": 16})
    assert "\n    sum = group_sum<ROW_LANES>(sum);" in new
    assert_agree(source, new, *([normal(3 * c * a), blank(c), blank(c), 3, c, a] for c, a in SHAPES))


def test_groups_within_a_warp_take_rows_of_different_lengths():
    source = kernel("ragged")
    new = rewritten(source, ROWS, {"segments": 1 << 20})
    starts = np.cumsum([0, 0, 1, 150, 0, 16, 3, 65, 0, 7, 64], dtype=np.int32)
    assert_agree(source, new, [starts, normal(int(starts[-1])), blank(10, np.int32), 10])


def test_atomics_that_gather_along_a_row_become_a_loop_and_pass_the_checker():
    source = kernel("row_atomics")
    new = rewritten(source, ROWS, {"rows": 64, "cols": 512})
    assert "load_pack(" in new
    assert_same(source, new, rows=64, cols=512)


def test_one_long_loop_is_split_across_blocks():
    source, sizes = kernel("one_thread"), {"n": 1 << 24}
    new = rewritten(source, ROWS, sizes, {"lanes": 64, "packs": 1, "slices": 5})
    assert "cudaMallocAsync(&workspace" in new
    assert_agree(source, new, *([normal(n), blank(1), blank(1, np.int32), n] for n in (1, 8, 3000, 3000, 1001)))


@pytest.mark.parametrize(
    ("loop", "before", "reason"),
    [
        ("s = sinf(s) + row[j];", "float s = 0;", "no sum, product"),
        ("s += row[j];", "int s = 0;", "depends on their order"),
        ("if (s < 9) s += row[j];", "float s = 0;", "depends on earlier trips"),
        ("if (row[j] < 0) break; s += row[j];", "float s = 0;", "cannot be counted"),
        ("s += row[j]; y[rows + r * cols + j / 2] = row[j];", "float s = 0;", "another changes"),
        ("float t = fmaxf(m, row[j]); s = s * expf(m - t) + expf(t); m = t;", "float s = 0, m = 0;", "earlier trips"),
        ("seen[j % 4] += row[j];", "float s = 0, seen[4] = {};", "local array"),
    ],
)
def test_trips_that_depend_on_each_other_stay_in_order(loop, before, reason):
    assert reason in refusal(over_row(loop, before), ROWS, SIZES)


def test_exact_precision_allows_maxima_but_no_float_sums():
    assert "last bits" in refusal(over_row("s += row[j];"), ROWS, SIZES, precision="exact")
    assert offered(over_row("s = fmaxf(s, row[j]);"), ROWS, SIZES, precision="exact")


def test_a_second_kernel_reuses_the_helpers_of_the_first():
    second = over_row("s += row[j];").replace("void k(", "void other(").replace("k<<<", "other<<<")
    first, host = over_row("s += 2 * row[j];").split('extern "C"')
    host = host.replace("k<<<", "other<<<rows, 1>>>(x, y, rows, cols);\n        k<<<")
    new = rewritten(rewritten(first + second.split('extern "C"')[0] + 'extern "C"' + host, ROWS, SIZES), ROWS, SIZES)
    assert new.count("T group_sum") == 1
    assert "group_sum<ROW_LANES_TUNED>" in new


def test_moving_pointers_welford_and_ternary_choices_are_reductions_too():
    source = kernel("row_spellings")
    new = rewritten(source, ROWS, SIZES, {"lanes": 16, "packs": 4})
    assert new.count("load_pack(") == 2  # its definition, and one load of the row for four passes
    assert_agree(source, new, *([normal(r * c), blank(r), blank(r, np.int32), r, c] for r, c in SHAPES))


def test_a_recurrence_that_only_starts_like_welfords_is_left_alone():
    loop = "float d = row[j] - m; m += d / (j < 100 ? j + 1 : 100); s += d * (row[j] - m);"
    assert "depends on earlier trips" in refusal(over_row(loop, "float s = 0, m = 0;"), ROWS, SIZES)


def test_loops_that_walk_pointers_to_an_end_are_counted():
    source = kernel("walking")
    new = rewritten(source, ROWS, SIZES, {"lanes": 16, "packs": 2, "resident": 0})
    assert "scan_max<" in new
    assert "store_pack(&" in new
    assert_agree(source, new, *([normal(r * c), blank(r * c), blank(r), r, c] for r, c in (*SHAPES, (70, 8), (2, 0))))


@pytest.mark.parametrize("step", ["if (*p > 0) p++; p++;", "p += 2;", "p++; end--;"])
def test_a_pointer_that_does_not_step_by_one_to_a_fixed_end_is_not_counted(step):
    source = over_row(f"s += *p; {step}", "float s = 0; const float *p = row, *end = row + cols;")
    source = source.replace("for (int j = 0; j < cols; j++)", "while (p < end)")
    assert "cannot be counted" in refusal(source, ROWS, SIZES)


def test_a_few_blocks_that_fold_many_rows_take_several_whole_rows_at_once():
    source, sizes = kernel("planes"), {"frames": 50, "bands": 100, "pixels": 4000}
    assert offered(source, ROWS, sizes)[0].settings == {"lanes": 1024, "packs": 1, "resident": 1}
    new = rewritten(source, ROWS, sizes, {"lanes": 64})
    assert "#pragma unroll 4\n    for (int f" in new
    assert "__launch_bounds__(ROW_THREADS, 1)" in new
    assert_agree(source, new, *([normal(f * 2 * p), blank(2), f, 2, p] for f, p in (*SHAPES, (0, 4), (9, 200))))


@pytest.mark.parametrize(
    ("old", "new"), [("own = 0;", "own = 1;"), ("const float* plane", "own *= 0.5f + own; const float* plane")]
)
def test_a_threads_part_must_pass_through_an_outer_loop_untouched(old, new):
    assert refusal(kernel("planes").replace(old, new), ROWS, {"frames": 50, "bands": 100, "pixels": 4000})


def test_atomics_along_a_row_go_to_neighbouring_addresses_four_at_a_time():
    source, sizes = kernel("row_scatter"), {"count": 1 << 20, "dim": 128}
    shapes = {(move.settings["lanes"], move.settings["scalar"]) for move in offered(source, ROWS, sizes, keep=())}
    assert shapes == {(32, 0), (16, 0), (32, 1), (16, 1)}
    assert "add_pack" not in rewritten(source, ROWS, sizes, {"scalar": 1}, keep=())
    new = rewritten(source, ROWS, sizes, keep=())
    assert "add_pack(&table[slot * dim + first], addends);" in new
    assert_agree(
        source, new, *([normal(r * c), np.arange(r, dtype=np.int32) % 3, blank(3 * c), r, c] for r, c in SHAPES)
    )


def test_an_atomic_stays_ahead_of_another_on_its_buffer():
    source = kernel("row_scatter").replace("+ d]);", "+ d]); atomicAdd(&table[at], 1.0f);")
    assert "add_pack" not in rewritten(source, ROWS, {"count": 1 << 20, "dim": 128}, {"scalar": 0}, keep=())


def test_a_step_that_reads_the_counter_stays_in_the_loop_s_header():
    text = """
        __global__ void k(const float* x, float* y, int m, int n) {
            int r = blockIdx.x * blockDim.x + threadIdx.x, c = 0;
            if (r >= m) return;
            const float* p = x + r * n;
            float s = 0;
            for (int j = 0; j < n; ++j, ++p, c += j) s += *p;
            y[r] = s + c;
        }
        void solve(const float* x, float* y, int m, int n) { k<<<(m + 63) / 64, 64>>>(x, y, m, n); }
    """
    assert "cannot be counted" in refusal(text, "lanes_per_row", {"m": 4096, "n": 4096})


def test_several_passes_over_one_long_row_take_a_launch_each_and_keep_every_property():
    source = """
        __global__ void softmax(const float* x, float* y, int n) {
            float top = -INFINITY, sum = 0;
            for (int j = 0; j < n; j++) top = fmaxf(top, x[j]);
            for (int j = 0; j < n; j++) { y[j] = expf(x[j] - top); sum += y[j]; }
            for (int j = 0; j < n; j++) y[j] /= sum;
        }
        extern "C" void solve(const float* x, float* y, int n) { softmax<<<1, 1>>>(x, y, n); }
    """
    new = rewritten(source, ROWS, {"n": 1 << 24}, {"lanes": 64, "packs": 1, "slices": 3})
    assert "stage < 3" in new
    assert_same(source, new, n=1024)

"""Edits that are wrong only for a rare mode, value or size. Each original serves several."""

import pytest

from optiml.runner.candidates import Refused, build_candidate
from tests.support import examiner_for, verdict_on

POINTWISE = """
enum Op { COPY, NEGATE = 77 };
struct Epilogue { float scale; int act; };
__global__ void apply(const float* x, const int* step, float* y, int n, Op op, Epilogue p, long long start, float d) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float v = x[i] / d;
    if (op == NEGATE) v = -v;
    if (p.act == 2) v *= p.scale;
    if (*step == 1000) v = 0;
    if ((start + i) % 100 == 7) v = 1;
#if CLAMP
    v = fminf(v, 6.0f);
#endif
    y[i] = v;
}
void run(const float* x, const int* step, float* y, int n, Op op, Epilogue p, long long start, float d) {
    apply<<<(n + 255) / 256, 256>>>(x, step, y, n, op, p, start, d);
}
"""
ROWS = """
__global__ void log_sums(const float* x, float* y, int rows, int cols) {
    int r = blockIdx.x * 32 + threadIdx.x;
    if (r >= rows) return;
    const float* row = x + (size_t)r * cols;
    float top = -INFINITY, sum = 0;
    for (int c = 0; c < cols; c++) top = fmaxf(top, row[c]);
    for (int c = 0; c < cols; c++) sum += __expf(row[c] - top);
    y[r] = top + sum;
}
void run(const float* x, float* y, int rows, int cols) { log_sums<<<(rows + 31) / 32, 32>>>(x, y, rows, cols); }
"""
COUNT = """
__global__ void count(const int* x, int* total, size_t n) {
    size_t i = (size_t)blockIdx.x * 256 + threadIdx.x;
    if (i < n && x[i] > 0) atomicAdd(total, 1);
}
void run(const int* x, int* total, size_t n) {
    count<<<(n + 255) / 256, 256>>>(x, total, n);
}
"""
SCALE = """
__global__ void scale(const float* x, const float* gain, float* y, long long n) {
    long long i = blockIdx.x * 256ll + threadIdx.x;
    if (i < n) y[i] = x[i] * (gain ? *gain : 2.0f);
}
void run(const float* x, const float* gain, float* y, int rows, int cols) {
    long long n = (long long)rows * cols;
    if (rows <= 0 || cols <= 0) return;
    scale<<<(n + 255) / 256, 256>>>(x, gain, y, n);
}
"""
ARGS = {
    SCALE: {"rows": 4096, "cols": 1024},
    POINTWISE: {"n": 1 << 22, "op": 0, "p": (0.5, 1), "start": 4096, "d": 3.0},
    ROWS: {"rows": 4096, "cols": 1024},
    COUNT: {"n": 1 << 22},
}
IN_TILES = """
    for (int first = 0; first < cols; first += 512) {
        float old = top;
        for (int c = first; c < cols && c - first < 512; c++) top = fmaxf(top, row[c]);
        sum *= first ? __expf(old - top) : 0.0f;
        for (int c = first; c < cols && c - first < 512; c++) sum += __expf(row[c] - top);
    }
"""


def verdict_after(original, device, *changes):
    edit = original
    for old, new in changes:
        assert old in edit
        edit = edit.replace(old, new)
    return verdict_on(examiner_for(original, ARGS[original], device), edit)


@pytest.mark.parametrize(
    ("old", "new", "test"),
    [
        ("op == NEGATE", "false", "op=77"),
        ("p.act == 2", "false", "p=(0.5, 2)"),
        ("*step == 1000", "false", "1000 in `step`"),
        ("(start + i)", "((int)start + i)", "start=1468162987349"),
        ("i >= n", "i >= n - (n > 16 && n % 16 == 11)", "n="),
    ],
)
def test_a_rare_mode_or_remainder_is_tried(old, new, test, device):
    verdict = verdict_after(POINTWISE, device, (old, new))
    assert verdict.status == "failed"
    assert test in verdict.reason


def test_a_stride_that_overflows_near_the_largest_int_fails(device):
    loop = "for (; i < n; i += gridDim.x * 256) {"
    changes = ("if (i >= n) return;", loop), ("y[i] = v;", "y[i] = v; }"), ("(n + 255) / 256", "min(n / 256 + 1, 1024)")
    verdict = verdict_after(POINTWISE, device, *changes)
    assert verdict.status == "failed"
    assert "n=21474" in verdict.reason


@pytest.mark.parametrize(("guard", "test"), [("n == 0", "rows=-1, cols=24"), ("n <= 0", "rows=-1, cols=-1")])
def test_a_negative_size_must_do_nothing_where_the_original_does_nothing(guard, test, device):
    verdict = verdict_after(SCALE, device, ("rows <= 0 || cols <= 0", guard))
    assert verdict.status == "failed"
    assert test in verdict.reason


def test_a_null_pointer_is_tried_in_an_in_place_call(device):
    verdict = verdict_after(SCALE, device, ("cols <= 0", "cols <= 0 || (!gain && x == y)"))
    assert "`gain` null, `x` and `y` as one buffer" in verdict.losses["aliasing"]


def test_a_new_constant_size_is_tried_with_the_high_bits_of_integers(device):
    verdict = verdict_after(COUNT, device, ("x[i] > 0", "x[i] << 4 * (n == 56) > 0"))
    assert verdict.status == "failed"
    assert "n=56" in verdict.reason


def test_a_branch_of_the_users_configuration_must_stay():
    with pytest.raises(Refused, match="CLAMP"):
        verdict_after(POINTWISE, "cpu", ("#if CLAMP\n    v = fminf(v, 6.0f);\n#endif\n", ""))


def test_a_running_maximum_meets_a_first_tile_that_is_all_masked(device):
    passes = ROWS[ROWS.index("    for (") : ROWS.index("    y[r]")]
    assert "but for the last" in verdict_after(ROWS, device, (passes, IN_TILES)).losses["nonfinite"]


def test_shared_memory_that_grows_with_a_size_is_tried_past_what_a_launch_may_have(device):
    declared = "extern __shared__ float spare[]; if (!threadIdx.x && rows < 0) y[0] = spare[0]; int r ="
    verdict = verdict_after(ROWS, device, ("int r =", declared), (", 32>>>", ", 32, cols <= 20000 ? 4 * cols : 0>>>"))
    assert verdict.status == "failed"
    assert "shared memory" in verdict.reason


def test_new_code_that_was_only_traced_is_not_taken_for_tested(device):
    huge = """__global__ void huge(const int* x, int* total, size_t n) {
    size_t at = (size_t)blockIdx.x * 256 + threadIdx.x;
    if (at < n && x[at] < 7) atomicAdd(total, 1);
}
void run("""
    choice = "    if (n >= 1ull << 32) huge<<<(n + 255) / 256, 256>>>(x, total, n);\n    else count<<<"
    assert verdict_after(COUNT, device, ("void run(", huge), ("    count<<<", choice)).status == "unsupported"


def test_a_double_result_may_move_as_far_as_a_last_bit_of_its_scalars_moves_it():
    original = """
__global__ void bell(double* y, int n, double width) {
    int i = blockIdx.x * 256 + threadIdx.x;
    if (i < n) y[i] = exp(-(190.0 + i % 7) / width);
}
void run(double* y, int n, double width) { bell<<<(n + 255) / 256, 256>>>(y, n, width); }
"""
    examiner = examiner_for(original, {"n": 1 << 20, "width": 0.7}, "cpu")
    for edit, status in (("* (1 / width)", "passed"), ("/ (width + 1e-12)", "failed")):
        program = examiner.exam.task.subject.program.with_source(original.replace("/ width", edit))
        assert examiner.screen(build_candidate(examiner.exam, program))[0].status == status

"""What simulations spend their time in: sparse rows, source terms on padded fields, and periodic neighbours."""

import itertools

import numpy as np
import pytest

from tests.rewrites.reduction.running import assert_agree, blank, normal
from tests.rewrites.support import assert_golden, declined, offered, rewritten

SPARSE = """
__global__ void multiply(const int* starts, const int* ids, const float* weights, const float* x, float* y, int n) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= n) return;
    const int begin = starts[row], end = starts[row + 1];
    float sum = 1;
    for (int at = begin; at < end; at++) {
        const int column = ids[at];
        sum += weights[at] * x[column];
    }
    y[row] = sum;
}
extern "C" void solve(const int* starts, const int* ids, const float* weights, const float* x, float* y, int n) {
    multiply<<<(n + 63) / 64, 64>>>(starts, ids, weights, x, y, n);
}
"""
TRIP = "sum += weights[at] * x[column];"
FIELD = """
#define AT(y, x) (((y) + 1) * (nx + 2) + (x) + 1)
__global__ void smooth(const float* u, float* v, int ny, int nx) {
    int y = blockIdx.x * 16 + threadIdx.x, x = blockIdx.y * 16 + threadIdx.y;
    if (y < ny && x < nx) v[AT(y, x)] = u[AT(y - 1, x)] + u[AT(y, x + 1)];
}
__global__ void force(float* v, const float* spots, int count, int ny, int nx) {
    int y = blockIdx.x * 16 + threadIdx.x, x = blockIdx.y * 16 + threadIdx.y;
    if (y >= ny || x >= nx) return;
    float sum = cosf(0.1f * y);
    for (int s = 1; s <= count; s++) {
        const float dx = 0.02f * x - spots[2 * s], dy = 0.02f * y - spots[2 * s + 1];
        sum += expf(-(dx * dx + dy * dy) / s);
    }
    v[AT(y, x)] += sum;
}
extern "C" void solve(const float* u, float* v, const float* spots, int count, int ny, int nx) {
    const dim3 grid((ny + 15) / 16, (nx + 15) / 16), block(16, 16);
    smooth<<<grid, block>>>(u, v, ny, nx);
    force<<<grid, block>>>(v, spots, count, ny, nx);
}
"""
PLANE = {"ny": 2048, "nx": 2048, "count": 3}
PAIRS = """
struct Law { float box, power; };
struct Setting { int n; Law law; };
__global__ void push(Setting s, const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= s.n) return;
    for (int j = 0; j < s.n; j++) {
        const float gap = x[i] - x[j];
        y[i] += gap - s.law.box * rintf(gap / s.law.box) + powf(x[j] * x[j], s.law.power);
    }
}
extern "C" void solve(const float* x, float* y, int n, int halves) {
    Setting s{n, {3.0f, halves * 0.5f}};
    push<<<(n + 63) / 64, 64>>>(s, x, y);
}
"""
VIEW = """
template <typename T> struct Image {
    T* data;
    int w, h, reach;
    __device__ T& at(int x, int y) const { return data[y * w + x]; }
    __device__ T near(int x, int y) const { return at(min(max(x, 0), w - 1), min(max(y, 0), h - 1)); }
};
__global__ void blur(Image<const float> in, Image<float> out) {
    int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
    if (x >= out.w || y >= out.h) return;
    float sum = 0;
    for (int dy = -in.reach; dy <= in.reach; dy++)
        for (int dx = -in.reach; dx <= in.reach; dx++) sum += in.near(x + dx, y + dy);
    out.at(x, y) = sum;
}
extern "C" void solve(const float* a, float* b, int w, int h, int reach) {
    const Image<const float> in{a, w, h, reach};
    const Image<float> out{b, w, h, 0};
    blur<<<dim3((w + 15) / 16, (h + 15) / 16), dim3(16, 16)>>>(in, out);
}
"""


def sparse_call(starts):
    starts, count = np.array(starts, np.int32), max(starts)
    ids = np.random.default_rng(0).integers(0, 50, count, np.int32)
    for gap in set(range(count)) - {at for a, b in itertools.pairwise(starts) for at in range(a, b)}:
        ids[gap] = 2**30  # no row has it, so it must not be followed
    return [starts, ids, normal(count), normal(50), blank(len(starts) - 1), len(starts) - 1]


@pytest.mark.parametrize("trip", [TRIP, "if (column != row) sum = 0.5f * sum + weights[at];"])
def test_rows_of_any_length_and_in_any_order_are_staged(trip):
    before = SPARSE.replace(TRIP, trip)
    lengths = np.random.default_rng(0).choice([0, 1, 3, 20, 256, 700], 150, p=[0.2, 0.2, 0.3, 0.24, 0.03, 0.03])
    calls = map(sparse_call, [np.cumsum([0, *lengths]), [400, 700, 0, 5, 900, 310, 311], [10, 20, 0, 5], [0, 0, 2]])
    assert_agree(before, rewritten(before, "staged_segments"), *calls)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("starts[row + 1]", "starts[row + 2]"),
        ("starts[row], end = starts[row + 1]", "starts[2 * row], end = starts[2 * row + 1]"),
        ("at++", "at += 2"),
        ("const int column", "if (sum > 9) break; const int column"),
        ("const int column", "if (sum > 9) continue; const int column"),
        ("for (int at", "if (row % 2) for (int at"),
    ],
)
def test_rows_that_may_leave_places_out_are_not_staged(old, new):
    assert declined(SPARSE.replace(old, new), "staged_segments")


def test_a_source_term_joins_a_padded_stencil_and_comes_from_tables():
    after = rewritten(FIELD, "fuse", PLANE, {"then": "likeliest+wide_sums"})
    assert "by_x[" in after and "by_y[" in after and "by_x" not in FIELD
    shapes = [(3, 70, 130), (0, 5, 3), (8, 33, 64), (9, 4, 40)]
    calls = ([normal(cells := (ny + 2) * (nx + 2)), blank(cells), normal(20), n, ny, nx] for n, ny, nx in shapes)
    assert_agree(FIELD, after, *calls)


@pytest.mark.parametrize("place", ["AT(y, x + 1)", "AT(x, y)", "AT(y, x) + y"])
def test_padded_fields_that_are_met_elsewhere_are_not_fused(place):
    assert declined(FIELD.replace("v[AT(y, x)] +=", f"v[{place}] +="), "fuse", PLANE)


def test_tables_take_no_load_that_a_point_may_skip():
    guarded = FIELD.replace("cosf(0.1f * y)", "0").replace("const float dx", "if (x < s) continue; const float dx")
    assert not offered(guarded, "tabulate_axes", PLANE)


def test_wrapping_and_a_timed_exponent_have_shortcuts():
    timed = {"n": 4096, "halves": 3}
    after = rewritten(rewritten(PAIRS, "intrinsics", timed, {"level": "exp"}), "round_near_zero", timed)
    assert "s.law.power == 1.5f" in after and "copysignf" in after and declined(after, "round_near_zero", timed)
    assert_agree(PAIRS, after, *([normal(40), blank(40), 40, halves] for halves in (3, 5)))


def test_a_likely_design_is_also_offered_with_cheaper_arithmetic():
    text = SPARSE.replace("y[row] = sum;", "y[row] = exp(0.5 * sum);")
    plain, cheaper = offered(text, "staged_segments")[:2]
    assert plain.settings.items() < cheaper.settings.items()
    assert "__expf(0.5f * sum)" in rewritten(text, "staged_segments", settings=cheaper.settings)


def test_the_diffs():
    assert_golden("staged_segments", SPARSE, rewritten(SPARSE, "staged_segments"))
    assert_golden("tabulate_axes", FIELD, rewritten(FIELD, "tabulate_axes", PLANE))


def test_a_sum_of_doubles_is_rounded_once_unless_the_loop_reads_it():
    before = SPARSE.replace(TRIP, "sum += 0.1 * weights[at];")
    after = rewritten(before, "wide_sums")
    assert "sum_wide += 0.1 * weights[at];" in after
    assert_agree(before, after, sparse_call([0, 0, 7, 40]))
    for other in ("sum += 0.1 * sum;", "sum += 0.1 * weights[at]; y[at] = sum;"):
        assert declined(SPARSE.replace(TRIP, other), "wide_sums")
    assert declined(before.replace("= sum;", "= floorf(sum);"), "wide_sums")


def test_a_window_is_seen_through_a_templates_methods_and_fixed_by_a_member():
    after = rewritten(VIEW, "register_tile", {"w": 4096, "h": 4096, "reach": 1}, {"tile": "2x2"})
    assert "in.reach == 1" in after and after.count(".near(") == 1
    assert_agree(VIEW, after, *([normal(w * h), blank(w * h), w, h, r] for w, h, r in [(70, 9, 1), (5, 5, 2)]))


def test_a_method_whose_parameter_hides_a_member_from_another_is_not_read():
    hiding = VIEW.replace(
        "near(int x, int y) const { return at(min(max(x,", "near(int h, int y) const { return at(min(max(h,"
    )
    assert declined(
        hiding.replace("y * w + x]", "y * w + x + h - h]"), "register_tile", {"w": 4096, "h": 4096, "reach": 1}
    )


def test_a_stride_loop_with_unknown_indices_is_regrouped_only_where_each_thread_takes_one_trip():
    before = """
    __global__ void follow(const int* from, float* y, int n) {
        for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] += y[from[i]];
    }
    extern "C" void solve(const int* from, float* y, int n, int blocks) { follow<<<blocks, 8>>>(from, y, n); }
    """
    assert declined(before, "block_shape", {"n": 4096, "blocks": 4})
    after = rewritten(before, "block_shape", {"n": 4096, "blocks": 512})
    own, earlier = np.arange(40, dtype=np.int32), np.maximum(np.arange(40) - 8, np.arange(40) % 8).astype(np.int32)
    assert_agree(before, after, [own, normal(40), 40, 5], [earlier, normal(40), 40, 1])

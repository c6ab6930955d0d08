"""Work that threads can share although edges, helpers, local arrays or a spelling stand in the way."""

from benchmarks.chains.generator import Chain, Kernel
from benchmarks.chains.trial import judged
from optiml.toolchain.build import build
from tests.rewrites.support import program_of, rewritten
from tests.rewrites.test_soundness import PER_POINT, PER_ROW, POINT, ROW, SIZES, program

NARROW = SIZES | {"rows": 4096, "cols": 56, "ld": 56}
WRAPPED = "__device__ int wrapped(int i, int n) { if (i < 0) i += n; i = i % n; return i; }"
# A body, the rewrite, the timed sizes, and the words that show the work to be shared.
CASES = {
    "a padded filter": (
        """float s = 0;
        for (int i = 0; i < 3; i++) for (int j = 0; j < 3; j++) {
            int y = r + i - 1, x = c + j - 1;
            if (y < 0 || y >= rows || x < 0 || x >= cols) continue;
            s += a[y * ld + x] * b[i * 3 + j];
        }
        out[r * ld + c] = s;""",
        "register_tile",
        NARROW,
        ("a_window[6][3]", "b_window[3][3]"),
    ),
    "a clipped window": (
        """float m = -9;
        for (int y = max(r - k, 0); y <= min(r + k, rows - 1); y++) m = fmaxf(m, a[y * ld + c]);
        out[r * ld + c] = m;""",
        "register_tile",
        NARROW,
        ("a_window[6]",),
    ),
    "an index from a helper that assigns": (
        "out[r * ld + c] = a[wrapped(r + 1, rows) * ld + c] - a[wrapped(r - 1, rows) * ld + c];",
        "register_tile",
        SIZES,
        ("a_tile",),
    ),
    "a row in a local array": (
        """float e[128] = {0}, s = 0;
        for (int j = 0; j < cols; j++) { e[j] += a[r * ld + j] * alpha; s += e[j]; }
        for (int j = 0; j < cols; j++) out[r * ld + j] = e[cols - 1 - j] - s;""",
        "lanes_per_row",
        NARROW,
        ("__shared__ float e_rows", "group_sync"),
    ),
    "a prefix sum in place": (
        "for (int j = 1; j < cols; j++) out[r * ld + j] += out[r * ld + j - 1];",
        "lanes_per_row",
        SIZES,
        ("scan_sum",),
    ),
    "a loop that takes its counter apart": (
        "for (int t = 0; t < 2 * (cols / 2); t++) out[r * ld + t % (cols / 2) + t / (cols / 2) * (cols / 2)] = t;",
        "lanes_per_row",
        SIZES,
        ("ROW_LANES",),
    ),
    "a step of elimination": (
        "if (r > 0) for (int j = k + 1; j < cols; j++) out[r * cols + j] -= out[r * cols + k] * out[j] / 64;",
        "lanes_per_row",
        SIZES,
        ("ROW_LANES",),
    ),
    "a row that is updated in the innermost loop": (
        """float row[128];
        for (int j = 0; j < cols; j++) row[j] = alpha;
        for (int i = 0; i < cols; i++) for (int j = 0; j < cols; j++) row[j] += a[r * ld + i] * b[i * cols + j];
        for (int c = 0; c < cols; c++) out[r * ld + c] = row[c];""",
        "parallelise",
        NARROW,
        ("float row;",),
    ),
    "a loop over pairs": (
        "for (int j = 1; j + 1 < cols; j += 2) out[r * ld + j / 2] = a[r * ld + j] - a[r * ld + j + 1];",
        "parallelise",
        SIZES,
        ("j_trip",),
    ),
    "a triangle": (
        "for (int j = r + 1; j < cols; j++) out[r * ld + j] = a[r * ld + j] - b[j];",
        "parallelise",
        SIZES,
        ("if (j >= r + 1)",),
    ),
    "Kahan's sum": (
        """float s = 0, lost = 0;
        for (int j = 0; j < cols; j++) { float y = b[j] * r - lost; float t = s + y; lost = (t - s) - y; s = t; }
        sums[r] = s;""",
        "lanes_per_row",
        SIZES,
        ("double s_wide",),
    ),
}
A_WARP_A_ROW = """int r = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x & 31;
    if (r >= rows) return;
    float s = 0;
    for (int j = lane; j < cols; j += warpSize) s += a[r * ld + j];
    for (int o = 16; o > 0; o /= 2) s += __shfl_down_sync(~0u, s, o);
    if (lane == 0) sums[r] = s;"""


def test_the_work_is_shared_and_results_stay():
    pairs = {}
    for name, (body, rewrite, sizes, words) in CASES.items():
        head, geometry = (POINT, PER_POINT) if rewrite == "register_tile" else (ROW, PER_ROW)
        before = program(head + body, geometry, WRAPPED)
        after = rewritten(before, rewrite, sizes)
        assert all(word in after for word in words), name
        pairs[name] = before, after
    before = program(A_WARP_A_ROW, "(rows + 3) / 4, 128")
    pairs["a warp for each row"] = before, rewritten(before, "lanes_per_row", SIZES)
    before = program("for (int r = 0; r < rows; r++) for (int c = 0; c < cols; c++) out[r * cols + c] = r;", "1, 1")
    pairs["a single thread"] = before, rewritten(before, "parallelise", SIZES)
    chains = [
        Chain(seed, Kernel(before, "step" in name, True, False, False, "Kahan" in name), after, (name,), ())
        for seed, (name, (before, after)) in enumerate(pairs.items())
    ]
    assert [each for each in judged(chains) if each.wrong or each.broken or each.compared < 5] == []


def test_a_slot_of_halves_that_may_stay_unset_still_compiles():
    text = """
        #include <cuda_bf16.h>
        __global__ void twice(const __nv_bfloat16* x, float* y, int n) {
            __shared__ __nv_bfloat16 tile[128];
            int i = blockIdx.x * 128 + threadIdx.x;
            if (i < n) tile[threadIdx.x] = x[i];
            __syncthreads();
            if (i < n) y[i] = 2 * __bfloat162float(tile[threadIdx.x]);
        }
        void solve(const __nv_bfloat16* x, float* y, int n) { twice<<<(n + 127) / 128, 128>>>(x, y, n); }
    """
    after = rewritten(text, "vectorize", {"n": 1 << 24})
    assert "(__nv_bfloat16)0.0f" in after
    build(program_of(after), "90a")

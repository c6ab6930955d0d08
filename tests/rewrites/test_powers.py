"""Sines, and powers whose exponent is only known at run time, alone and in a tile with modes."""

import numpy as np

from optiml import rewrites
from tests.rewrites.contraction.running import assert_runs_alike, integers
from tests.rewrites.support import offered, program_of, rewritten, terms_of

POWERS = """
__global__ void power(const float* x, const float* p, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = powf(x[i], p[i]);
}
extern "C" void solve(const float* x, const float* p, float* y, int n) {
    power<<<(n + 255) / 256, 256>>>(x, p, y, n);
}
"""
DISTANCES = """
__global__ void distance(const float* a, const float* b, float* d, int m, int n, int k, float p) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y;
    if (j >= n) return;
    float sum = 0;
    for (int s = 0; s < k; s++) {
        float gap = fabsf(a[i * k + s] - b[j * k + s]);
        if (p == 1) sum += gap;
        else if (p > 0) sum += p == 2 ? gap * gap : powf(gap, p);
    }
    d[i * n + j] = sum;
}
extern "C" void solve(const float* a, const float* b, float* d, int m, int n, int k) {
    for (int mode = 0; mode < 4; mode++)
        distance<<<dim3((n + 63) / 64, m), 64>>>(a, b, d + mode * m * n, m, n, k, mode == 3 ? 1.5f : mode);
}
"""


def test_a_fast_power_is_close_for_every_magnitude_and_special_value():
    edges = [0.0, -0.0, 1.0, -1.0, -2.0, 0.5, 1e-41, 3e38, np.inf, -np.inf, np.nan]
    bases = [*edges, *10 ** np.random.default_rng(0).uniform(-40, 38, 300), *np.linspace(0.6, 1.5, 50)]
    x, p = (each.ravel().astype(np.float32) for each in np.meshgrid(bases, [*edges, 2, 3, 1.5, -2.7, 0.01, 3.9]))
    after = rewritten(POWERS, "intrinsics", settings={"level": "exp"})
    assert "fast_power(x[i], p[i])" in after
    assert_runs_alike(POWERS, after, x, p, np.zeros_like(x), len(x), rtol=6e-7)
    assert_runs_alike(POWERS, after, x, np.zeros_like(p), np.zeros_like(x), len(x), rtol=0)


def test_a_double_power_that_is_rounded_to_float_keeps_the_exponents_last_digits():
    before = POWERS.replace("powf(x[i], p[i])", "pow((double)x[i], 1.0 / p[i])")
    bases = [0.0, -0.0, -8.0, 1e-41, 3e38, np.inf, np.nan, *10 ** np.random.default_rng(0).uniform(-37, 38, 200)]
    x, p = (each.ravel().astype(np.float32) for each in np.meshgrid(bases, [3, 1.5, -2.2, 1, 0, 1e-3, np.inf, np.nan]))
    after = rewritten(before, "intrinsics", settings={"level": "exp"})
    assert "fast_power_by_double(x[i], 1.0 / p[i])" in after
    assert_runs_alike(before, after, x, p, np.zeros_like(x), len(x), rtol=6e-7)


def test_a_large_exponent_does_not_magnify_the_error():
    bases, exponents = [1.0, 0.0, 2.0, *np.linspace(0.65, 1.5, 400)], [17, 40.5, -120, 360, 5000, 1e30]
    x, p = (each.ravel().astype(np.float32) for each in np.meshgrid(bases, exponents))
    after = rewritten(POWERS, "intrinsics", settings={"level": "exp"})
    assert_runs_alike(POWERS, after, x, p, np.zeros_like(x), len(x), rtol=3e-6)


def test_fast_sines_and_cosines_are_close_even_near_their_zeros():
    before = POWERS.replace("powf(x[i], p[i])", "i % 2 ? sinf(x[i]) : cosf(x[i])")
    zeros, draw = np.arange(-6400, 6400, 7) * np.pi / 2, np.random.default_rng(0)
    angles = [
        0.0,
        1e-41,
        1e-20,
        3e38,
        np.inf,
        np.nan,
        *zeros,
        *draw.uniform(-9, 9, 3000),
        *draw.uniform(-2e4, 2e4, 999),
    ]
    x = np.repeat(angles, 2).astype(np.float32)
    after = rewritten(before, "intrinsics", settings={"level": "exp"})
    assert "fast_sine(x[i]) : fast_cosine(x[i])" in after
    assert_runs_alike(before, after, x, x, np.zeros_like(x), len(x), rtol=3e-7)


def test_one_call_gives_both_of_an_angle_with_the_same_bits_until_the_angle_changes():
    body = """{
        float a = x[i], s = sinf(a), c = cosf(a);
        a = sin(2 * a) - s * cos(2 * a);
        y[i] = sinf(y[i]) * c + cosf(2 * a);
        y[i] += cosf(y[i]);
        const double d = sin(a / 3.0), e = cos(a / 3.0);
        y[i] += __double2loint(d) % 64 + __double2loint(e) % 64;
    }"""
    before = POWERS.replace("y[i] = powf(x[i], p[i]);", body)
    after = rewritten(before, "sincos", precision="exact")
    assert (after.count("sincosf("), after.count("sincos(")) == (2, 1)
    x = np.random.default_rng(0).standard_cauchy(2000).astype(np.float32) ** 3
    assert_runs_alike(before, after, x, x, x, len(x), rtol=0)


def test_few_threads_with_many_sines_of_common_data_first_get_lanes_without_packs():
    text = POWERS.replace("y[i] = powf(x[i], p[i]);", "{ SUM y[i] = s; }")
    text = text.replace("SUM", "float s = 0; for (int j = 0; j < 4000; j++) s += sinf(x[i] * p[j]);")
    first = rewrites.moves(program_of(text), terms_of({"n": 30_000}))[0]
    assert (first.rewrite, first.settings["resident"], first.settings["scalar"]) == ("lanes_per_row", 0, 1)


def test_a_small_whole_exponent_is_left_to_become_a_product():
    assert not offered(POWERS.replace("p[i])", "2.0f)"), "intrinsics")


def test_a_tile_tests_each_mode_once_a_step():
    shape = {"tile_m": 32, "tile_n": 32, "tile_k": 8, "thread_m": 4, "thread_n": 4}
    after = rewritten(DISTANCES, "register_tiles", {"m": 512, "n": 512, "k": 64}, shape)
    assert "} else if (p > 0 && p == 2) {" in after and "#pragma unroll 2" in after and "fast_power(fabsf(" in after
    assert "fast_power(gap" not in after and "powf(gap, p)" in after  # the fallback, which no test reaches
    m, n, k = 5, 36, 12
    assert_runs_alike(DISTANCES, after, integers(m * k), integers(n * k), integers(4 * m * n), m, n, k, rtol=6e-7)

"""Rewrites that make a thread's own arithmetic and accesses cheaper."""

import re

import pytest

from benchmarks.chains.generator import Chain, Kernel
from benchmarks.chains.trial import judged
from optiml.toolchain.build import build
from tests.rewrites.support import assert_golden, declined, program_of, rewritten
from tests.rewrites.test_soundness import PER_POINT, PER_ROW, POINT, ROW, SIZES, program

OWN = "out[r * cols + c]"
VALUE = POINT + " const float v = a[r * cols + c];"
DIGITS = f"""{POINT}
    int mixed = (r * cols + c - 99) * 1000003;
    unsigned bits = mixed;
    long long wide = (long long)mixed * 4000000007;
    bits /= cols;
    {OWN} = mixed / cols % 997 + mixed % (2 * k - 3) + mixed / (1 - 2 * mode) % 991 + bits % 983
        + wide / ld % 977 + (size_t)wide / ld % 971;"""
WEIGHTS = f"""{VALUE}
    float s = 0;
    for (int i = -k; i <= k; i++)
        for (int j = 1; j < 4; j++) {{
            const float weight = expf(-(i * i + j * j) / (2 * alpha * alpha));
            s += weight * (v - j);
        }}
    for (int h = 0; h < rows; h++) s += v * sinf(ids[h] / alpha);
    {OWN} = s;"""
QUADS = """const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < rows * cols / 4) out[i] = a[4 * i] - a[4 * i + 1] * a[4 * i + 2] + a[4 * i + 3];"""
QUAD_GRID = "rows * cols / 256 + 1, 64"
CELLS = f"""{ROW}
    const float x = a[r * cols];
    const int cell = (unsigned)(int)fminf(fabsf(x), 99) % (cols + 1);
    float s = 0;
    for (int d = -1; d <= 1; d++)
        if (cell + d >= 0 && cell + d < cols)
            for (int j = ids[cell + d]; j < ids[cell + d + 1]; j++) s += b[j] - x;
    sums[r] = s;"""
SHARED_HELPER = "__host__ __device__ inline float wave(float v) { return sinf(v * 30) - cosf(v) * sqrtf(v); }"
CASES = {
    "every kind of integer": (program(DIGITS), "divisors", "quotient_of<unsigned long long>"),
    "two loops, and a load": (program(WEIGHTS), "tabulate", "value_table[h]"),
    "neighbours by cell": (program(CELLS, PER_ROW), "group_points", "r = place + shifts[place]"),
    "a short row": (program(QUADS, QUAD_GRID), "wide_accesses", "% 16 == 0"),
    "a helper that no host code calls": (
        program(f"{VALUE} {OWN} = wave(v);", above=SHARED_HELPER),
        "intrinsics",
        "fast_cosine(v) * fast_root(v)",
    ),
    "doubles with one divisor": (
        program(f"{VALUE} const double d = v; {OWN} = alpha / d + c / d - r / sqrt(d);"),
        "intrinsics",
        "by_reciprocal(c, d) - r * rsqrt(d)",
    ),
    "a costly function of loaded doubles": (
        program(
            f"{VALUE} {OWN} += gain[c & 1] * exp(-v * v / (gain[0] * gain[0]));",
            above="__device__ const double gain[2] = {0.3, 1e-50};",
        ),
        "single_precision",
        "(float)gain[c & 1] * expf(",
    ),
    "powers": (
        program(
            f"{VALUE} const double d = pow(v, 2.0) + pow((double)v, 1.5) + pow(2.0, (double)k);"
            f"{OWN} = d + powf(v, -1.5f);"
        ),
        "single_precision",
        "exp2((double)k)",
    ),
}


def test_the_rewrites_keep_the_results():
    chains = []
    for seed, (name, (text, rewrite, sign)) in enumerate(CASES.items()):
        after = rewritten(text, rewrite, SIZES | {"rows": 100 if rewrite == "tabulate" else 2**16})
        assert sign in after, name
        chains.append(Chain(seed, Kernel(text, True, False, False, False, False), after, (name,), ()))
    assert [outcome for outcome in judged(chains) if outcome.wrong or outcome.broken or outcome.compared < 4] == []


@pytest.mark.parametrize(
    "case", ["every kind of integer", "two loops, and a load", "neighbours by cell", "a short row"]
)
def test_the_diff(case):
    text, rewrite, _ = CASES[case]
    assert_golden(rewrite, text, rewritten(text, rewrite, SIZES | {"rows": 100 if rewrite == "tabulate" else 2**16}))


def test_an_aligned_row_is_one_load():
    after = rewritten(program(QUADS, QUAD_GRID), "wide_accesses", SIZES)
    assert re.search(r"ld\.global\S*\.v4", build(program_of(after), "90").ptx)


@pytest.mark.parametrize(
    ("body", "rewrite"),
    [
        (f"{POINT} {OWN} = c / ids[r] + c % 7;", "divisors"),
        (f"{POINT} for (int j = 0; j < k + 4; j++) {OWN} += expf(j * alpha + c);", "tabulate"),
        (f"{POINT} if (mode) for (int j = 0; j < k + 4; j++) {OWN} += expf(b[j]);", "tabulate"),
        (f"{POINT} for (int j = 0; j < k + 4; j++) if (c + j < cols) {OWN} += expf(b[j]);", "tabulate"),
        (f"{POINT} for (int j = 0; j < k + 4; j++) sums[c] += expf(sums[j]);", "tabulate"),
        (f"{POINT} {OWN} = a[3 * c] + a[3 * c + 1] + a[3 * c + 2];", "wide_accesses"),
        (f"{VALUE} float root; take(v, root); {OWN} = root > 2;", "intrinsics"),
    ],
)
def test_what_differs_between_threads_or_must_keep_its_bits_is_left(body, rewrite):
    helper = "__device__ void take(float v, float& root) { root = sqrtf(v); }"
    assert declined(program(body, PER_POINT, helper), rewrite, SIZES)


def test_the_helpers_of_an_earlier_move_keep_their_exact_fallbacks():
    assert declined(rewritten(program(f"{VALUE} {OWN} = sinf(v) * powf(v, alpha);"), "intrinsics"), "intrinsics")


def test_points_are_not_grouped_by_what_their_own_work_changes():
    text = program(CELLS.replace("const float x = a[", "out[r * cols] = a[r]; const float x = out["), PER_ROW)
    assert [each.code for each in declined(text, "group_points", SIZES | {"rows": 2**16})] == ["dependence"]


def test_a_helper_that_the_host_calls_is_left():
    text = program(f"{VALUE} {OWN} = wave(v);", above=SHARED_HELPER + "\nfloat first() { return wave(1); }")
    assert declined(text, "intrinsics", SIZES)


def test_one_member_may_be_approximated_though_another_is_compared():
    above = "struct Ball { float x, push; };\n__device__ bool is_far(const Ball& ball) { return ball.x > 1; }"
    body = f"{POINT} Ball& ball = ((Ball*)out)[c]; ball.x = sqrtf(a[c]); if (is_far(ball)) ball.push = sqrtf(b[c]);"
    after = rewritten(program(body, above=above), "intrinsics", SIZES)
    assert "x = sqrtf(a[c])" in after and "push = fast_root(b[c])" in after


def test_what_a_later_kernel_compares_keeps_its_bits():
    above = "__global__ void pick(float* x) { x[threadIdx.x] = x[threadIdx.x] > 1; }"
    text = program(f"{POINT} {OWN} = sqrtf(a[c]); sums[c] = sqrtf(b[c]);", above=above)
    after = rewritten(text.removesuffix("}\n") + "    pick<<<1, 32>>>(out);\n}\n", "intrinsics", SIZES)
    assert "sqrtf(a[c])" in after and "fast_root(b[c])" in after

"""Serial code along a thread's own row, on copies in shared memory."""

import numpy as np
import pytest

from optiml import rewrites
from optiml.core.records import Move
from tests.rewrites.contraction.running import assert_runs_alike
from tests.rewrites.support import assert_golden, declined, offered, program_of, rewritten, terms_of

SIZES = {"rows": 50_000, "n": 21}
PARAMETERS = "const float* x, const int* flags, float* y, double* z, int rows, int n"
HEAD = "int r = blockIdx.x * blockDim.x + threadIdx.x;\n    if (r >= rows) return;\n    "
TWO_PASSES = """const size_t at = (size_t)r * n;
    y[at] = x[at];
    for (int k = 1; k < n; k++) y[at + k] = x[at + k] - 0.5f * y[at + k - 1];
    for (int k = n - 2; k >= 0; k--) y[at + k] += y[at + k + 1] / 3;"""
SPELLINGS = {
    "two_passes": TWO_PASSES,
    "inside_only": "for (unsigned k = 1; k < n - 1; k++) y[r * n + k] = y[r * n + k - 1] / 2 + x[r * n + k + 1];",
    "some_rows": """if (flags[r] < 0) return;
        const float* in = x + r * n; double* out = &z[r * n]; double s = 1;
        for (int k = 0; k < n; k++) { s = s / 2 + *in++; if (s > 0) out[k] = s; else out[k] = -2 * s; }""",
    "clamped": """for (int step = 0; step < 2; step++) for (int k = 0; k < n; k++)
        y[r * n + k] = (y[r * n + max(k - 1, 0)] + y[r * n + (k + 1) % n]) / 2 + y[r * n + (k < n - 2 ? k + 2 : k)];""",
    "earlier_ones": """for (int k = 0; k < n; k++) {
        float s = x[r * n + k];
        for (int j = 0; j < k; j++) s -= y[r * n + j] / (k + 1);
        y[r * n + k] = s; }""",
    "later_ones": "for (int k = 0; k < n; k++) y[r * n + k] = k < n - 1 ? y[r * n + k + 1] : &y[r * n + k] - y;",
}


def program(**kernels):
    texts = [f"__global__ void {name}({PARAMETERS}) {{\n    {HEAD}{body}\n}}\n\n" for name, body in kernels.items()]
    launches = "".join(f"    {name}<<<(rows + 63) / 64, 64>>>(x, flags, y, z, rows, n);\n" for name in kernels)
    return f'{"".join(texts)}extern "C" void solve({PARAMETERS}) {{\n{launches}}}\n'


def all_staged(kernels, sizes, **settings):
    before = after = program_of(program(**kernels))
    for name in kernels:
        move = Move("staged_rows", name, {"rows": 32, "threads": 64, **settings})
        after = rewrites.apply(after, move, terms_of(sizes)).program
    return before.source, after.source


def arguments(rows, n):
    draw = np.random.default_rng(rows)
    x, y, z = draw.standard_normal((3, rows * n))
    return x.astype(np.float32), draw.integers(-1, 2, rows).astype(np.int32), y.astype(np.float32), z, rows, n


def test_an_output_that_is_written_before_it_is_read_back_is_not_loaded():
    before = program(smooth=TWO_PASSES)
    assert_golden("staged_rows", before, rewritten(before, "staged_rows", SIZES))


def test_every_spelling_keeps_its_bits_with_a_partial_block():
    assert_runs_alike(*all_staged(SPELLINGS, SIZES), *arguments(70, 19), rtol=0)


def test_long_rows_pass_through_in_chunks_whichever_way_a_loop_runs():
    kernels = {name: SPELLINGS[name] for name in ("two_passes", "inside_only", "later_ones")}
    kernels["backwards"] = """float first = y[r * n]; y[r * n + n - 1] = first;
        for (size_t k = 1; k < n; k++) y[r * n + n - 1 - k] = y[r * n + n - k] / 2 + (k > 1 ? x[r * n + k - 2] : first);
        const float last = y[r * n]; z[r] = last;"""
    assert_runs_alike(*all_staged(kernels, SIZES | {"n": 5000}, chunk=32), *arguments(37, 75), rtol=0)


def test_rows_on_two_axes_under_a_geometry_that_is_an_argument():
    before = """
    __global__ void sweep(float* t, int nx, int ny, int nz) {
        int i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;
        if (i < 1 || i >= nx || j >= ny) return;
        for (int k = 1; k < nz; k++) t[(j * nx + i) * nz + k] += t[(j * nx + i) * nz + k - 1] / 3;
    }
    extern "C" void solve(float* t, int nx, int ny, int nz, unsigned gx, unsigned gy, unsigned bx, unsigned by) {
        sweep<<<dim3(gx, gy), dim3(bx, by)>>>(t, nx, ny, nz);
    }"""
    after = rewritten(before, "staged_rows", dict(nx=512, ny=512, nz=40, gx=32, gy=64, bx=16, by=8))
    assert_runs_alike(before, after, arguments(55, 37)[0], 11, 5, 37, 1, 1, 16, 8, rtol=0)


@pytest.mark.parametrize(
    "body",
    [
        "for (int k = 0; k < n; k++) if (y[r * n + k] < 0) y[r * n + k] = 0;",
        "for (int k = 0; k < n; k += 2) y[r * n + k] = k;",
        "for (int k = 0; k < n; k++) { if (k == flags[r]) break; y[r * n + k] = k; }",
        "for (int k = 0; k < n; k++) { if (k == flags[r]) continue; y[r * n + k] = k; }",
        "for (int k = 0; k < flags[r]; k++) y[r * n + k] = k;",
        "for (int k = 0; k < n; k++) if (k != 3) y[r * n + k] = k;",
        "for (int k = 0; k < n; k++) y[r * n + k] = y[r * n + flags[k]];",
        "for (int k = 0; k < n; k++) __stcg(&y[r * n + k], 1.0f);",
        "for (int k = 0; k < n; k++) y[k * rows + r] = x[r + k];",
    ],
)
def test_rows_stay_in_global_memory_unless_their_columns_are_sure(body):
    assert declined(program(work=body), "staged_rows", SIZES)


def test_a_call_in_place_gets_the_original():
    after = rewritten(program(work=TWO_PASSES), "staged_rows", SIZES, aliases=(("x", "y"),))
    assert "x != (unsigned long long)y" in after
    assert not offered(program(work=TWO_PASSES), "staged_rows", SIZES, aliases=(("x", "y"), ("y", "x")))

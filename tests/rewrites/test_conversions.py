"""Rewrites that move an accumulation's value must keep the type that it was computed in."""

import pytest

from tests.rewrites.support import rewritten

GID = "blockIdx.x * blockDim.x + threadIdx.x"


def product(element, total, update):
    parameters = f"const {element}* a, const {element}* b, {total}* c, {element} w, int n"
    return f"""
        __global__ void k({parameters}) {{
            int j = {GID}, i = blockIdx.y;
            if (j >= n) return;
            {total} s = 0;
            for (int q = 0; q < n; q++) {update.replace("A", "a[i * n + q]").replace("B", "b[q * n + j]")};
            c[i * n + j] = s;
        }}
        void solve({parameters}) {{ k<<<dim3((n + 63) / 64, n), 64>>>(a, b, c, w, n); }}
    """


@pytest.mark.parametrize(
    ("element", "total", "update", "line"),
    [
        ("half", "float", "s = fmaf(A, B, s)", "const float a_value"),
        ("unsigned", "long long", "s -= A * B", "s_all[y][x] += -(long long)(a_value * b_value);"),
        ("unsigned", "long long", "s += w * A * B", "long long s = s_all[y][x + v];"),
    ],
)
def test_a_tile_computes_its_terms_in_the_original_type(element, total, update, line):
    assert line in rewritten(product(element, total, update), "register_tiles", {"n": 1024})


def test_an_unsigned_value_is_converted_before_it_is_negated():
    text = f"""
        __global__ void k(const unsigned* x, float* y, int n) {{
            float s = 0;
            for (int i = {GID}; i < n; i += blockDim.x * gridDim.x) s -= x[i];
            atomicAdd(y, s);
        }}
        void solve(const unsigned* x, float* y, int n) {{ k<<<64, 64>>>(x, y, n); }}
    """
    assert "y_sum += -(float)x[i];" in rewritten(text, "aggregate_atomics", {"n": 2**22})

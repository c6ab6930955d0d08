"""What rewrites do to the host code around a launch."""

import pytest

from tests.rewrites.support import rewritten

GID = "blockIdx.x * blockDim.x + threadIdx.x"
KERNEL = f"__global__ void k(float* y, int n) {{ int i = {GID}; if (i < n) y[i] += 1; }}\n"
LAUNCH = "k<<<(n + 63) / 64, 64>>>(y, n);"


def program(host, above=""):
    return f"{above}\n{KERNEL}void solve(float* y, int n) {{\n{host}\n}}"


@pytest.mark.parametrize("setting", ["if (n > 1000)  // large\n    t = 256;", "t = 256, n /= 2;"])
def test_an_unused_variable_stays_if_its_assignment_cannot_go_alone(setting):
    text = rewritten(program(f"int t = 64;\n{setting}\nk<<<(n + t - 1) / t, t>>>(y, n);"), "block_shape")
    assert f"int t = 64;\n{setting}\n" in text


def test_a_launch_in_a_helper_serves_all_of_its_callers():
    text = f"""
        __global__ void k(float* y) {{ y[{GID}] += 1; }}
        void run(float* y, int blocks) {{ k<<<blocks, 64>>>(y); }}
        void solve(float* x, float* y) {{ run(x, 4); run(y, 8); }}
    """
    assert "(y, 64 * blocks);" in rewritten(text, "block_shape")

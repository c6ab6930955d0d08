"""What rewrites do to the host code around a launch."""

import pytest

from optiml.rewrites import Declined
from tests.rewrites.support import offered, refusal, rewritten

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
    assert "64 * blocks);" in rewritten(text, "block_shape")


@pytest.mark.parametrize(
    ("above", "test"),
    [
        ("__managed__ int again;", "again"),
        ("__device__ __managed__ int again; bool more() { return again; }", "more()"),
        ("int* mapped; bool more() { return *mapped; }", "more()"),
    ],
)
def test_a_wait_stays_where_the_host_reads_what_the_device_wrote(above, test):
    host = f"do {{ {LAUNCH} cudaDeviceSynchronize(); }} while (TEST);"
    assert offered(program(host.replace("TEST", "--n"), above), "asynchronous")
    assert "the host" in refusal(program(host.replace("TEST", test), above), "asynchronous")


@pytest.mark.parametrize(
    ("above", "between"),
    [
        ("__managed__ int count;", "cudaDeviceSynchronize(); int seen = count;"),
        ("int count; void halve() { count /= 2; }", "halve();"),
    ],
)
def test_launches_stay_apart_where_the_host_uses_a_global_in_between(above, between):
    other = f"__global__ void fill(float* y, int n, int v) {{ int i = {GID}; if (i < n) y[i] = v; }}"
    host = f"fill<<<(n + 63) / 64, 64>>>(y, n, count);\nBETWEEN\n{LAUNCH}"
    assert offered(program(host.replace("BETWEEN", ""), above + other), "fuse")
    assert "follow each other" in refusal(program(host.replace("BETWEEN", between), above + other), "fuse")


def test_an_argument_with_side_effects_is_not_repeated():
    host = "k<<<64, 64>>>(y, take(n));"
    assert rewritten(program(host, "int used; int take(int n) { return n - used; }"), "block_shape")
    with pytest.raises(Declined, match="would run twice"):
        rewritten(program(host, "int used; int take(int n) { return used += n; }"), "block_shape")

"""Launchers that allocate, copy and compute on the host on each call."""

import functools

import pytest

from benchmarks.chains.generator import Chain, Kernel
from benchmarks.chains.trial import judged
from tests.rewrites.support import declined, offered, rewritten
from tests.rewrites.test_soundness import PARAMETERS, SIZES, THREAD

KERNELS = f"""#include <cstdlib>
__global__ void add_columns(const float* a, float* totals, int rows, int cols) {{
    int c = {THREAD};
    if (c >= cols) return;
    float s = 0;
    for (int r = 0; r < rows; r++) s += a[r * cols + c];
    totals[c] = s;
}}
__global__ void shift(const float* a, const float* means, float by, float* out, int rows, int cols) {{
    int c = {THREAD};
    if (c < cols) for (int r = 0; r < rows; r++) out[r * cols + c] = a[r * cols + c] - means[c] + by;
}}
"""
STATISTICS = """
    if (rows <= 0 || cols <= 0) return;
    size_t bytes = cols * sizeof(float);
    float *d_totals, *d_means, all = 0;
    cudaMalloc(&d_totals, bytes);
    cudaMalloc((void**)&d_means, bytes);
    add_columns<<<(cols + 63) / 64, 64>>>(a, d_totals, rows, cols);
    cudaDeviceSynchronize();
    float* totals = new float[cols];
    float* means = (float*)calloc(cols, sizeof(float));
    if (cudaMemcpy(totals, d_totals, bytes, cudaMemcpyDeviceToHost) != cudaSuccess) return;
    for (int c = 0; c < cols; c++) { means[c] += totals[c] / rows; all += totals[c]; }
    cudaMemcpy(d_means, means, bytes, cudaMemcpyHostToDevice);
    float mean = all / cols;
    shift<<<(cols + 63) / 64, 64>>>(a, d_means, mean, out, rows, cols);
    float last;
    cudaMemcpy(&last, out + rows * cols - 1, sizeof(last), cudaMemcpyDeviceToHost);
    last += mean;
    cudaMemcpy(sums, &last, sizeof(float), cudaMemcpyHostToDevice);
    delete[] totals;
    free(means);
    cudaFree(d_totals);
    cudaFree(d_means);
"""
STAGING = """
    if (rows <= 0 || cols <= 0) return;
    const size_t bytes = (size_t)rows * cols * sizeof(float);
    float *d_a, *d_out;
    cudaMalloc(&d_a, bytes);
    cudaMalloc(&d_out, bytes);
    cudaMemcpy(d_a, a, bytes, cudaMemcpyHostToDevice);
    add_columns<<<(cols + 63) / 64, 64>>>(d_a, sums, rows, cols);
    shift<<<(cols + 63) / 64, 64>>>(d_a, sums, alpha, d_out, rows, cols);
    cudaMemcpy(out, d_out, bytes, cudaMemcpyDeviceToHost);
    cudaFree(d_a);
    cudaFree(d_out);
"""
CASES = {"finish_on_device": STATISTICS, "asynchronous": STATISTICS, "direct_buffers": STAGING}


def program(host):
    return f"{KERNELS}void solve({PARAMETERS}) {{{host}}}\n"


@functools.cache
def after(rewrite):
    return rewritten(program(CASES[rewrite]), rewrite, SIZES)


def test_results_stay_also_in_place():
    kernels = {name: Kernel(program(host), True, False, False, True, False) for name, host in CASES.items()}
    chains = [Chain(seed, kernel, after(name), (name,), ()) for seed, (name, kernel) in enumerate(kernels.items())]
    assert [outcome for outcome in judged(chains) if outcome.wrong or outcome.broken or outcome.compared < 6] == []


def test_nothing_is_copied_or_waited_for_once_the_device_finishes():
    new = after("finish_on_device")
    assert not any(word in new for word in ("cudaMemcpy", "cudaMalloc(", "Synchronize", "new float", "calloc("))
    assert "group_sum<" in new


def test_the_host_s_own_work_is_no_obstacle_to_the_pool():
    assert "cudaMallocAsync((void**)&d_means" in after("asynchronous")


def test_the_pool_serves_a_launcher_that_has_a_workspace_from_it_already():
    sliced = rewritten(program(STATISTICS), "lanes_per_column", SIZES | {"rows": 1 << 18, "cols": 32})
    assert rewritten(sliced, "asynchronous", SIZES).count("cudaMemPoolSetAttribute") == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("float mean =", 'printf("%f", all); float mean ='),
        ("float mean =", "if (all == 0) return; float mean ="),
        ("shift<<<(cols + 63) / 64", "shift<<<(cols + 63 + (all > 0)) / 64"),
        ("all += totals[c];", "all += totals[c]++;"),  # the device's array must keep its values
        ("d_means, means, bytes", "d_totals, means, bytes"),  # which would change it too early
        ("d_means, means, bytes", "d_means, means, bytes / 2"),
        ("float mean =", "cols--; float mean ="),
        ("float mean =", "float* other = d_totals; float mean ="),  # through which a launch could change it
        ("!= cudaSuccess) return;", "== cudaSuccess) all = 3;"),
    ],
)
def test_host_work_that_a_kernel_cannot_do_stays(old, new):
    assert declined("#include <cstdio>\n" + program(STATISTICS.replace(old, new)), "finish_on_device", SIZES)


def test_a_copy_that_a_kernel_changes_is_not_the_caller_s_buffer():
    changing = program(STAGING.replace("alpha, d_out,", "alpha, d_a,").replace("(out, d_out,", "(out, d_a,"))
    assert offered(changing, "direct_buffers", SIZES)
    assert "cudaMemcpy(out, a," in rewritten(changing, "direct_buffers", SIZES).partition("void solve(")[0]

"""What is said of an original before any search, and what it may use."""

import logging

import numpy as np
import pytest

from optiml.core.errors import InputError, UnsupportedError
from optiml.inputs.infer_task import infer_task
from optiml.inputs.kernel.variables import interface_variables
from optiml.runner.prepare import prepare
from optiml.source import read
from optiml.verify.timing import StoppingRule
from tests.support import SUITE, examiner_for, problem_of, shared_machine, verdict_on

FAULTY = """__device__ float gain[4];
__device__ float first;
__global__ void smooth(const float* x, float* y, int n) {
    __shared__ float tile[65];
    int i = blockIdx.x * 64 + threadIdx.x;
    tile[threadIdx.x] = i < n ? x[i + 1] : 0;
    if (i < n) y[i] = gain[i % 4] * tile[threadIdx.x ^ 32];
    if (i == 0) first = x[0];
}
void run(const float* x, float* y, long n) { smooth<<<(n + 63) / 64, 64>>>(x, y, n); }"""


def test_a_race_is_reported_with_its_line_before_the_search_and_device_variables_are_checked(caplog):
    with caplog.at_level(logging.WARNING, "optiml"):
        exam = prepare(problem_of(FAULTY, {"n": 300}, precision="exact"), shared_machine()).exam
    assert "race" in caplog.text and "kernel.cu:7" in caplog.text
    assert exam.task.workloads[0].globals == ("first", "gain") and exam.outputs == {"y", "first"}


CARELESS = """__global__ void cap(const float* x, float* y, int n, float least) {
    __shared__ float stale[64];
    int i = blockIdx.x * 64 + threadIdx.x;
    if (n < 0) stale[threadIdx.x] = 0;
    __syncthreads();
    if (i < n) y[i] = i == 0 ? nanf("") : x[i] + least;
    if (i < n && stale[0] > y[i]) y[i] = stale[0];
}
void run(const float* x, float* y, int n) { cap<<<(n + 63) / 64, 64>>>(x, y, n, n ? x[0] : 0); }"""


def test_what_the_original_does_itself_is_disclosed_or_out_of_scope_and_fails_no_candidate():
    examiner = examiner_for(CARELESS, {"n": 300})
    notes = " ".join(examiner.exam.notes)
    assert "writes 1 NaNs" in notes and "host code reads or writes `x`" in notes
    assert verdict_on(examiner, CARELESS.replace("x[i] + least", "least + x[i] * 1")).status == "passed"


PRODUCT = """__global__ void product(const float* x, float* y, int rows, int cols) {
    int r = blockIdx.x * 64 + threadIdx.x;
    if (r >= rows) return;
    float all = 1;
    for (int c = 0; c < cols; c++) all *= x[(size_t)r * cols + c];
    y[r] = all;
}
void run(const float* x, float* y, int rows, int cols) { product<<<(rows + 63) / 64, 64>>>(x, y, rows, cols); }"""


def test_a_product_that_underflows_on_long_rows_is_judged_on_the_short_ones():
    examiner = examiner_for(PRODUCT, {"rows": 1024, "cols": 1024})
    assert verdict_on(examiner, PRODUCT.replace("all = 1", "all = 0")).status == "failed"


def test_rows_are_tested_that_are_longer_than_any_of_the_given_matrix():
    source, starts = (SUITE / "spmv_csr.cu").read_text(), np.arange(0, 1204, 4, dtype=np.int32)
    columns, values = np.arange(1200, dtype=np.int32) % 300, np.linspace(1, 2, 1200, dtype=np.float32)
    examiner = examiner_for(
        source, {"row_ptr": starts, "col": columns, "val": values, "x": values[:300].copy(), "rows": 300}
    )
    verdict = verdict_on(examiner, source.replace("p < row_ptr[r + 1]", "p < min(row_ptr[r + 1], row_ptr[r] + 32)"))
    assert verdict.status == "failed" and "long ones in `row_ptr`" in verdict.reason


def test_a_read_past_the_end_of_a_given_array_is_reported_with_its_line(device):
    with pytest.raises(InputError, match=r"`x` has 300 elements.*kernel\.cu:6"):
        infer_task(problem_of(FAULTY, {"x": np.ones(300, np.float32), "n": 300}), shared_machine(device))


def test_buffers_larger_than_the_card_are_refused_before_they_are_made_or_copied(device):
    with pytest.raises(InputError, match=r"take 8,192\.0 GiB with n=1099511627776.*GiB\. Use smaller"):
        infer_task(problem_of(FAULTY, {"n": 1 << 40}), shared_machine(device))
    endless = np.lib.stride_tricks.as_strided(np.ones(1, np.float32), (1 << 38,), (4,))
    with pytest.raises(InputError, match=r"`x` 1,024\.0"):
        infer_task(problem_of(FAULTY, {"x": endless, "n": 5}), shared_machine(device))


def test_a_workspace_in_a_device_variable_is_no_part_of_the_workload_unless_other_code_uses_it():
    source = read("""__device__ float partial[8], seen[8];
        __device__ unsigned arrived = 0;
        __global__ void k(float* y) { partial[0] = seen[0] = 1; if (atomicAdd(&arrived, 1)) *y = partial[1] + seen[1]; }
        void run(float* y) { k<<<8, 1>>>(y); }
        void fetch(float* to) { cudaMemcpyFromSymbol(to, seen, 32); }""")
    assert interface_variables(source, source.function("run")) == {"seen"}


TEXTURED = """__global__ void fetch(cudaTextureObject_t table, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * tex1Dfetch<float>(table, i);
}
void launch(cudaTextureObject_t table, float* y, int n) { fetch<<<(n + 63) / 64, 64>>>(table, y, n); }
void run(float* x, float* y, int n) {
    cudaResourceDesc where = {cudaResourceTypeLinear};
    where.res.linear = {x, {32, 0, 0, 0, cudaChannelFormatKindFloat}, n * sizeof(float)};
    cudaTextureDesc how = {};
    cudaTextureObject_t table;
    cudaCreateTextureObject(&table, &where, &how, nullptr);
    launch(table, y, n);
    cudaDeviceSynchronize();
    cudaDestroyTextureObject(table);
}"""
BLAS = """#include <cublas_v2.h>
__global__ void fill(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}
void run(const float* x, float* y, int n) {
    static cublasHandle_t handle;
    const float half = 0.5f;
    if (!handle) cublasCreate(&handle);
    fill<<<(n + 63) / 64, 64>>>(x, y, n);
    cublasSaxpy(handle, n, &half, x, 1, y, 1);
}"""
COOPERATIVE = """#include <cooperative_groups.h>
__global__ void mirror(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
    cooperative_groups::this_grid().sync();
    float other = i < n ? y[n - 1 - i] : 0;
    cooperative_groups::this_grid().sync();
    if (i < n) y[i] = other;
}
void run(const float* x, float* y, int n) {
    void* arguments[] = {&x, &y, &n};
    cudaLaunchCooperativeKernel((void*)mirror, (n + 255) / 256, 256, arguments);
}"""


def test_textures_are_named_where_they_cannot_be_supplied_or_emulated():
    with pytest.raises(InputError, match="`table` is a texture object"):
        infer_task(problem_of(TEXTURED, entry="launch"), shared_machine())
    with pytest.raises(UnsupportedError, match=r"uses textures .* Use a GPU"):
        infer_task(problem_of(TEXTURED), shared_machine())


@pytest.mark.gpu
@pytest.mark.parametrize("source", [TEXTURED, BLAS, COOPERATIVE], ids=["texture", "cublas", "cooperative"])
def test_textures_libraries_and_cooperative_launches_are_checked_on_a_gpu(source):
    args = {"x": np.linspace(-1, 1, 1024, dtype=np.float32), "y": np.zeros(1024, np.float32), "n": 1024}
    examiner = examiner_for(source, args, "cuda")
    verdict = verdict_on(examiner, source.replace("= 2 *", "= 2.0f *"))
    assert verdict.status == "passed", verdict.reason
    assert verdict_on(examiner, source.replace("= 2 *", "= 3 *")).status == "failed"


@pytest.mark.gpu
def test_calls_timed_with_a_warm_cache_are_checked_and_say_so():
    examiner = examiner_for(COOPERATIVE, {"n": 1024}, "cuda", cache="warm")
    (times,) = examiner.time([examiner.exam.original], [StoppingRule(5, 5, 0)])
    assert (times.failure, len(times.samples[0])) == ("", 5)
    assert any("warm cache" in note for note in examiner.exam.notes)

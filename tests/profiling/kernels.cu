// One small program per bottleneck. benchmarks/record_reports.py profiles them into reports/.
#include <cuda_profiler_api.h>
#include <mma.h>

#include <cstring>

extern "C" __global__ void uncoalesced(const float* in, float* out, int width) {
    int row = blockIdx.x * blockDim.x + threadIdx.x, column = blockIdx.y;
    out[row * width + column] = 2.0f * in[row * width + column];
}

extern "C" __global__ void dram(const float4* in, float4* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = in[i];
}

extern "C" __global__ void atomics(const float* in, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    atomicAdd(out, in[i]);
}

extern "C" __global__ void bank_conflicts(const float* in, float* out) {
    __shared__ float tile[32][32];
    int i = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32;
    tile[threadIdx.x / 32][lane] = in[i];
    __syncthreads();
    float sum = 0;
    for (int k = 0; k < 8; k++) sum += tile[lane][(threadIdx.x / 32 + k) % 32];
    out[i] = sum;
}

extern "C" __global__ void occupancy(const float* in, float* out, int n) {
    float sum = 0;
#pragma unroll 1
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) sum += in[i];
    out[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}

extern "C" __global__ void compute(const float* in, float* out, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float x = in[i];
    for (int k = 0; k < steps; k++) x = x * x + 0.25f;
    out[i] = x;
}

extern "C" __global__ void fp64(const float* in, float* out, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    double x = in[i];
    for (int k = 0; k < steps; k++) x = x * x + 0.25;
    out[i] = x;
}

extern "C" __global__ void tensor(const half* in, float* out, int steps) {
    using namespace nvcuda::wmma;
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, col_major> b;
    fragment<accumulator, 16, 16, 16, float> c;
    fill_fragment(c, 0.0f);
    load_matrix_sync(a, in, 16);
    load_matrix_sync(b, in, 16);
    for (int k = 0; k < steps; k++) mma_sync(c, a, b, c);
    store_matrix_sync(out + (blockIdx.x * blockDim.x + threadIdx.x) / 32 * 256, c, 16, mem_row_major);
}

extern "C" __global__ void l1(const float* in, float* out, int n) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    float sum = 0;
    for (int k = 0; k < n; k++) sum += in[row * n + k] * in[k * n + column];
    out[row * n + column] = sum;
}

__global__ void scale(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 0.5f; }
__global__ void shift(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] += 1.0f; }

static void call(const char* program, float* in, float* out) {
    auto is = [&](const char* name) { return !strcmp(program, name) || !strcmp(program, "all"); };
    if (is("uncoalesced")) uncoalesced<<<dim3(16, 4096), 256>>>(in, out, 4096);
    if (is("dram")) dram<<<32768, 256>>>((float4*)in, (float4*)out);
    if (is("atomics")) atomics<<<4096, 256>>>(in, out);
    if (is("bank_conflicts")) bank_conflicts<<<4096, 1024>>>(in, out);
    if (is("occupancy")) occupancy<<<8, 128>>>(in, out, 1 << 20);
    if (is("compute")) compute<<<8192, 256>>>(in, out, 2048);
    if (is("fp64")) fp64<<<8192, 256>>>(in, out, 2048);
    if (is("tensor")) tensor<<<4096, 256>>>((half*)in, out, 512);
    if (is("l1")) l1<<<dim3(64, 256), dim3(32, 8)>>>(in, out, 2048);
    if (!strcmp(program, "loop")) {
        for (int step = 0; step < 50; step++) {
            scale<<<64, 256>>>(out);
            shift<<<64, 256>>>(out);
        }
        scale<<<8, 256>>>(out);
    }
}

// Usage: kernels PROGRAM [warm]. With `warm`, an unprofiled call comes first.
int main(int argc, char** argv) {
    constexpr size_t bytes = 128 << 20;
    float *in, *out;
    cudaMalloc(&in, bytes);
    cudaMalloc(&out, bytes);
    cudaMemset(in, 0x3c, bytes);
    cudaMemset(out, 0, bytes);
    if (argc > 2) call(argv[1], in, out);
    cudaDeviceSynchronize();
    cudaProfilerStart();
    call(argv[1], in, out);
    cudaError_t status = cudaDeviceSynchronize();
    cudaProfilerStop();
    return status != cudaSuccess;
}

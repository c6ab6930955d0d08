// Correct programs that use the language and the runtime widely.
#include <cooperative_groups.h>

#include <cstdio>

namespace cg = cooperative_groups;

extern "C" void entry() {}

__global__ void collatz_kernel(int* steps, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, count = 0;
    if (i >= n) return;
    for (long long x = i + 1; x != 1; ++count) x = x % 2 ? 3 * x + 1 : x / 2;
    steps[i] = count;
}
extern "C" void collatz(int* steps, int n) { collatz_kernel<<<(n + 99) / 100, 100>>>(steps, n); }

__global__ void reconverge_kernel(int* sums) {
    int value = 0;
    for (int i = 0; i < threadIdx.x % 7; ++i) {
        if (sums[64 + i] == threadIdx.x % 3) continue;
        value += i;
    }
    for (int distance = 16; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    sums[threadIdx.x] = value;
}
extern "C" void reconverge(int* sums) { reconverge_kernel<<<1, 64>>>(sums); }

struct Pair {
    float scale;
    double shift;
    char digits[3];
};
__noinline__ __device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__noinline__ __device__ Pair bump(Pair pair, int at) { return pair.digits[at] += 1, pair; }
__noinline__ __device__ int from_neighbour(int value) {
    __shared__ int values[12];
    values[threadIdx.x] = value;
    __syncthreads();
    return values[threadIdx.x ^ 1];
}
__device__ double halve(double x) { return x / 2; }
__device__ double power(double x) { return pow(x, 1.5); }
__device__ double (*functions[2])(double) = {halve, power};
__global__ void calls_kernel(double* out, Pair pair) {
    int i = threadIdx.x;
    printf("%d\n", i);
    Pair bumped = bump(pair, i % 3);
    out[i] = functions[i % 2](from_neighbour(fibonacci(i))) * bumped.scale + bumped.shift + bumped.digits[i % 2];
}
extern "C" void calls(double* out) { calls_kernel<<<1, 12>>>(out, Pair{2, 0.25, {10, 20, 30}}); }

__global__ void library_kernel(const double* x, double* y, float* z) {
    int i = threadIdx.x;
    y[i] = exp(x[i]) + log(fabs(x[i])) + sin(1e6 * x[i]) + erf(x[i]);
    float v = x[i];
    z[i] = expf(v) + logf(fabsf(v)) + sinf(131072 * v) + tanhf(v);
}
extern "C" void library(const double* x, double* y, float* z) { library_kernel<<<1, 256>>>(x, y, z); }

#define APPROXIMATE(row, name) asm(name " %0, %1;" : "=f"(y[row * n + i]) : "f"(x[i]))
__global__ void approximate_kernel(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    APPROXIMATE(0, "rcp.approx.f32");
    APPROXIMATE(1, "sqrt.approx.f32");
    APPROXIMATE(2, "rsqrt.approx.f32");
    APPROXIMATE(3, "ex2.approx.f32");
    APPROXIMATE(4, "lg2.approx.f32");
    APPROXIMATE(5, "sin.approx.f32");
    APPROXIMATE(6, "cos.approx.f32");
    APPROXIMATE(7, "tanh.approx.f32");
    y[8 * n + i] = __fdividef(3, x[i]);
}
extern "C" void approximate(const float* x, float* y, int n) { approximate_kernel<<<n / 256, 256>>>(x, y, n); }
__global__ void quotients_kernel(const float* x, float* exact, float* fast, int divisor) {
    int i = threadIdx.x;
    exact[i] = floorf(x[i] / divisor), fast[i] = floorf(__fdividef(x[i], divisor));
}
extern "C" void quotients(const float* x, float* exact, float* fast, int divisor) {
    quotients_kernel<<<1, 256>>>(x, exact, fast, divisor);
}

__constant__ int weights[4] = {1, 2, 3, 4};
__device__ int calls_so_far = 100;
__global__ void weigh_kernel(int* out) {
    out[threadIdx.x] = weights[threadIdx.x] * calls_so_far;
    __syncthreads();
    if (threadIdx.x == 0) ++calls_so_far;
}
template <class Tag>
int count_calls() {
    static int count;
    return ++count;
}
extern "C" void weigh(int* out) {
    int seven = 7;
    cudaMemcpyToSymbol(weights, &seven, sizeof seven, sizeof seven);
    weigh_kernel<<<1, 4>>>(out);
    cudaMemcpyFromSymbol(out + 4, calls_so_far, sizeof(int), 0, cudaMemcpyDeviceToDevice);
    out[5] = count_calls<void>();
}

__global__ void copy_kernel(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i];
    if (n == 77) y[i % n] = x[i % n];
}
extern "C" void copy(const float* x, float* y, int n) { copy_kernel<<<(n + 127) / 128, 128>>>(x, y, n); }
__global__ void reverse_kernel(const float* x, float* y, int n, int shift) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = x[(n - 1 - i + shift) % n];
}
extern "C" void copy_and_reverse(const float* x, float* y, float* z, int n, int shift) {
    copy(x, y, n);
    reverse_kernel<<<n / 128, 128>>>(y, z, n, shift);
}
extern "C" void clear(float* y, int n) { cudaMemset(y, 0, n * sizeof(float)); }
extern "C" void through_workspace(const float* x, float* y, int n) {
    cudaStream_t stream;
    float* workspace;
    cudaStreamCreate(&stream);
    cudaMallocAsync(&workspace, 3 * n * sizeof(float), stream);
    cudaMemcpy2DAsync(workspace, 8, x, 4, 4, n, cudaMemcpyDeviceToDevice, stream);
    cudaMemsetAsync(workspace + 2 * n, 0, n * sizeof(float), stream);
    copy_kernel<<<1, 128, 0, stream>>>(workspace, y, 3 * n);
    cudaFreeAsync(workspace, stream);
}

__global__ void roomy_kernel(int* out, int words) {
    extern __shared__ int room[];
    room[words - 1 - threadIdx.x] = threadIdx.x;
    __syncthreads();
    if (threadIdx.x == 0) out[0] = room[words - 32];
}
extern "C" void roomy(int* out, int bytes, int allowed) {
    if (allowed) cudaFuncSetAttribute(roomy_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, allowed);
    roomy_kernel<<<1, 32, bytes>>>(out, bytes / 4);
    out[1] = cudaGetLastError();
}
extern "C" void describe(int* out) {
    cudaDeviceProp card;
    cudaGetDeviceProperties(&card, 0);
    out[0] = card.multiProcessorCount;
    cudaDeviceGetAttribute(out + 1, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(out + 2, roomy_kernel, 256, 0);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(out + 3, roomy_kernel, 256, 48 << 10);
}

__global__ void sum_kernel(const float* x, float* total) { atomicAdd(total, x[blockIdx.x * 64 + threadIdx.x]); }
extern "C" void sum(const float* x, float* total, int blocks) { sum_kernel<<<blocks, 64>>>(x, total); }

// Each block waits for the one before it.
__global__ void look_back_kernel(volatile int* totals, int* out) {
    int before = 0;
    if (blockIdx.x && threadIdx.x == 0)
        while ((before = totals[blockIdx.x - 1]) == 0) __nanosleep(20);
    before = __shfl_sync(~0u, before, 0);
    if (threadIdx.x == 31) totals[blockIdx.x] = before + 1;
    if (threadIdx.x == 5) out[blockIdx.x] = before;
}
extern "C" void look_back(int* totals, int* out, int blocks) { look_back_kernel<<<blocks, 1024>>>(totals, out); }

__global__ void lock_kernel(int* lock, int* count) {
    while (atomicCAS(lock, 0, 1)) {}
    __threadfence();
    *count += 1;
    __threadfence();
    atomicExch(lock, 0);
}
extern "C" void locked(int* lock, int* count) { lock_kernel<<<2, 40>>>(lock, count); }

__global__ void mirror_kernel(int* values, int* out) {
    cg::grid_group grid = cg::this_grid();
    values[grid.thread_rank()] = grid.thread_rank();
    grid.sync();
    auto tile = cg::tiled_partition<8>(cg::this_thread_block());
    out[grid.thread_rank()] = tile.shfl(values[grid.size() - 1 - grid.thread_rank()], 0);
}
extern "C" void mirror(int* values, int* out, int blocks) {
    void* arguments[] = {&values, &out};
    cudaLaunchCooperativeKernel((void*)mirror_kernel, blocks, 1024, arguments);
}

__global__ void unknown_kernel(int* out, int reaches) {
    if (reaches) asm volatile("vadd.u32.u32.u32 %0, %0, %0;" : "+r"(reaches));  // vadd
    out[0] = reaches;
}
extern "C" void unknown(int* out, int reaches) { unknown_kernel<<<1, 1>>>(out, reaches); }

// nvcc leaves this product and difference apart, and ptxas fuses them unless they ask to be rounded.
__global__ void cancel_kernel(float* x) {
    float fused;
    asm("{ .reg .f32 p; mul.f32 p, %1, %1; sub.f32 %0, %2, p; }" : "=f"(fused) : "f"(x[0]), "f"(x[1]));
    x[2] = fused;
    x[3] = __fsub_rn(x[1], __fmul_rn(x[0], x[0]));
}
extern "C" void cancel(float* x) { cancel_kernel<<<1, 1>>>(x); }

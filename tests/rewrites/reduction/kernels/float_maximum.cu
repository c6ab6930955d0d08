#include <cfloat>
#include <cuda_runtime.h>

__device__ void raise_to(float* address, float value) {
    int* bits = (int*)address;
    int seen = *bits, assumed;
    do {
        assumed = seen;
        seen = atomicCAS(bits, assumed, __float_as_int(fmaxf(value, __int_as_float(assumed))));
    } while (assumed != seen);
}

__device__ float block_largest(float value) {
    __shared__ float slots[128];
    slots[threadIdx.x] = value;
    __syncthreads();
    for (int s = 64; s > 0; s /= 2) {
        if (threadIdx.x < s) slots[threadIdx.x] = fmaxf(slots[threadIdx.x], slots[threadIdx.x + s]);
        __syncthreads();
    }
    return slots[0];
}

__global__ void largest(const float* x, float* result, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float top = block_largest(i < n ? x[i] : -FLT_MAX);
    if (threadIdx.x == 0) raise_to(result, top);
}

extern "C" void solve(const float* x, float* result, int n) {
    largest<<<(n + 127) / 128, 128>>>(x, result, n);
}

// Counts the positive values, with one atomic for each.
#include <cuda_runtime.h>

__global__ void count(const float* x, int* total, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && x[i] > 0.0f) atomicAdd(total, 1);
}

extern "C" void solve(const float* x, int* total, int n) {
    cudaMemsetAsync(total, 0, sizeof(int));
    count<<<(n + 255) / 256, 256>>>(x, total, n);
}

// Sums weights into bins.
#include <cuda_runtime.h>

__global__ void deposit(const int* bin, const float* weight, float* sums, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) atomicAdd(&sums[bin[i]], weight[i]);
}

extern "C" void solve(const int* bin, const float* weight, float* sums, int n, int bins) {
    cudaMemsetAsync(sums, 0, bins * sizeof(float));
    deposit<<<(n + 255) / 256, 256>>>(bin, weight, sums, n);
}

// The sum of squared differences: a few elements for each thread, then an atomic.
#include <cuda_runtime.h>

__global__ void squared(const float* a, const float* b, float* total, int n) {
    float sum = 0.0f;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        sum += (a[i] - b[i]) * (a[i] - b[i]);
    }
    atomicAdd(total, sum);
}

extern "C" void solve(const float* a, const float* b, float* total, int n) {
    cudaMemsetAsync(total, 0, sizeof(float));
    squared<<<512, 256>>>(a, b, total, n);
}

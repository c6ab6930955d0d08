#include <cuda_runtime.h>

__global__ void mean_distance(const float* a, const float* b, float* mean, int n) {
    __shared__ float part[128];
    float sum = 0;
    for (int i = blockIdx.x * 128 + threadIdx.x; i < n; i += 128 * gridDim.x) sum += fabsf(a[i] - b[i]);
    part[threadIdx.x] = sum;
    __syncthreads();
    for (int s = 1; s < 128; s <<= 1) {
        int at = 2 * s * threadIdx.x;
        if (at < 128) part[at] = part[at] + part[at + s];
        __syncthreads();
    }
    if (!threadIdx.x) atomicAdd(mean, part[0] / n);
}

extern "C" void solve(const float* a, const float* b, float* mean, int n) {
    cudaMemsetAsync(mean, 0, sizeof(float));
    mean_distance<<<40, 128>>>(a, b, mean, n);
}

#include <cuda_runtime.h>

__global__ void block_peaks(const float* x, float* peaks, int n) {
    __shared__ float s[64];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    s[threadIdx.x] = i < n ? x[i] : -INFINITY;
    __syncthreads();
    for (int step = 32; step; step /= 2) {
        if (threadIdx.x < step) {
            float other = s[threadIdx.x + step];
            if (other > s[threadIdx.x]) s[threadIdx.x] = other;
        }
        __syncthreads();
    }
    if (threadIdx.x == 0) peaks[blockIdx.x] = s[0];
}

__global__ void add_up(const float* peaks, float* total, int count) {
    if (blockIdx.x * blockDim.x + threadIdx.x == 0) {
        float sum = 0;
        for (int i = 0; i < count; i++) sum += fabsf(peaks[i]);
        *total = sum;
    }
}

extern "C" void solve(const float* x, float* peaks, float* total, int n) {
    int blocks = (n + 63) / 64;
    block_peaks<<<blocks, 64>>>(x, peaks, n);
    add_up<<<1, 32>>>(peaks, total, blocks);
}

#include <cuda_runtime.h>

__global__ void unit_rows(float* a, int cols) {
    __shared__ float partial[96];
    __shared__ int positive;
    float* row = a + blockIdx.x * cols;
    if (threadIdx.x == 0) positive = 1;
    float mine = 0;
    int count = 0;
    for (int c = threadIdx.x; c < cols; c += 96) {
        mine += row[c] * row[c];
        if (row[c] > 0) count++;
    }
    partial[threadIdx.x] = mine;
    __syncthreads();
    if (threadIdx.x == 0) {
        float all = 1e-6f;
        for (int t = 0; t < blockDim.x; t++) all += partial[t];
        partial[0] = rsqrtf(all);
    }
    atomicAdd(&positive, count);
    __syncthreads();
    for (int c = threadIdx.x; c < cols; c += 96) row[c] *= partial[0] * positive;
}

extern "C" void solve(float* a, int rows, int cols) { unit_rows<<<rows, 96>>>(a, cols); }

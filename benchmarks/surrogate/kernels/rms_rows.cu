// Root-mean-square normalisation, a block to a row, with a tree in shared memory.
#include <cuda_runtime.h>

__global__ void rms(const float* x, float* y, int cols) {
    __shared__ float partial[256];
    const float* row = x + (size_t)blockIdx.x * cols;
    float sum = 0.0f;
    for (int j = threadIdx.x; j < cols; j += 256) sum += row[j] * row[j];
    partial[threadIdx.x] = sum;
    __syncthreads();
    for (int step = 1; step < 256; step *= 2) {
        if (threadIdx.x % (2 * step) == 0) partial[threadIdx.x] += partial[threadIdx.x + step];
        __syncthreads();
    }
    float scale = 1.0f / sqrtf(partial[0] / cols + 1e-6f);
    for (int j = threadIdx.x; j < cols; j += 256) y[(size_t)blockIdx.x * cols + j] = row[j] * scale;
}

extern "C" void solve(const float* x, float* y, int rows, int cols) {
    rms<<<rows, 256>>>(x, y, cols);
}

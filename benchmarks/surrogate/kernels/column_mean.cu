// The mean of each column, a thread to a column.
#include <cuda_runtime.h>

__global__ void means(const float* a, float* mean, int rows, int cols) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= cols) return;
    mean[i] = 0.0f;
    for (int r = 0; r < rows; r++) mean[i] += a[r * cols + i];
    mean[i] /= rows;
}

extern "C" void solve(const float* a, float* mean, int rows, int cols) {
    means<<<(cols + 255) / 256, 256>>>(a, mean, rows, cols);
}

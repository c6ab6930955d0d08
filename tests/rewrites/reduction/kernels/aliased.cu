#include <cuda_runtime.h>

// In place, the second pass reads what the first one wrote.
__global__ void twice(const float* x, float* y, int rows, int cols) {
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r >= rows) return;
    const float last = x[r * cols + cols - 1];
    float sum = 0;
    for (int j = 0; j < cols; j++) {
        sum += fabsf(x[r * cols + j]);
        y[r * cols + j] = 2 * x[r * cols + j] + last;
    }
    for (int j = 0; j < cols; j++) y[r * cols + j] += x[r * cols + j] / sum;
}

extern "C" void solve(const float* x, float* y, int rows, int cols) {
    twice<<<(rows + 63) / 64, 64>>>(x, y, rows, cols);
}

#include <cuda_runtime.h>
#include <cassert>
#include <cstdlib>
__global__ void row_sum_kernel(const float* x, float* y, int rows, int cols) {
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r >= rows) return;
    // moved

    float s = 0;
    for (int c = 0; c < cols; c++) s += x[r * cols + c];
    y[r] = s;
}
__global__ void first_kernel(const float* x, float* y, int rows, int cols) {
    assert(blockDim.x == 128);
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r < rows) y[r] = x[r * cols];
}
void row_sum1(const float* x, float* y, int rows, int cols) { row_sum_kernel<<<(rows + 127) / 128, 128>>>(x, y, rows, cols); }
void first(const float* x, float* y, int rows, int cols) { first_kernel<<<(rows + 127) / 128, 128>>>(x, y, rows, cols); }
void dispatch(int version, const float* x, float* y, int rows, int cols) {
    switch (version) {
        case 100: row_sum1(x, y, rows, cols); break;
        case 200: first(x, y, rows, cols); break;
        default: exit(1);
    }
}

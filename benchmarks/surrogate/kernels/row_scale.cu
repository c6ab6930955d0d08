// Scales each row of a matrix, a thread to a row.
#include <cuda_runtime.h>

__global__ void scale_rows(const float* a, const float* scale, float* out, int rows, int cols) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= rows) return;
    for (int j = 0; j < cols; j++) out[i * cols + j] = a[i * cols + j] * scale[i];
}

extern "C" void solve(const float* a, const float* scale, float* out, int rows, int cols) {
    scale_rows<<<(rows + 127) / 128, 128>>>(a, scale, out, rows, cols);
}

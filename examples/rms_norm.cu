// RMS normalisation of each row, one thread per row.
#include <cuda_runtime.h>

__global__ void rms_norm(const float* x, const float* weight, float* y, int rows, int width) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float squares = 0.0f;
    for (int i = 0; i < width; i++) squares += x[row * width + i] * x[row * width + i];
    float scale = 1.0f / sqrtf(squares / width + 1e-6f);
    for (int i = 0; i < width; i++) y[row * width + i] = x[row * width + i] * scale * weight[i];
}

void launch_rms_norm(const float* x, const float* weight, float* y, int rows, int width, cudaStream_t stream) {
    rms_norm<<<(rows + 127) / 128, 128, 0, stream>>>(x, weight, y, rows, width);
}

#include <cuda_runtime.h>

__global__ void prefixes(const float* x, float* before, float* peak, float* after, float* upto, int rows, int cols) {
    unsigned r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r < rows) {
        float sum = 1.0f, high = -INFINITY;
        for (int i = r * cols; i < (r + 1) * cols; i++) {
            float v = x[i];
            before[i] = sum;
            if (v > 0) sum += v;
            high = v > high ? v : high;
            peak[i] = high;
        }
        float rest = 0;
        for (int j = cols - 1; j >= 0; j--) {
            rest += fabsf(x[r * cols + j]);
            after[r * cols + j] = rest;
        }
        float* out = upto + r * cols;
        out[0] = sum;
        for (int j = 1; j < cols; j++) out[j] = out[j - 1] + fabsf(x[r * cols + j]);
    }
}

extern "C" void solve(const float* x, float* before, float* peak, float* after, float* upto, int rows, int cols) {
    prefixes<<<(rows + 31) / 32, 32>>>(x, before, peak, after, upto, rows, cols);
}

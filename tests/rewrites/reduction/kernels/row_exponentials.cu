#include <cuda_runtime.h>

__global__ void log_sums(const float* z, float* online, float* twice, float* lower, int rows, int cols) {
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r >= rows) return;
    float m = -INFINITY, d = 0.0f;
    for (int j = 0; j < cols; j++) {
        float v = z[r * cols + j];
        if (v > m) {
            d = d * expf(m - v) + 1.0f;
            m = v;
        } else {
            d += expf(v - m);
        }
    }
    online[r] = m + logf(d);

    float top = -INFINITY;
    for (int j = 0; j < cols; j++) top = fmaxf(top, -z[r * cols + j]);
    float total = 0;
    for (int k = 0; k < cols; k++) total += expf(-z[r * cols + k] - top);
    twice[r] = top + logf(total);

    lower[r] = 1;
    for (int j = 0; j < cols; j++) lower[r] += fabsf(z[r * cols + j]);
}

extern "C" void solve(const float* z, float* online, float* twice, float* lower, int rows, int cols) {
    log_sums<<<(rows + 127) / 128, 128>>>(z, online, twice, lower, rows, cols);
}

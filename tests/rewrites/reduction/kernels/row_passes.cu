#include <cuda_runtime.h>

// Adds the residual, scales each row by its root mean square, and then marks its first element.
__global__ void add_norm(const float* x, const float* skip, const float* gain, float* y, float* scale, int len, int dim) {
    int t = blockIdx.x * blockDim.x + threadIdx.x, b = blockIdx.y;
    if (t >= len) return;
    const size_t base = ((size_t)b * len + t) * dim;
    float squares = 0.25f;  // keeps the root away from zero
    for (int k = 0; k < dim; ++k) {
        y[base + k] = x[base + k] + skip[base + k];
        squares = fmaf(y[base + k], y[base + k], squares);
    }
    const float inv = rsqrtf(squares / dim);
    scale[b * len + t] = inv;
    for (int k = 0; k < dim; ++k) y[base + k] *= inv * gain[k];
    y[base] += y[base + dim - 1];
}

extern "C" void solve(const float* x, const float* skip, const float* gain, float* y, float* scale, int len, int dim) {
    add_norm<<<dim3((len + 63) / 64, 2), 64>>>(x, skip, gain, y, scale, len, dim);
}

// Doubles the size of an image.
#include <cuda_runtime.h>

__global__ void upsample(const float* in, float* out, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= 2 * width || y >= 2 * height) return;
    int x0 = x / 2, y0 = y / 2, x1 = min(x0 + 1, width - 1), y1 = min(y0 + 1, height - 1);
    float u = 0.5f * (x % 2), v = 0.5f * (y % 2);
    float top = (1 - u) * in[y0 * width + x0] + u * in[y0 * width + x1];
    float bottom = (1 - u) * in[y1 * width + x0] + u * in[y1 * width + x1];
    out[y * 2 * width + x] = (1 - v) * top + v * bottom;
}

extern "C" void solve(const float* in, float* out, int width, int height) {
    dim3 block(32, 32), grid((2 * width + 31) / 32, (2 * height + 31) / 32);
    upsample<<<grid, block>>>(in, out, width, height);
}

// Luma of interleaved 8-bit pixels.
#include <cuda_runtime.h>

__global__ void gray(const unsigned char* rgb, unsigned char* out, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < width && y < height) {
        int p = y * width + x;
        out[p] = (77 * rgb[3 * p] + 150 * rgb[3 * p + 1] + 29 * rgb[3 * p + 2]) >> 8;
    }
}

extern "C" void solve(const unsigned char* rgb, unsigned char* out, int width, int height) {
    dim3 block(16, 16), grid((width + 15) / 16, (height + 15) / 16);
    gray<<<grid, block>>>(rgb, out, width, height);
}

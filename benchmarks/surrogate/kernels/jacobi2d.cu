// One Jacobi sweep in double precision.
#include <cuda_runtime.h>

__global__ void sweep(const double* u, double* next, int width, int height) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x > 0 && x < width - 1 && y > 0 && y < height - 1) {
        int p = y * width + x;
        next[p] = 0.25 * (u[p - 1] + u[p + 1] + u[p - width] + u[p + width]);
    }
}

extern "C" void solve(const double* u, double* next, int width, int height) {
    dim3 block(8, 8), grid((width + 7) / 8, (height + 7) / 8);
    sweep<<<grid, block>>>(u, next, width, height);
}

// Adds two matrices, with neighbouring threads in neighbouring rows.
#include <cuda_runtime.h>

__global__ void add(const float* a, const float* b, float* c, int rows, int cols) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < rows && y < cols) c[x * cols + y] = a[x * cols + y] + b[x * cols + y];
}

extern "C" void solve(const float* a, const float* b, float* c, int rows, int cols) {
    dim3 block(32, 8), grid((rows + 31) / 32, (cols + 7) / 8);
    add<<<grid, block>>>(a, b, c, rows, cols);
}

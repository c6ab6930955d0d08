#include <cuda_runtime.h>

__global__ void column_mass(const float* a, float* mass, int rows, int cols) {
    int c = blockIdx.x * blockDim.x + threadIdx.x;
    if (c >= cols) return;
    mass[c] = 1;
    for (int r = 0; r < rows; r++) mass[c] += fabsf(a[r * cols + c]);
}

extern "C" void solve(const float* a, float* mass, int rows, int cols) {
    column_mass<<<(cols + 255) / 256, 256>>>(a, mass, rows, cols);
    cudaDeviceSynchronize();
}

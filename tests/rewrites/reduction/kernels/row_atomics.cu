#include <cuda_runtime.h>

__global__ void row_norms(const float* a, float* norms, int rows, int cols) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < rows * cols) atomicAdd(&norms[i / cols], a[i] * a[i]);
}

extern "C" void solve(const float* a, float* norms, int rows, int cols) {
    cudaMemsetAsync(norms, 0, rows * sizeof(float));
    row_norms<<<(rows * cols + 255) / 256, 256>>>(a, norms, rows, cols);
}

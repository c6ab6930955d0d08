// y = transpose(A) x, by atomics.
#include <cuda_runtime.h>

__global__ void accumulate(const float* a, const float* v, float* out, int rows, int cols) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < cols && y < rows) atomicAdd(&out[x], a[y * cols + x] * v[y]);
}

extern "C" void solve(const float* a, const float* v, float* out, int rows, int cols) {
    cudaMemsetAsync(out, 0, cols * sizeof(float));
    dim3 block(32, 8), grid((cols + 31) / 32, (rows + 7) / 8);
    accumulate<<<grid, block>>>(a, v, out, rows, cols);
}

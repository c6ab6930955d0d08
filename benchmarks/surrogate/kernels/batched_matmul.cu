// Many small matrix products.
#include <cuda_runtime.h>

__global__ void multiply(const float* a, const float* b, float* c, int m, int n, int depth) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z;
    if (x >= n || y >= m) return;
    c[(z * m + y) * n + x] = 0.0f;
    for (int k = 0; k < depth; k++) c[(z * m + y) * n + x] += a[(z * m + y) * depth + k] * b[(z * depth + k) * n + x];
}

extern "C" void solve(const float* a, const float* b, float* c, int batch, int m, int n, int depth) {
    dim3 block(32, 4), grid((n + 31) / 32, (m + 3) / 4, batch);
    multiply<<<grid, block>>>(a, b, c, m, n, depth);
}

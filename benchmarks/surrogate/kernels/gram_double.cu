// A times its transpose, in double precision.
#include <cuda_runtime.h>

__global__ void gram(const double* a, double* out, int n, int depth) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;
    double sum = 0.0;
    for (int k = 0; k < depth; k++) sum += a[y * depth + k] * a[x * depth + k];
    out[y * n + x] = sum;
}

extern "C" void solve(const double* a, double* out, int n, int depth) {
    dim3 block(16, 16), grid((n + 15) / 16, (n + 15) / 16);
    gram<<<grid, block>>>(a, out, n, depth);
}

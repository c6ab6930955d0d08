// Batches of products with one shared operand, which lie along the steps in one and across them in the other.
#include <cuda_fp16.h>

__global__ void linear(const half* x, const half* w, half* y, int m, int n, int k) {
    int j = blockIdx.x * 32 + threadIdx.x, i = blockIdx.y, b = blockIdx.z;
    if (j >= n) return;
    float sum = 0;
    for (int l = 0; l < k; l++) sum += __half2float(x[(b * m + i) * k + l]) * __half2float(w[j * k + l]);
    y[(b * m + i) * n + j] = __float2half(sum);
}

__global__ void transposed(const half* x, const half* w, float* z, int m, int n, int k) {
    int j = blockIdx.x * 32 + threadIdx.x, i = blockIdx.y, b = blockIdx.z;
    if (j >= n) return;
    float sum = 1;
    for (int l = 0; l < k; l++) sum += 0.5f * (float)x[(b * k + l) * m + i] * (float)w[l * n + j];
    z[(b * m + i) * n + j] += sum;
}

extern "C" void solve(const half* x, const half* w, half* y, float* z, int batches, int m, int n, int k) {
    linear<<<dim3((n + 31) / 32, m, batches), 32>>>(x, w, y, m, n, k);
    transposed<<<dim3((n + 31) / 32, m, batches), 32>>>(x, w, z, m, n, k);
}

// A linear layer in half precision, with a bias and a ReLU.
#include <cuda_fp16.h>
#include <cuda_runtime.h>

__global__ void linear(const __half* in, const __half* w, const __half* bias, __half* out, int m, int n, int depth) {
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= m) return;
    float sum = 0.0f;
    for (int k = 0; k < depth; k++) sum += __half2float(in[y * depth + k]) * __half2float(w[x * depth + k]);
    out[y * n + x] = __float2half(fmaxf(sum + __half2float(bias[x]), 0.0f));
}

extern "C" void solve(const __half* in, const __half* w, const __half* bias, __half* out, int m, int n, int depth) {
    dim3 block(16, 16), grid((n + 15) / 16, (m + 15) / 16);
    linear<<<grid, block>>>(in, w, bias, out, m, n, depth);
}

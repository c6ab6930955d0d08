#include <cuda_fp16.h>
__global__ void k(const __half* x, __half* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    y[i] = __float2half(isfinite(__half2float(x[i])) ? fminf(__half2float(x[i]) * 4.0f, 65504.0f) : __half2float(x[i]));
}
void run(const __half* x, __half* y, int n) {
    k<<<(n + 255) / 256, 256>>>(x, y, n);
}

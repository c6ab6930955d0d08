// Three elementwise steps, each a launch of its own.
#include <cuda_runtime.h>

__global__ void add(const float* a, const float* b, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a[i] + b[i];
}

__global__ void squash(float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = tanhf(out[i]);
}

__global__ void gate(const float* a, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] *= a[i];
}

extern "C" void solve(const float* a, const float* b, float* out, int n) {
    int blocks = (n + 127) / 128;
    add<<<blocks, 128>>>(a, b, out, n);
    squash<<<blocks, 128>>>(out, n);
    cudaDeviceSynchronize();
    gate<<<blocks, 128>>>(a, out, n);
}

// One step of the Adam optimiser.
#include <cuda_runtime.h>

__global__ void adam(float* w, float* m, float* v, const float* g, float rate, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    m[i] = 0.9f * m[i] + 0.1f * g[i];
    v[i] = 0.999f * fabsf(v[i]) + 0.001f * g[i] * g[i];
    w[i] -= rate * m[i] / (sqrtf(v[i]) + 1e-3f);
}

extern "C" void solve(float* w, float* m, float* v, const float* g, float rate, int n) {
    adam<<<(n + 1023) / 1024, 1024>>>(w, m, v, g, rate, n);
}

// A Gaussian kernel density estimate at each query.
#include <cuda_runtime.h>

__global__ void density(const float* samples, const float* queries, float* out, int count, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float sum = 0.0f;
    for (int s = 0; s < count; s++) sum += expf(-0.5f * powf(queries[i] - samples[s], 2.0f));
    out[i] = sum / count;
}

extern "C" void solve(const float* samples, const float* queries, float* out, int count, int n) {
    density<<<(n + 255) / 256, 256>>>(samples, queries, out, count, n);
}

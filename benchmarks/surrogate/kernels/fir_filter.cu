// A finite impulse response filter.
#include <cuda_runtime.h>

__global__ void fir(const float* signal, const float* taps, float* out, int n, int length) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float sum = 0.0f;
    for (int k = 0; k < length; k++) {
        if (i - k >= 0) sum += signal[i - k] * taps[k];
    }
    out[i] = sum;
}

extern "C" void solve(const float* signal, const float* taps, float* out, int n, int length) {
    fir<<<(n + 255) / 256, 256>>>(signal, taps, out, n, length);
}

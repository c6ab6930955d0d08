#include <cuda_runtime.h>
#include <math.h>

#define THREADS 64

__global__ void fir(const float* signal, const float* taps, float* filtered, int length, int order) {
    int t = threadIdx.x + blockIdx.x * THREADS;
    if (t <= length - order) {
        int k;
        filtered[t] = 0.0f;
        for (k = 0; k < order; k++)
            filtered[t] = filtered[t] + taps[k] * signal[t + k];
    }
}

extern "C" void solve(const float* signal, const float* taps, float* filtered, int length, int order) {
    fir<<<(int)ceil((length - order + 1) / (double)THREADS), THREADS>>>(signal, taps, filtered, length, order);
}

#include <cuda_runtime.h>

#define WARPS 3
#define max(a, b) ((a) > (b) ? (a) : (b))

__global__ void survey(const float* x, float* total, int* where, int n) {
    float sum = WARPS, best = -INFINITY;
    int at = -1;
    for (int i = 0; i < n; ++i) {
        sum += fabsf(x[i]);
        if (roundf(x[i]) > best) {
            best = roundf(x[i]);
            at = i;
        }
    }
    *total = sum / n;
    *where = at;
}

extern "C" void solve(const float* x, float* total, int* where, int n) {
    survey<<<1, 1>>>(x, total, where, n);
    cudaDeviceSynchronize();
}

// y = a x + y, in double precision.
#include <cuda_runtime.h>

__global__ void axpy(const double* x, double* y, double a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}

extern "C" void solve(const double* x, double* y, double a, int n) {
    axpy<<<(n + 63) / 64, 64>>>(x, y, a, n);
}

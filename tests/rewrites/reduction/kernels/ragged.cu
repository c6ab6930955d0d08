#include <cuda_runtime.h>

// Each segment's values as shares of its sum, in place, and the product of their signs.
__global__ void shares(const int* starts, float* values, int* sign, int segments) {
    int s = blockIdx.x * blockDim.x + threadIdx.x;
    if (s >= segments) return;
    double sum = 0;
    int product = -1;
    int at = starts[s];
    while (at < starts[s + 1]) {
        sum += fabsf(values[at]);
        product *= values[at] < 0 ? -1 : 1;
        ++at;
    }
    sign[s] = product;
    for (int k = starts[s]; k < starts[s + 1]; k++) values[k] /= sum;
}

extern "C" void solve(const int* starts, float* values, int* sign, int segments) {
    shares<<<(segments + 63) / 64, 64>>>(starts, values, sign, segments);
}

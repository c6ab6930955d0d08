#include <cuda_runtime.h>

constexpr int BLOCK = 128;  // threads
constexpr int CHUNK = 4;
constexpr int BINS = 16;
static_assert(BLOCK >= 128, "four warps at least");

__global__ void smooth(const float* x, float* y, int n) {
    __shared__ float tile[BLOCK * CHUNK];
    float own[CHUNK];
    const int first = blockIdx.x * BLOCK * CHUNK;
    for (int c = 0; c < CHUNK; ++c) {
        int at = c * BLOCK + threadIdx.x;
        tile[at] = own[c] = first + at < n ? x[first + at] : 0.0f;
    }
    __syncthreads();
    for (int c = 0; c < CHUNK; ++c) {
        int at = c * BLOCK + threadIdx.x;
        if (first + at < n) y[first + at] = own[c] + tile[at - at % BINS];
    }
}

extern "C" void solve(const float* x, float* y, int n) {
    smooth<<<(n + BLOCK * CHUNK - 1) / (BLOCK * CHUNK), BLOCK>>>(x, y, n);
}

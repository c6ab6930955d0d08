#include <cstdio>
#include <cuda_runtime.h>

#define CHECK(call) do { cudaError_t status = (call); if (status != cudaSuccess) return; } while (0)
#define HALF 0.5

// Centre each column.
__global__ void centre(const float* x, const float* mean, float* centred, int height, int width) {
    int col = blockIdx.x * blockDim.x + threadIdx.x;
    int row = blockIdx.y;
    if (col < width) centred[row * width + col] = x[row * width + col] - mean[col];
}

// A smooth absolute value.
__global__ void soften(const float* centred, float* y, int total) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= total) return;
    y[i] = HALF * sqrt(pow(centred[i], 2.0) + 1.0);
}

extern "C" void solve(const float* x, const float* mean, float* y, int height, int width) {
    float* centred = nullptr;
    CHECK(cudaMalloc((void**)&centred, sizeof(float) * height * width));
    centre<<<dim3((width + 63) / 64, height), 64>>>(x, mean, centred, height, width);
    CHECK(cudaDeviceSynchronize());
    const int total = height * width;
    soften<<<(total + 255) / 256, 256>>>(centred, y, total);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFree(centred));
}

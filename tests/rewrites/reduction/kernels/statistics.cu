#include <cuda_runtime.h>

// The squared error, and the count and largest index of the positive differences.
__global__ void compare(const float* p, const float* q, float* error, int* found, int width, int height) {
    const int x = threadIdx.x + blockIdx.x * blockDim.x;
    const int y = threadIdx.y + blockIdx.y * blockDim.y;
    if (x >= width || y >= height) return;
    const int at = y * width + x;
    float d = p[at] - q[at];
    atomicAdd(error, d * d);  // not yet divided by the area
    if (d > 0) {
        atomicAdd(&found[0], 1);
        atomicMax(found + 1, at);
    }
}

extern "C" void solve(const float* p, const float* q, float* error, int* found, int width, int height) {
    cudaMemsetAsync(error, 0, sizeof(float));
    cudaMemsetAsync(found, 0, 2 * sizeof(int));
    compare<<<dim3((width + 15) / 16, (height + 15) / 16), dim3(16, 16)>>>(p, q, error, found, width, height);
}

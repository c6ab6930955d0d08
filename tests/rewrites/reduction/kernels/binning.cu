#include <cuda_runtime.h>

#define BINS 1500

__global__ void bin(const float* v, unsigned long long* hits, float* mass, size_t n) {
  size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  while (i < n) {
    int b = (int)fminf(fabsf(v[i]) * 700.0f, BINS - 1);
    atomicAdd(hits + b, 1ull);
    atomicAdd(&mass[b % 8], fabsf(v[i]));
    i += (size_t)gridDim.x * blockDim.x;
  }
}

extern "C" void solve(const float* v, unsigned long long* hits, float* mass, size_t n) {
  cudaMemsetAsync(hits, 0, BINS * sizeof(*hits));
  cudaMemsetAsync(mass, 0, 8 * sizeof(*mass));
  bin<<<64, 128>>>(v, hits, mass, n);
}

// Looks values up in a table.
#include <cuda_runtime.h>

__global__ void look_up(const float* table, const int* index, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = table[index[i]];
}

extern "C" void solve(const float* table, const int* index, float* out, int n, int entries) {
    look_up<<<(n + 255) / 256, 256>>>(table, index, out, n);
}

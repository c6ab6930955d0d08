// An exponential moving average along each row, a thread to a row.
#include <cuda_runtime.h>

__global__ void smooth(const float* in, float* out, int rows, int length) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= rows) return;
    float state = 0.0f;
    for (int t = 0; t < length; t++) {
        state = 0.9f * state + 0.1f * in[i * length + t];
        out[i * length + t] = state;
    }
}

extern "C" void solve(const float* in, float* out, int rows, int length) {
    smooth<<<(rows + 255) / 256, 256>>>(in, out, rows, length);
}
